/*
 * inspect.c
 *	  index_info(), fingerprint(), vector_info() and centroids(): what a side index holds.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "base/sqlcall.h"
#include "vector/am/opened.h"
#include "vector/hnsw/graph.h"
#include "vector/ivf/ivf.h"

typedef struct Lookup
{
	ItemPointerData tid;
	uint32 slot;
} Lookup;

PG_FUNCTION_INFO_V1(pushidx_index_info);
PG_FUNCTION_INFO_V1(pushidx_fingerprint);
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

Datum
pushidx_index_info(PG_FUNCTION_ARGS)
{
	Opened opened = opened_begin(fcinfo);
	SideIndex *side = opened.side;
	const Meta *meta = &side->store.meta;
	int64 vectors = side_count_vectors(side);
	ResultRow row = {0};

	result_add_string(&row, side->method->name);
	result_add_if(&row, vectors > 0, Int32GetDatum(meta->dims));
	result_add(&row, Int64GetDatum(vectors));
	result_add(&row, Int32GetDatum(meta->lists));
	result_add(&row, BoolGetDatum(meta->entry != NO_SLOT &&
								  vectors > side_count_odd_rows(side, ODD_ZERO)));
	result_add(&row, Int64GetDatum(side_drifting_inserts(side, vectors) + meta->removed));
	result_add(&row, Int64GetDatum(meta->seed));
	result_add(&row, BoolGetDatum(meta->adopted));
	opened_end(opened);
	return result_record(fcinfo, &row);
}

Datum
pushidx_fingerprint(PG_FUNCTION_ARGS)
{
	Opened opened = opened_begin(fcinfo);
	uint64 digest = side_fingerprint(opened.side);

	opened_end(opened);
	PG_RETURN_TEXT_P(cstring_to_text(psprintf("%016llx", (unsigned long long) digest)));
}

/* A row that has had a HOT update is indexed under the TID that it first had. */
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

static bool
match_slot(Lookup *lookup, uint32 slot, ItemPointerData tid)
{
	if (ItemPointerIsValid(&tid) && ItemPointerCompare(&tid, &lookup->tid) == 0)
		lookup->slot = slot;
	return lookup->slot == NO_SLOT;
}

static bool
find_node(SideIndex *side, uint32 slot, const void *data, void *lookup)
{
	return match_slot(lookup, slot, ((const SideNode *) data)->tid);
}

static bool
find_zero(SideIndex *side, uint32 slot, const void *data, void *lookup)
{
	return ((const OddRow *) data)->kind != ODD_ZERO ||
		   match_slot(lookup, slot, ((const OddRow *) data)->tid);
}

static Datum
describe_checkpoints(const Checkpoints *checkpoints)
{
	Datum norms[NUM_CHECKPOINTS];

	for (int i = 0; i < NUM_CHECKPOINTS; i++)
		norms[i] = Float8GetDatum(checkpoints->norm * checkpoints->shares[i]);
	return make_array(norms, NUM_CHECKPOINTS, FLOAT8OID);
}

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

		tids[count] = node.tid;
		elements[count] = PointerGetDatum(&tids[count]);
		count += node_has_row(&node);
	}
	return make_array(elements, count, TIDOID);
}

Datum
pushidx_vector_info(PG_FUNCTION_ARGS)
{
	Opened opened = opened_begin(fcinfo);
	SideIndex *side = opened.side;
	Lookup node = {indexed_tid(opened.heap, *(ItemPointer) PG_GETARG_POINTER(1)), NO_SLOT};
	Lookup zero = node;
	Entry *entry = entry_make(side);
	bool is_node;
	bool is_member;
	int list = -1;
	ResultRow row = {0};

	side_walk(side, AREA_NODES, 0, 1, find_node, &node);
	side_walk(side, AREA_ODD_ROWS, 0, 1, find_zero, &zero);
	is_node = node.slot != NO_SLOT;
	is_member = is_node || zero.slot != NO_SLOT;
	if (is_node)
	{
		entry_load(side, entry, node.slot);
		list = ivf_list_of(side, node.slot);
	}

	result_add_if(&row, is_member, Int32GetDatum(side->space.dims));
	result_add_if(&row, is_member, is_member ? Float8GetDatum(entry->details->norm) : 0);
	if (is_member && side->method == &exact_method)
		result_add(&row, describe_checkpoints(node_own_part(entry->node)));
	else
		result_add_if(&row, false, 0);
	result_add_if(&row, list >= 0, Int32GetDatum(list));
	if (is_node && side->method == &hnsw_method)
		result_add(&row, describe_links(side, node.slot));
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
