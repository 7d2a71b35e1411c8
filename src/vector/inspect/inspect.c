/*
 * inspect.c
 *	  index_info(), vector_info() and centroids(): what a side index holds.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "utils/array.h"
#include "utils/lsyscache.h"

#include "base/sqlcall.h"
#include "vector/am/opened.h"
#include "vector/am/options.h"
#include "vector/hnsw/graph.h"
#include "vector/index/census.h"
#include "vector/ivf/ivf.h"

PG_FUNCTION_INFO_V1(pushidx_index_info);
PG_FUNCTION_INFO_V1(pushidx_vector_info);
PG_FUNCTION_INFO_V1(pushidx_centroids);

static Datum
make_array(Datum *elements, int count, Oid type)
{
	int16 typlen;
	bool typbyval;
	char typalign;

	get_typlenbyvalalign(type, &typlen, &typbyval, &typalign);
	return PointerGetDatum(construct_array(elements, count, type, typlen, typbyval, typalign));
}

/* index_info(index): one record of an index's method, size and drift.  This reads every node. */
Datum
pushidx_index_info(PG_FUNCTION_ARGS)
{
	Opened opened = opened_begin(fcinfo);
	SideIndex *side = opened.side;
	const Meta *meta = &side->store.meta;
	int64 vectors = side_count_vectors(side);
	TupleDesc declared;
	ResultRow row = {0};

	result_add_string(&row, side->method->name);
	result_add_if(&row, vectors > 0, Int32GetDatum(meta->dims));
	result_add(&row, Int64GetDatum(vectors));
	result_add(&row, Int32GetDatum(meta->lists));
	result_add(&row, BoolGetDatum(meta->entry != NO_SLOT &&
								  vectors > side_count_odd_rows(side, ODD_ZERO)));
	result_add(&row,
			   Int64GetDatum(side_drifting_inserts(side, vectors) + side_drifting_removals(side)));
	result_add(&row, Int64GetDatum(meta->seed));
	result_add(&row, BoolGetDatum(meta->adopted));

	/* Until the extension is updated, the function is declared as in 0.1.0, without a profile. */
	if (get_call_result_type(fcinfo, NULL, &declared) == TYPEFUNC_COMPOSITE &&
		declared->natts > row.ncolumns)
		result_add_string(&row, side->method != &exact_method ? options_profile_name(meta->profile)
															  : NULL);
	opened_end(opened);
	return result_record(fcinfo, &row);
}

/* Return the TID that a row is indexed under, which after a HOT update is its chain's root. */
static ItemPointerData
indexed_tid(Relation heap, ItemPointerData tid)
{
	OffsetNumber roots[MaxHeapTuplesPerPage];
	OffsetNumber offset = ItemPointerGetOffsetNumberNoCheck(&tid);
	Buffer buffer;

	if (heap->rd_tableam != GetHeapamTableAmRoutine() || offset < FirstOffsetNumber ||
		offset > MaxHeapTuplesPerPage ||
		ItemPointerGetBlockNumberNoCheck(&tid) >= RelationGetNumberOfBlocks(heap))
		return tid;
	buffer = ReadBuffer(heap, ItemPointerGetBlockNumber(&tid));
	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	heap_get_root_tuples(BufferGetPage(buffer), roots);
	UnlockReleaseBuffer(buffer);
	if (OffsetNumberIsValid(roots[offset - 1]))
		ItemPointerSetOffsetNumber(&tid, roots[offset - 1]);
	return tid;
}

/*
 * This SlotVisitor stops the walk at the node that has the wanted TID.  is_other_odd_row() does the
 * same for zero vectors.
 */
static bool
is_other_node(SideIndex *side, uint32 slot, const void *data, void *wanted)
{
	ItemPointerData tid = node_tid(data);

	return !ItemPointerIsValid(&tid) || ItemPointerCompare(&tid, wanted) != 0;
}

static bool
is_other_odd_row(SideIndex *side, uint32 slot, const void *data, void *wanted)
{
	OddRow row = *(const OddRow *) data;

	return row.kind != ODD_ZERO || !ItemPointerIsValid(&row.tid) ||
		   ItemPointerCompare(&row.tid, wanted) != 0;
}

