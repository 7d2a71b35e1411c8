/*
 * check_index.c
 *	  check_index(): the index's own structure, and then its agreement with the table.
 *
 * The index's rows are sorted by TID, and are merged with a scan of the table a block at a time.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "catalog/index.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"
#include "utils/tuplesort.h"

#include "base/local.h"
#include "vector/am/opened.h"
#include "vector/am/scan_open.h"
#include "vector/index/check.h"
#include "vector/index/insert.h"

#define AREA_SHIFT 32

/* What the index holds under one TID. */
typedef struct IndexedRow
{
	BlockNumber block; /* the rest is stale unless this is the block being scanned */
	int count;		   /* of slots that have this TID */
	RowLocation location;
} IndexedRow;

/* The merge of the index's rows with the table's. */
typedef struct TableCheck
{
	CheckState *check;
	Tuplesortstate *sort; /* of TID and location, each as an int8 */
	TupleTableSlot *in;
	TupleTableSlot *out; /* the first sorted row that is not yet in "page", if any */
	IndexedRow page[MaxOffsetNumber + 1]; /* by offset number */
	MemoryContext row_context;
} TableCheck;

PG_FUNCTION_INFO_V1(pushidx_check_index);

/* Set up the sort of the index's rows. */
static void
begin_sort(TableCheck *state)
{
	TupleDesc desc = CreateTemplateTupleDesc(2);
	AttrNumber key = 1;
	Oid less = Int8LessOperator;
	Oid collation = InvalidOid;
	bool nulls_first = false;

	TupleDescInitEntry(desc, 1, "tid", INT8OID, -1, 0);
	TupleDescInitEntry(desc, 2, "holding", INT8OID, -1, 0);
	state->in = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);
	state->out = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	state->sort = tuplesort_begin_heap(desc, 1, &key, &less, &collation, &nulls_first,
									   maintenance_work_mem, NULL, TUPLESORT_NONE);
}

/* A RowVisitor that adds a row of the index to the sort. */
static void
add_location(ItemPointerData tid, RowLocation location, void *arg)
{
	TableCheck *state = arg;
	TupleTableSlot *in = ExecClearTuple(state->in);

	in->tts_values[0] = Int64GetDatum(itemptr_encode(&tid));
	in->tts_values[1] = Int64GetDatum((int64) location.area << AREA_SHIFT | location.slot);
	in->tts_isnull[0] = in->tts_isnull[1] = false;
	tuplesort_puttupleslot(state->sort, ExecStoreVirtualTuple(in));
}

static void
advance(TableCheck *state)
{
	if (tuplesort_gettupleslot(state->sort, true, false, state->out, NULL))
		slot_getallattrs(state->out);
	CHECK_FOR_INTERRUPTS();
}

/*
 * Move the index's rows for the table's blocks up to "last" from the sort into "page".  A row in
 * block "end" or later is reported as outside the table.
 */
static void
read_through(TableCheck *state, BlockNumber last, BlockNumber end)
{
	for (; !TTS_EMPTY(state->out); advance(state))
	{
		int64 encoded = DatumGetInt64(state->out->tts_values[1]);
		RowLocation location = {encoded >> AREA_SHIFT, (uint32) encoded};
		ItemPointerData tid;
		BlockNumber block;
		IndexedRow *row;

		itemptr_decode(&tid, DatumGetInt64(state->out->tts_values[0]));
		if ((block = ItemPointerGetBlockNumber(&tid)) > last)
			break;
		if (block >= end || ItemPointerGetOffsetNumber(&tid) > MaxOffsetNumber)
			side_report_damage(state->check->side, location.area, location.slot,
							   "Slot %u is for row (%u,%u), which is outside the table.",
							   location.slot, block, ItemPointerGetOffsetNumber(&tid));
		row = &state->page[ItemPointerGetOffsetNumber(&tid)];
		*row = (IndexedRow){block, row->block == block ? row->count + 1 : 1, location};
	}
}

/* The callback of the table scan: check that a visible row is in the index once, and rightly. */
static void
compare_row(Relation index, ItemPointer tid, Datum *values, bool *isnull, bool live, void *arg)
{
	TableCheck *state = arg;
	SideIndex *side = state->check->side;
	BlockNumber block = ItemPointerGetBlockNumber(tid);
	OffsetNumber offset = ItemPointerGetOffsetNumber(tid);
	const IndexedRow *row = &state->page[offset];
	MemoryContext caller;
	Vector vector;
	RowKeys keys;

	read_through(state, block, InvalidBlockNumber);
	if (row->block != block || row->count == 0)
		store_report_damage(&side->store, InvalidBlockNumber,
							"It lacks row (%u,%u), in block %u of the table.", block, offset,
							block);
	if (row->count > 1)
		side_report_damage(side, row->location.area, row->location.slot,
						   "Slot %u is not the only one for row (%u,%u).", row->location.slot,
						   block, offset);

	caller = MemoryContextSwitchTo(state->row_context);
	if (!isnull[0])
		vector = side_read_vector(side, values[0]);
	keys = keys_of_row(index, values, isnull);
	check_row(state->check, row->location, tid, isnull[0] ? NULL : &vector, &keys);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(state->row_context);
}

/*
 * check_index(index): raise an error if the index is damaged.  It locks no more than a query does.
 */
Datum
pushidx_check_index(PG_FUNCTION_ARGS)
{
	Opened opened = opened_begin(fcinfo);
	TableCheck *state = palloc0(sizeof(TableCheck));

	/* The transaction's snapshot could be older than the index, and see rows that it never had. */
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	IndexInfo *info;

	state->row_context = CHILD_CONTEXT("pushidx check row");
	begin_sort(state);
	state->check = check_structure(scan_open_side(opened.index, snapshot), add_location, state);
	tuplesort_performsort(state->sort);
	advance(state);

	/* ii_Concurrent makes the scan go by our snapshot.  table_index_build_scan() ends the scan. */
	opened_become_owner(&opened);
	info = opened_describe(opened.index);
	info->ii_Concurrent = true;
	(void) table_index_build_scan(
		opened.heap, opened.index, info, true, false, compare_row, state,
		table_beginscan_strat(opened.heap, snapshot, 0, NULL, true, false));
	read_through(state, InvalidBlockNumber, RelationGetNumberOfBlocks(opened.heap));

	ExecDropSingleTupleTableSlot(state->in);
	ExecDropSingleTupleTableSlot(state->out);
	tuplesort_end(state->sort);
	UnregisterSnapshot(snapshot);
	opened_end(opened);
	PG_RETURN_VOID();
}
