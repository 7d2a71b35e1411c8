/*
 * fallback.c
 *	  The plan node "PushidxFallback", which gives up on a search if a join turns its rows down.
 *
 * To find a row by searching costs many times as much as to read it in a scan.  So if hardly any
 * rows get through the joins above a search, the plan that sorts the joined rows is much faster.
 * The planner cannot know that beforehand, and this node has both plans.  It runs the search for a
 * part of what the other plan would cost, and longer for each row that comes out.  Then it runs the
 * other plan, leaving out the rows that it has returned.  None of that depends on the LIMIT.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "parser/parsetree.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "vector/am/cost.h"
#include "vector/am/custom_scan.h"
#include "vector/plan/custom_path.h"
#include "vector/plan/fallback.h"
#include "vector/plan/step.h"

/* The share of the other plan's estimated cost that may be spent before the first row. */
#define SEARCH_SHARE 0.015

/* The search may find at least this many rows for each that comes out. */
#define MIN_ALLOWANCE 20

/* After returning this many rows, or as many as fit in work_mem, the node keeps to the search. */
#define MAX_RETURNED_ROWS 10000

/* A row that the node has returned from the search. */
typedef struct ReturnedRow
{
	HeapTuple tuple;
	uint32 hash; /* zero until it is needed */
} ReturnedRow;

/* The executor's state for the node. */
typedef struct FallbackState
{
	Step step;
	bool has_begun;
	Allowance allowance; /* of the scans under the first input */
	List *returned;		 /* the ReturnedRows that the second input has not yet come to */
	Size space;			 /* that they take */
} FallbackState;

/* Give the allowance to the scans that give a plan its order.  None of these nodes stores rows. */
static void
limit_scans(PlanState *state, Allowance *allowance)
{
	if (nearest_is_scan(state->plan))
		custom_scan_limit(state, allowance);
	else if (IsA(state, MergeAppendState))
		for (int i = 0; i < ((MergeAppendState *) state)->ms_nplans; i++)
			limit_scans(((MergeAppendState *) state)->mergeplans[i], allowance);
	else if ((IsA(state, NestLoopState) || IsA(state, ResultState)) &&
			 outerPlanState(state) != NULL)
		limit_scans(outerPlanState(state), allowance);
}

/* Keep a copy of a row of the search, and let the search go on for longer. */
static void
note_returned(FallbackState *state, TupleTableSlot *slot)
{
	MemoryContext caller;
	ReturnedRow *row;

	if (list_length(state->returned) == MAX_RETURNED_ROWS || state->space > (Size) work_mem * 1024)
	{
		state->allowance.rows = PG_INT64_MAX;
		return;
	}
	caller = MemoryContextSwitchTo(state->step.context);
	row = palloc0(sizeof(ReturnedRow));
	row->tuple = ExecCopySlotHeapTuple(slot);
	state->returned = lappend(state->returned, row);
	state->space += GetMemoryChunkSpace(row) + GetMemoryChunkSpace(row->tuple);
	state->allowance.rows += step_argument(&state->step, 0);
	MemoryContextSwitchTo(caller);
}

/* Hash a row's values, however they are stored.  The result is not zero. */
static uint32
hash_row(TupleDesc desc, HeapTuple tuple)
{
	uint32 hash = 0;

	for (int i = 0; i < desc->natts; i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(desc, i);
		bool isnull;
		Datum value = heap_getattr(tuple, i + 1, desc, &isnull);

		hash = hash * 31 + (isnull ? 0 : datum_image_hash(value, column->attbyval, column->attlen));
	}
	return hash | 1;
}

static bool
rows_are_identical(TupleDesc desc, HeapTuple a, HeapTuple b)
{
	for (int i = 0; i < desc->natts; i++)
	{
		const FormData_pg_attribute *column = TupleDescAttr(desc, i);
		bool a_null;
		bool b_null;
		Datum x = heap_getattr(a, i + 1, desc, &a_null);
		Datum y = heap_getattr(b, i + 1, desc, &b_null);

		if (a_null != b_null ||
			(!a_null && !datum_image_eq(x, y, column->attbyval, column->attlen)))
			return false;
	}
	return true;
}

/*
 * Strike a row off those that were returned, if it is one.  Identical rows may stand for each
 * other.
 */
static bool
strike_off(FallbackState *state, TupleTableSlot *slot)
{
	TupleDesc desc = step_columns(&state->step);
	HeapTuple tuple = ExecCopySlotHeapTuple(step_hold(&state->step, slot));
	uint32 hash = hash_row(desc, tuple);
	ReturnedRow *found = NULL;

	foreach_ptr(ReturnedRow, row, state->returned)
	{
		if (row->hash == 0)
			row->hash = hash_row(desc, row->tuple);
		if (row->hash == hash && rows_are_identical(desc, row->tuple, tuple))
		{
			found = row;
			break;
		}
	}
	heap_freetuple(tuple);
	state->returned = list_delete_ptr(state->returned, found);
	return found != NULL;
}