/* Return, as a float8[], the norm of a vector from each of its checkpoints on. */
static Datum
describe_checkpoints(const Checkpoints *checkpoints)
{
	Datum norms[NUM_CHECKPOINTS];

	for (int i = 0; i < NUM_CHECKPOINTS; i++)
		norms[i] = Float8GetDatum(checkpoints->norm * checkpoints->shares[i]);
	return make_array(norms, NUM_CHECKPOINTS, FLOAT8OID);
}

/* Return, as a tid[], the rows that a node of the graph links to. */
static Datum
describe_links(SideIndex *side, uint32 slot)
{
	ItemPointerData tids[MAX_LINKS];
	Datum elements[MAX_LINKS];
	int count = 0;
	Links links;

	(void) graph_read_links(graph_begin(side, 1), slot, &links);
	for (uint32 i = 0; i < links.count; i++)
	{
		SideNode node = node_read(side, links.slots[i]);

		tids[count] = node_tid(&node);
		elements[count] = PointerGetDatum(&tids[count]);
		count += node_has_row(&node);
	}
	return make_array(elements, count, TIDOID);
}

/*
 * vector_info(index, tid): what the index holds for one row, or NULLs if it has no vector for it.
 */
Datum
pushidx_vector_info(PG_FUNCTION_ARGS)
{
	Opened opened = opened_begin(fcinfo);
	SideIndex *side = opened.side;
	ItemPointerData tid = indexed_tid(opened.heap, *(ItemPointer) PG_GETARG_POINTER(1));
	uint32 slot = side_walk(side, AREA_NODES, 0, 1, is_other_node, &tid);
	bool is_node = slot != NO_SLOT;
	bool is_member =
		side_walk(side, AREA_ODD_ROWS, 0, 1, is_other_odd_row, &tid) != NO_SLOT || is_node;
	int list = is_node ? ivf_list_of(side, slot) : -1;
	Entry *entry = entry_make(side);
	ResultRow row = {0};

	if (is_node)
		entry_load(side, entry, slot);
	result_add_if(&row, is_member, Int32GetDatum(side->space.dims));
	result_add_if(&row, is_member, is_member ? Float8GetDatum(entry->details->norm) : 0);
	if (is_member && side->method == &exact_method)
		result_add(&row, describe_checkpoints(node_own_part(entry->node)));
	else
		result_add_if(&row, false, 0);
	result_add_if(&row, list >= 0, Int32GetDatum(list));
	if (is_node && side->method == &hnsw_method)
		result_add(&row, describe_links(side, slot));
	else
		result_add_if(&row, false, 0);
	opened_end(opened);
	return result_record(fcinfo, &row);
}

static bool
count_members(SideIndex *side, uint32 slot, const void *data, void *members)
{
	const IvfBlock *block = data;

	if (block->list < side->store.meta.lists)
		((int64 *) members)[block->list] += pg_popcount32(block->members);
	return true;
}

/* centroids(index): each list of an ivf index, with its size and its centroid. */
Datum
pushidx_centroids(PG_FUNCTION_ARGS)
{
	Opened opened = opened_begin(fcinfo);
	SideIndex *side = opened.side;
	uint32 lists = side->store.meta.lists;
	int64 *members = palloc0(lists * sizeof(int64));
	float *vector = palloc(side->space.dims * sizeof(float));
	Datum *elements = palloc(side->space.dims * sizeof(Datum));

	InitMaterializedSRF(fcinfo, 0);
	side_walk(side, AREA_BLOCKS, 0, 1, count_members, members);
	for (uint32 list = 0; list < lists; list++)
	{
		View view = store_view(&side->store, AREA_LISTS, list);
		Code centroid = ivf_centroid(side, (const IvfList *) view.data);
		ResultRow row = {0};

		code_decode(&side->space, &centroid, vector);
		store_release(view);
		for (int i = 0; i < side->space.dims; i++)
			elements[i] = Float4GetDatum(vector[i]);

		result_add(&row, Int32GetDatum(list));
		result_add(&row, Int64GetDatum(members[list]));
		result_add(&row, make_array(elements, side->space.dims, FLOAT4OID));
		result_emit(fcinfo, &row);
		pfree(DatumGetPointer(row.values[2]));
	}
	opened_end(opened);
	return (Datum) 0;
}
