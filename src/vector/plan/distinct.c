/*
 * distinct.c
 *	  The plan node "PushidxDistinct", which removes duplicates from rows that are nearly sorted.
 *
 * Unique needs equal rows to be adjacent, which an approximate search does not promise, and
 * HashAggregate reads all its input first.  This node returns each new row at once, and keeps a
 * copy to compare later rows with.  Once the copies fill work_mem, it sorts all the other rows.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "lib/rbtree.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "vector/plan/distinct.h"
#include "vector/plan/step.h"

/* A row that has been returned. */
typedef struct SeenRow
{
	RBTNode node;
	HeapTuple tuple;
} SeenRow;

/* The executor's state for the node. */
typedef struct DistinctState
{
	Step step;
	List *keys;	  /* a SortSupport for each column of DISTINCT */
	RBTree *seen; /* NULL until the first row */
	Size space;	  /* that the tree takes */
	SeenRow last; /* of the sorted rows */
} DistinctState;

static int
compare_rows(const RBTNode *a, const RBTNode *b, void *arg)
{
	const DistinctState *state = arg;
	TupleDesc desc = step_columns(&state->step);
	ExprContext *econtext = state->step.common.scan.ss.ps.ps_ExprContext;
	MemoryContext caller = MemoryContextSwitchTo(econtext->ecxt_per_tuple_memory);
	int order = 0;

	foreach_ptr(SortSupportData, key, state->keys)
	{
		bool a_null;
		bool b_null;
		Datum x = heap_getattr(((const SeenRow *) a)->tuple, key->ssup_attno, desc, &a_null);
		Datum y = heap_getattr(((const SeenRow *) b)->tuple, key->ssup_attno, desc, &b_null);

		if ((order = ApplySortComparator(x, a_null, y, b_null, key)) != 0)
			break;
	}
	MemoryContextSwitchTo(caller);
	ResetExprContext(econtext);
	return order;
}

/* The tree's combiner, for a row that it has already. */
static void
drop_duplicate(RBTNode *existing, const RBTNode *duplicate, void *arg)
{
	heap_freetuple(((const SeenRow *) duplicate)->tuple);
}

static RBTNode *
allocate_row(void *arg)
{
	return palloc(sizeof(SeenRow));
}

static SeenRow
copy_row(DistinctState *state, TupleTableSlot *slot)
{
	MemoryContext caller = MemoryContextSwitchTo(state->step.context);
	SeenRow row = {.tuple = ExecCopySlotHeapTuple(slot)};

	MemoryContextSwitchTo(caller);
	return row;
}

/* Remember a row.  Returns false if an equal one came before. */
static bool
remember(DistinctState *state, TupleTableSlot *slot)
{
	MemoryContext caller = MemoryContextSwitchTo(state->step.context);
	SeenRow row = copy_row(state, slot);
	RBTNode *node;
	bool is_new;

	if (state->seen == NULL)
	{
		state->keys = step_keys(&state->step);
		state->seen =
			rbt_create(sizeof(SeenRow), compare_rows, drop_duplicate, allocate_row, NULL, state);
	}
	node = rbt_insert(state->seen, &row.node, &is_new);
	if (is_new)
		state->space += GetMemoryChunkSpace(node) + GetMemoryChunkSpace(row.tuple);
	MemoryContextSwitchTo(caller);
	return is_new;
}

/* Is a sorted row unlike both the one before it and those in the tree? */
static bool
is_new_sorted(DistinctState *state, TupleTableSlot *slot)
{
	SeenRow before = state->last;
	bool is_new = true;

	state->last = copy_row(state, slot);
	if (before.tuple != NULL)
	{
		is_new = compare_rows(&before.node, &state->last.node, state) != 0;
		heap_freetuple(before.tuple);
	}
	return is_new && rbt_find(state->seen, &state->last.node) == NULL;
}

/* Return the next row that is unlike all earlier ones.  DISTINCT's keys begin with ORDER BY's. */
static TupleTableSlot *
next_row(Step *step)
{
	DistinctState *state = (DistinctState *) step;
	TupleTableSlot *slot;

	while (!step->is_sorted && (slot = step_read(step, 0)) != NULL)
	{
		if (state->space > (Size) work_mem * 1024)
			step_sort(step, slot);
		else if (remember(state, slot))
			return slot;
	}
	while ((slot = step_next_sorted(step)) != NULL)
		if (is_new_sorted(state, slot))
			break;
	return slot;
}

static StepKind kind = {"PushidxDistinct", sizeof(DistinctState), next_row};

/* Return a path for the query's DISTINCT that keeps the order of its input, and leaves "rows". */
Path *
distinct_path(PlannerInfo *root, RelOptInfo *rel, Path *input, double rows)
{
	Path *path = step_path(&kind, rel, list_make1(input), root->parse->distinctClause, NIL);

	path->rows = rows;
	path->total_cost += input->rows * cpu_tuple_cost;
	return path;
}

/* Register the node, when the library is loaded. */
void
distinct_init(void)
{
	step_register(&kind);
}
