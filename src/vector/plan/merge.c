/*
 * merge.c
 *	  The plan node "PushidxMerge", which merges the searches of a nested loop.
 *
 * Each search is nearly sorted, and ends after LIMIT plus OFFSET rows.  Sorting them all by
 * distance would give an order that depends on where they end, and pages could overlap.  So each
 * search's rows keep their order, as under a Merge Append: a row is sorted by the furthest distance
 * that its search has reached, and then by its position.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/tlist.h"

#include "vector/am/custom_scan.h"
#include "vector/plan/merge.h"
#include "vector/plan/step.h"

/* The loop's last columns, counted from the end.  The node fills in the first two. */
enum
{
	COLUMN_POSITION = 1,
	COLUMN_FURTHEST,
	COLUMN_KEY
};

/* Read all the loop's rows, and set them aside. */
static void
read_searches(Step *step)
{
	PlanState *loop = linitial(step->common.scan.custom_ps);
	SortSupport order = linitial(step_keys(step));
	int end = step_columns(step)->natts;
	float8 furthest = 0;
	bool furthest_is_null = false;
	TupleTableSlot *slot;

	while (!IsA(loop, NestLoopState))
		loop = outerPlanState(loop);
	for (int64 position = 0; (slot = step_read(step, 0)) != NULL; position++)
	{
		TupleTableSlot *row = step_hold(step, slot);
		NullableDatum key = {row->tts_values[end - COLUMN_KEY], row->tts_isnull[end - COLUMN_KEY]};

		if (custom_scan_returned(innerPlanState(loop)) == 1 ||
			ApplySortComparator(key.value, key.isnull, Float8GetDatumFast(furthest),
								furthest_is_null, order) > 0)
		{
			furthest = key.isnull ? 0 : DatumGetFloat8(key.value);
			furthest_is_null = key.isnull;
		}
		row->tts_values[end - COLUMN_FURTHEST] = Float8GetDatumFast(furthest);
		row->tts_isnull[end - COLUMN_FURTHEST] = furthest_is_null;
		row->tts_values[end - COLUMN_POSITION] = Int64GetDatumFast(position);
		row->tts_isnull[end - COLUMN_POSITION] = false;
		step_sort(step, row);
	}
}

static TupleTableSlot *
next_row(Step *step)
{
	if (!step->is_sorted)
		read_searches(step);
	return step_next_sorted(step);
}

static StepKind kind = {"PushidxMerge", sizeof(Step), next_row};

/* Add a column for the node to fill in, and return the clause that sorts by it. */
static SortGroupClause *
add_sort_column(PathTarget *target, Oid type, Oid sortop, bool nulls_first)
{
	SortGroupClause *clause = makeNode(SortGroupClause);

	clause->tleSortGroupRef = list_length(target->exprs);
	clause->sortop = sortop;
	clause->nulls_first = nulls_first;
	add_column_to_pathtarget(target, (Expr *) makeNullConst(type, -1, InvalidOid),
							 clause->tleSortGroupRef);
	return clause;
}

/* Return a path for the rows of a loop around the custom scan.  Like that, it claims an order. */
Path *
merge_path(PlannerInfo *root, const Shape *shape, NestPath *loop)
{
	RelOptInfo *rel = loop->jpath.path.parent;
	PathTarget *target = copy_pathtarget(rel->reltarget);
	SortGroupClause *furthest;
	SortGroupClause *position;
	Path *path;

	add_column_to_pathtarget(
		target, (Expr *) get_sortgroupclause_expr(shape->key, root->processed_tlist), 0);
	furthest = add_sort_column(target, FLOAT8OID, shape->key->sortop, shape->key->nulls_first);
	position = add_sort_column(target, INT8OID, Int8LessOperator, false);
	path = step_path(&kind, rel,
					 list_make1(create_projection_path(root, rel, &loop->jpath.path, target)),
					 list_make2(furthest, position), NIL);
	path->pathtarget = rel->reltarget;
	step_cost_as_sort(root, path, &loop->jpath.path, shape->pathkeys);
	return path;
}

/* Register the node, when the library is loaded. */
void
merge_init(void)
{
	step_register(&kind);
}
