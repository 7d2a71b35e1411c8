/*
 * check_index.c
 *	  check_index(): the index's own structure, and then its agreement with the table.
 *
 * What the index holds is sorted by TID, to be met page by page as the table is scanned.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "catalog/index.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/tuplesort.h"

#include "vector/am/am.h"
#include "vector/am/opened.h"
#include "vector/index/check.h"

#define AREA_SHIFT 32

/* What the index holds under one TID. */
typedef struct Held
{
	BlockNumber block; /* the rest is stale unless this is the block being scanned */
	int count;
	Holding holding;
} Held;

typedef struct Comparison
{
	Checking *checking;
	Tuplesortstate *sort; /* of TID and holding, each as an int8 */
	TupleTableSlot *in;
	TupleTableSlot *out; /* the first that is not yet in "page", if any */
	Held page[MaxOffsetNumber + 1];
	MemoryContext row_context;
} Comparison;

PG_FUNCTION_INFO_V1(pushidx_check_index);

static void
begin_sort(Comparison *comparison)
{
	TupleDesc desc = CreateTemplateTupleDesc(2);
	AttrNumber key = 1;
	Oid less = Int8LessOperator;
	Oid collation = InvalidOid;
	bool nulls_first = false;

	TupleDescInitEntry(desc, 1, "tid", INT8OID, -1, 0);
	TupleDescInitEntry(desc, 2, "holding", INT8OID, -1, 0);
	comparison->in = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);
	comparison->out = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	comparison->sort = tuplesort_begin_heap(desc, 1, &key, &less, &collation, &nulls_first,
											maintenance_work_mem, NULL, TUPLESORT_NONE);
}

static void
add_holding(ItemPointerData tid, Holding holding, void *arg)
{
	Comparison *comparison = arg;
	TupleTableSlot *in = ExecClearTuple(comparison->in);

	in->tts_values[0] = Int64GetDatum(itemptr_encode(&tid));
	in->tts_values[1] = Int64GetDatum((int64) holding.area << AREA_SHIFT | holding.slot);
	in->tts_isnull[0] = in->tts_isnull[1] = false;
	tuplesort_puttupleslot(comparison->sort, ExecStoreVirtualTuple(in));
}

static void
advance(Comparison *comparison)
{
	if (tuplesort_gettupleslot(comparison->sort, true, false, comparison->out, NULL))
		slot_getallattrs(comparison->out);
	CHECK_FOR_INTERRUPTS();
}

/* Take in all that lies in this block of the table and before; which must not be past its end. */
static void
read_through(Comparison *comparison, BlockNumber last, BlockNumber end)
{
	for (; !TTS_EMPTY(comparison->out); advance(comparison))
	{
		int64 encoded = DatumGetInt64(comparison->out->tts_values[1]);
		Holding holding = {encoded >> AREA_SHIFT, (uint32) encoded};
		ItemPointerData tid;
		BlockNumber block;
		Held *held;

		itemptr_decode(&tid, DatumGetInt64(comparison->out->tts_values[0]));
		if ((block = ItemPointerGetBlockNumber(&tid)) > last)
			break;
		if (block >= end || ItemPointerGetOffsetNumber(&tid) > MaxOffsetNumber)
			side_report_damage(comparison->checking->side, holding.area, holding.slot,
							   "Slot %u is for row (%u,%u), which is outside the table.",
							   holding.slot, block, ItemPointerGetOffsetNumber(&tid));
		held = &comparison->page[ItemPointerGetOffsetNumber(&tid)];
		*held = (Held){block, held->block == block ? held->count + 1 : 1, holding};
	}
}

static void
compare_row(Relation index, ItemPointer tid, Datum *values, bool *isnull, bool live, void *arg)
{
	Comparison *comparison = arg;
	SideIndex *side = comparison->checking->side;
	BlockNumber block = ItemPointerGetBlockNumber(tid);
	OffsetNumber offset = ItemPointerGetOffsetNumber(tid);
	const Held *held = &comparison->page[offset];
	MemoryContext caller;
	Vector vector;

	read_through(comparison, block, InvalidBlockNumber);
	if (held->block != block || held->count == 0)
		store_report_damage(&side->store, InvalidBlockNumber,
							"It lacks row (%u,%u), in block %u of the table.", block, offset,
							block);
	if (held->count > 1)
		side_report_damage(side, held->holding.area, held->holding.slot,
						   "Slot %u is not the only one for row (%u,%u).", held->holding.slot,
						   block, offset);

	caller = MemoryContextSwitchTo(comparison->row_context);
	if (!isnull[0])
		vector = side_read_vector(side, values[0]);
	check_row(comparison->checking, held->holding, tid, isnull[0] ? NULL : &vector);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(comparison->row_context);
}

Datum
pushidx_check_index(PG_FUNCTION_ARGS)
{
	Opened opened = opened_begin(fcinfo);
	Comparison *comparison = palloc0(sizeof(Comparison));

	/* The transaction's own could be older than the index, and see rows that it never had. */
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	IndexInfo *info;

	comparison->row_context =
		AllocSetContextCreate(CurrentMemoryContext, "pushidx check row", ALLOCSET_DEFAULT_SIZES);
	begin_sort(comparison);
	comparison->checking =
		check_structure(scan_open_side(opened.index, snapshot), add_holding, comparison);
	tuplesort_performsort(comparison->sort);
	advance(comparison);

	/* This makes the scan go by the snapshot, and it ends the scan itself. */
	opened_become_owner(&opened);
	info = opened_describe(opened.index);
	info->ii_Concurrent = true;
	(void) table_index_build_scan(
		opened.heap, opened.index, info, true, false, compare_row, comparison,
		table_beginscan_strat(opened.heap, snapshot, 0, NULL, true, false));
	read_through(comparison, InvalidBlockNumber, RelationGetNumberOfBlocks(opened.heap));

	ExecDropSingleTupleTableSlot(comparison->in);
	ExecDropSingleTupleTableSlot(comparison->out);
	tuplesort_end(comparison->sort);
	UnregisterSnapshot(snapshot);
	opened_end(opened);
	PG_RETURN_VOID();
}
