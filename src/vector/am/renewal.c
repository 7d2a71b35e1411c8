/*
 * renewal.c
 *	  Telling whether an inserted vector is that of the row's previous version.
 *
 * An access method is not given that version, and nothing in the table leads back to it.  But the
 * statement that is making the update still has it in a slot.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "executor/executor.h"
#include "lib/ilist.h"
#include "utils/datum.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "vector/am/renewal.h"

/* An open statement that writes to a table. */
typedef struct Writer
{
	dlist_node link;
	EState *estate;
	MemoryContextCallback at_end;
} Writer;

static dlist_head writers = DLIST_STATIC_INIT(writers);
static ExecutorStart_hook_type next_executor_start;

static void
forget_writer(void *arg)
{
	dlist_delete(&((Writer *) arg)->link);
}

/* ExecutorStart_hook: list a statement that writes, for as long as its memory lasts. */
static void
executor_start(QueryDesc *query, int eflags)
{
	Writer *writer;

	(next_executor_start != NULL ? next_executor_start : standard_ExecutorStart)(query, eflags);
	if (query->estate->es_opened_result_relations == NIL)
		return;
	writer = MemoryContextAlloc(query->estate->es_query_cxt, sizeof(Writer));
	*writer = (Writer){.estate = query->estate, .at_end = {forget_writer, writer}};
	MemoryContextRegisterResetCallback(query->estate->es_query_cxt, &writer->at_end);
	dlist_push_head(&writers, &writer->link);
}

/* Return the target among these for which the executor has made this IndexInfo, or NULL. */
static ResultRelInfo *
find_target(List *targets, const IndexInfo *info)
{
	foreach_ptr(ResultRelInfo, target, targets)
		for (int i = 0; i < target->ri_NumIndices; i++)
			if (target->ri_IndexRelationInfo[i] == info)
				return target;
	return NULL;
}

/* Return the version that an UPDATE, a MERGE or an ON CONFLICT has just replaced, or NULL. */
static TupleTableSlot *
find_previous(const IndexInfo *info)
{
	dlist_iter iter;

	dlist_foreach(iter, &writers)
	{
		const EState *estate = dlist_container(Writer, link, iter.cur)->estate;
		ResultRelInfo *target = find_target(estate->es_opened_result_relations, info);

		if (target == NULL)
			target = find_target(estate->es_tuple_routing_result_relations, info);
		if (target != NULL)
			return target->ri_onConflict != NULL ? target->ri_onConflict->oc_Existing
												 : target->ri_oldTupleSlot;
	}
	return NULL;
}

/* Is a row indexed with this vector?  The executor has prepared the index's expressions. */
static bool
is_indexed_with(IndexInfo *info, TupleTableSlot *row, Datum vector)
{
	ExprContext *econtext = CreateStandaloneExprContext();
	AttrNumber column = info->ii_IndexAttrNumbers[0];
	bool isnull;
	Datum own;

	/* What an expression caches must last as long as its state does. */
	econtext->ecxt_per_query_memory = info->ii_Context;
	econtext->ecxt_scantuple = row;
	if (!ExecQual(info->ii_PredicateState, econtext))
		return false;
	own = column != 0 ? slot_getattr(row, column, &isnull)
					  : ExecEvalExpr(linitial(info->ii_ExpressionsState), econtext, &isnull);
	return !isnull && datum_image_eq(own, vector, false, -1);
}

/* Was this version of a row made by an update?  Only a heap can tell. */
static bool
is_updated(Relation heap, ItemPointer tid)
{
	HeapTupleData tuple = {.t_self = *tid};
	Buffer buffer;
	bool updated;

	if (heap->rd_tableam != GetHeapamTableAmRoutine() ||
		!heap_fetch(heap, SnapshotAny, &tuple, &buffer, false))
		return false;
	updated = (tuple.t_data->t_infomask & HEAP_UPDATED) != 0;
	ReleaseBuffer(buffer);
	return updated;
}

/*
 * Is the vector that has just been inserted that of the row's previous version?  This allocates in
 * the current memory context.
 *
 * "unchanged" is the executor's hint that the UPDATE set none of the index's columns, which
 * overlooks what triggers do, and a row's entry into a partial index.  Logical replication updates
 * rows without a statement.  There, a vector counts if the index holds an equal one.
 */
bool
renewal_test(SideIndex *side, Relation heap, IndexInfo *info, ItemPointer tid, Datum vector,
			 bool unchanged)
{
	TupleTableSlot *previous;

	if (unchanged && (heap->trigdesc == NULL || !heap->trigdesc->trig_update_before_row) &&
		heap_attisnull(side->store.rel->rd_indextuple, Anum_pg_index_indpred, NULL))
		return true;
	if (!is_updated(heap, tid))
		return false;

	/* An index that is not valid may never have seen that version, and its expression may fail. */
	previous = side->store.rel->rd_index->indisvalid ? find_previous(info) : NULL;
	if (!TupIsNull(previous))
		return is_indexed_with(info, previous, vector);
	return side->method->has_twin != NULL && side->last_written != NO_SLOT &&
		   side->method->has_twin(side, side->last_written);
}

/* Install the hook, when the library is loaded. */
void
renewal_init(void)
{
	next_executor_start = ExecutorStart_hook;
	ExecutorStart_hook = executor_start;
}