static TupleTableSlot *
next_row(Step *step)
{
	FallbackState *state = (FallbackState *) step;
	TupleTableSlot *slot;

	if (!state->has_begun)
	{
		state->has_begun = true;
		state->allowance.rows = step_argument(step, 0);
		limit_scans(linitial(step->common.scan.custom_ps), &state->allowance);
	}
	if (!state->allowance.ran_out)
	{
		/* Once one partition's search has given up, a row of another may be out of turn. */
		if ((slot = step_read(step, 0)) != NULL && !state->allowance.ran_out)
			note_returned(state, slot);
		if (!state->allowance.ran_out)
			return slot;
	}
	do
		slot = step_read(step, 1);
	while (slot != NULL && state->returned != NIL && strike_off(state, slot));
	return slot;
}

static StepKind kind = {"PushidxFallback", sizeof(FallbackState), next_row};

/*
 * May the query's joins occur twice in its plan?  They must yield the same rows each time.  The
 * planner edits a subquery's data in place as it makes a plan of it, and a recursive query's
 * working table can have only one reader.
 */
static bool
can_run_twice(PlannerInfo *root)
{
	/* For locking, a semijoin yields the TID of a match, and two plans may pick different ones. */
	foreach_node(SpecialJoinInfo, join, root->rowMarks != NIL ? root->join_info_list : NIL)
		if (join->jointype == JOIN_SEMI)
			return false;

	/* A join by partitions prunes none, but PostgreSQL 18 cannot scan one that the other pruned. */
	foreach_ptr(RelOptInfo, join, root->join_rel_list)
		if (IS_PARTITIONED_REL(join))
			return false;
	for (int i = 1; i < root->simple_rel_array_size; i++)
	{
		const RelOptInfo *rel = root->simple_rel_array[i];

		if (rel != NULL && (rel->rtekind == RTE_SUBQUERY || rel->fdwroutine != NULL ||
							planner_rt_fetch(i, root)->self_reference ||
							planner_rt_fetch(i, root)->tablesample != NULL))
			return false;
	}
	return !shape_is_volatile(root, (Node *) root->parse);
}

/* Return the custom scans that give a path its order. */
static List *
list_searches(Path *path)
{
	List *searches = custom_path_is(path) ? list_make1(path) : NIL;

	if (IsA(path, NestPath))
		searches = list_searches(((JoinPath *) path)->outerjoinpath);
	if (IsA(path, MergeAppendPath) || IsA(path, AppendPath))
		foreach_ptr(Path, part,
					IsA(path, AppendPath) ? ((AppendPath *) path)->subpaths
										  : ((MergeAppendPath *) path)->subpaths)
			searches = list_concat(searches, list_searches(part));
	return path->pathkeys != NIL ? searches : NIL;
}

static double
count_rows(List *paths)
{
	double rows = 0;

	foreach_ptr(const Path, path, paths)
		rows += path->rows;
	return rows;
}

/* Return a path that runs a search, and may turn to another path for the same rows. */
static Path *
fallback_path(PlannerInfo *root, Path *search, Path *other)
{
	Cost per_row = (search->total_cost - search->startup_cost) / count_rows(list_searches(search));
	double rows = Max(SEARCH_SHARE * other->total_cost / per_row, MIN_ALLOWANCE);
	Const *allowance =
		makeConst(INT8OID, -1, InvalidOid, sizeof(int64),
				  Int64GetDatum((int64) Min(rows, PG_INT32_MAX)), false, FLOAT8PASSBYVAL);
	SortPath *sort = create_sort_path(root, search->parent, other, search->pathkeys, -1);

	return step_path(&kind, search->parent, list_make2(search, sort), NIL, list_make1(allowance));
}

/*
 * Put the node above each path of the query's last join that is led by a search.  Drop such a path
 * if the other plan is expected to be cheaper anyway.
 */
void
fallback_add_to_paths(PlannerInfo *root, RelOptInfo *join)
{
	Path *other = NULL;
	List *paths = NIL;

	/* The paths are in the order of their total costs. */
	foreach_ptr(Path, path, join->pathlist)
		if (other == NULL && path->param_info == NULL && path->pathtype != T_CustomScan &&
			list_searches(path) == NIL)
			other = path;
	if (other == NULL)
		return;
	foreach_ptr(Path, path, join->pathlist)
	{
		List *searches = list_searches(path);

		if (searches == NIL)
			paths = lappend(paths, path);
		else if (!cost_prefers_lookup(root, custom_path_index(linitial(searches)),
									  count_rows(searches), other, shape_page_size(root)))
			paths = lappend(paths, can_run_twice(root) ? fallback_path(root, path, other) : path);
	}
	join->pathlist = paths;
	set_cheapest(join);
}

/* Register the node, when the library is loaded. */
void
fallback_init(void)
{
	step_register(&kind);
}
