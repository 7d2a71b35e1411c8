/*
 * cost.c
 *	  What the planner is told that a search costs.
 *
 * A sequential scan is charged nothing for detoasting its vectors, which is most of its work, and
 * pgvector's operators are priced like an integer comparison.  So that the index is weighed fairly
 * against such a scan, comparing two codes is priced like an integer comparison too.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/selfuncs.h"

#include "base/compat.h"
#include "base/settings.h"
#include "vector/am/conditions.h"
#include "vector/am/cost.h"
#include "vector/search/search.h"
#include "vector/type/ball.h"

/*
 * Costs in code comparisons: of a graph's first round, per unit of ef_search; and of each later
 * row.
 */
#define COMPARISONS_PER_EF 15
#define COMPARISONS_PER_ROW 4

/*
 * Costs in random reads of a page, as a lookup by another index is charged: of finding a row that
 * is then turned down, and of fetching a vector that is stored out of line.
 */
#define READS_PER_REJECTED 2.5
#define READS_PER_DETOAST 1.5

/* The cost of comparing the codes of a share of the rows once. */
static Cost
cost_sweep(const IndexOptInfo *index, Selectivity selected)
{
	return (selected * Max(index->tuples, 0) + 100) * cpu_operator_cost;
}

/*
 * The cost of testing a filter column in every row.  A B-tree that finds a few rows is charged for
 * their pages, so this is charged for its pages too.
 */
static Cost
cost_selection(const IndexOptInfo *index)
{
	double rows = Max(index->tuples, 0);

	return rows * sizeof(uint64) / PAGE_CAPACITY * seq_page_cost +
		   rows / KEYS_PER_COMPARISON * cpu_operator_cost;
}

/*
 * Cut an index path down to what our scans can do.  The planner assumes more, and an access method
 * has no other way to tell it.
 */
static void
narrow_path(IndexPath *path, Cost *total)
{
	/* A scan orders by one distance only. */
	if (list_length(path->indexorderbys) > 1)
	{
		path->indexorderbys = list_make1(linitial(path->indexorderbys));
		path->indexorderbycols = list_make1_int(0);
		path->path.pathkeys = list_make1(linitial(path->path.pathkeys));
	}

	/* A scan keeps no pin to hold VACUUM off, so even count(*) has to visit the heap. */
	if (path->path.pathtype == T_IndexOnlyScan)
	{
		path->path.pathtype = T_IndexScan;
		*total += path->indexinfo->rel->pages * random_page_cost;
	}
}

/* amcostestimate, for the exact index and bitmap scans.  It also adjusts the path. */
void
cost_index_scan(PlannerInfo *root, IndexPath *path, double loops, Cost *startup, Cost *total,
				Selectivity *selectivity, double *correlation, double *pages)
{
	IndexOptInfo *index = path->indexinfo;
	List *conditions = conditions_of_path(path);
	Selectivity selected =
		clauselist_selectivity(root, conditions, index->rel->relid, JOIN_INNER, NULL);
	bool has_ball =
		path->indexclauses != NIL && linitial_node(IndexClause, path->indexclauses)->indexcol == 0;

	*selectivity = selected * clauselist_selectivity(root, index->indpred, index->rel->relid,
													 JOIN_INNER, NULL);
	if (has_ball)
		*selectivity *= BALL_SELECTIVITY;
	*startup = cost_sweep(index, selected);

	/* A scan for the sake of the filter columns alone must not displace a B-tree on them. */
	if (path->indexclauses != NIL && !has_ball && path->indexorderbys == NIL)
		*startup += 2 * random_page_cost + selected * index->pages * seq_page_cost;
	if (conditions != NIL)
		*startup += cost_selection(index);
	*total = *startup + *selectivity * index->rel->tuples *
							(cpu_index_tuple_cost + 2 * COMPARISONS_PER_ROW * cpu_operator_cost);
	/*
	 * An ordered scan may need several sweeps, as each yields only the rows that fit in work_mem.
	 */
	if (path->indexorderbys != NIL)
		*total += *startup * *selectivity * index->rel->tuples * 2 * sizeof(Neighbor) /
				  (work_mem * 1024.0);
	narrow_path(path, total);
	*correlation = 0;
	*pages = index->pages;
}

/*
 * Does a clause test an expression that has no statistics, such as a field of a JSON column, or
 * test for something other than equality with a value that is not known yet?
 */
static bool
is_guesswork(PlannerInfo *root, Node *clause)
{
	List *args = NIL;
	bool guessed = false;

	if (IsA(clause, BoolExpr))
		foreach_ptr(Node, arg, ((BoolExpr *) clause)->args)
			guessed |= is_guesswork(root, arg);
	else if (IsA(clause, OpExpr))
		args = ((OpExpr *) clause)->args;
	else if (IsA(clause, ScalarArrayOpExpr))
		args = ((ScalarArrayOpExpr *) clause)->args;
	else if (IsA(clause, NullTest))
		args = list_make1(((NullTest *) clause)->arg);

	foreach_ptr(Node, arg, args)
	{
		VariableStatData operand;

		examine_variable(root, arg, 0, &operand);
		guessed |= operand.rel != NULL && !IsA(operand.var, Var) && !operand.isunique &&
				   !HeapTupleIsValid(operand.statsTuple);
		guessed |= operand.rel == NULL && IsA(clause, OpExpr) &&
				   get_oprrest(((OpExpr *) clause)->opno) != F_EQSEL &&
				   !IsA(estimate_expression_value(root, arg), Const);
		ReleaseVariableStats(operand);
	}
	return guessed;
}

/* Does the cheapest of a table's paths so far use a condition to skip rows? */
static bool
is_narrowed_by_index(const RelOptInfo *rel)
{
	foreach_ptr(const Path, path, rel->pathlist)
		if (path->param_info == NULL)
			return IsA(path, IndexPath) ? ((const IndexPath *) path)->indexclauses != NIL
										: path->pathtype != T_SeqScan;
	return false;
}

/* Return how many times more of a table's rows pass, if each guess lets at least "least" pass. */
static double
doubt_guesses(PlannerInfo *root, const RelOptInfo *rel, Selectivity least)
{
	List *known = NIL;
	double rows = rel->tuples;

	foreach_ptr(RestrictInfo, restriction, rel->baserestrictinfo)
	{
		if (is_guesswork(root, (Node *) restriction->clause))
			rows *= Max(clause_selectivity(root, (Node *) restriction, 0, JOIN_INNER, NULL), least);
		else
			known = lappend(known, restriction);
	}
	rows = clamp_row_est(rows * clauselist_selectivity(root, known, 0, JOIN_INNER, NULL));
	return Max(rows / Max(rel->rows, 1), 1);
}

/*
 * Raise the estimate of a table's rows where it rests on guesses, unless another index serves the
 * restrictions.  The planner guesses that one row in 200 passes each such test, and so would read
 * the table and sort it.  If that is wrong it costs a hundred searches, whereas a search that finds
 * too few rows soon turns to reading the table itself.
 */
void
cost_revise_rows(PlannerInfo *root, RelOptInfo *rel)
{
	double factor = doubt_guesses(root, rel, DEFAULT_INEQ_SEL);

	if (factor <= 1 || is_narrowed_by_index(rel))
		return;
	rel->rows = clamp_row_est(rel->rows * factor);
	foreach_ptr(Path, path, list_concat_copy(rel->pathlist, rel->partial_pathlist))
		if (path->param_info == NULL)
			path->rows = clamp_row_est(path->rows * factor);
}

/* Return the number of rows that a search may find, given its conditions on filter columns. */
double
cost_selected_rows(PlannerInfo *root, const IndexOptInfo *index, List *conditions)
{
	return clamp_row_est(index->tuples * clauselist_selectivity(root, conditions,
																(int) index->rel->relid, JOIN_INNER,
																NULL));
}

/* Is a path, or that part of a join which holds this table or its parent, a lookup by an index? */
static bool
is_lookup(const Path *path, const RelOptInfo *table)
{
	const JoinPath *join = (const JoinPath *) path;

	if (!bms_overlap(path->parent->relids, bms_union(table->relids, table->top_parent_relids)))
		return false;
	if (IsA(path, NestPath) || IsA(path, HashPath) || IsA(path, MergePath))
		return is_lookup(join->outerjoinpath, table) || is_lookup(join->innerjoinpath, table);
	if (IsA(path, MemoizePath))
		return is_lookup(((const MemoizePath *) path)->subpath, table);
	if (IsA(path, MaterialPath))
		return is_lookup(((const MaterialPath *) path)->subpath, table);
	if (IsA(path, AppendPath))
		foreach_ptr(const Path, part, ((const AppendPath *) path)->subpaths)
			if (is_lookup(part, table))
				return true;
	return IsA(path, IndexPath) ? ((const IndexPath *) path)->indexclauses != NIL
								: IsA(path, BitmapHeapPath);
}

/*
 * Is it cheaper to sort all the rows of "other" than to search an index's "searched" rows for a
 * page of them?
 *
 * The planner takes a page to cost its share of the whole search.  That is far too little for the
 * rows that are turned down, since each of the first rows lies on a page of its own.  The error is
 * harmless against a plan that reads the whole table, which the search can turn into, and which is
 * charged too little as well.  So this only ever prefers a plan that looks its rows up.
 */
bool
cost_prefers_lookup(PlannerInfo *root, const IndexOptInfo *index, double searched,
					const Path *other, int64 page_size)
{
	double passing = other->rows;
	Cost lookup = other->total_cost;

	if (searched <= passing || !is_lookup(other, index->rel))
		return false;
	for (int i = 1; i < root->simple_rel_array_size; i++)
	{
		const RelOptInfo *rel = root->simple_rel_array[i];

		if (rel != NULL && bms_is_member(i, other->parent->relids))
			passing *= doubt_guesses(root, rel, 1);
	}
	if (get_attavgwidth(planner_rt_fetch(index->rel->relid, root)->relid,
						(AttrNumber) index->indexkeys[0]) <= (int) TOAST_POINTER_SIZE)
		lookup += passing * READS_PER_DETOAST * random_page_cost;
	return lookup <
		   (double) page_size * (searched / passing - 1) * READS_PER_REJECTED * random_page_cost;
}

/*
 * Set a custom scan's rows and costs.  It always costs less than the index scan of the same rows,
 * so that the planner prefers it.  "conditions" are the RestrictInfos that it tests in filter
 * columns.
 */
void
cost_custom_scan(PlannerInfo *root, IndexOptInfo *index, List *conditions, Path *path)
{
	RelOptInfo *rel = index->rel;
	double all = Max(index->tuples, 1);
	double rows = cost_selected_rows(root, index, conditions);
	double share = rows / all;
	int ef = setting_effective_ef_search();
	Cost first_round =
		(ef > 0 ? ef : setting_usual_ef_search(all)) * COMPARISONS_PER_EF * cpu_operator_cost;
	Cost sweep = cost_sweep(index, share) + (conditions != NIL ? cost_selection(index) : 0);
	Cost per_row =
		COMPARISONS_PER_ROW * cpu_operator_cost + cpu_tuple_cost + rel->baserestrictcost.per_tuple;

	path->rows = path->param_info != NULL ? path->param_info->ppi_rows : rel->rows;
	path->startup_cost = Min(first_round / share, sweep / 2);
	path->startup_cost += rel->baserestrictcost.startup;
	path->total_cost = path->startup_cost + rows * per_row +
					   path->rows * rel->reltarget->cost.per_tuple +
					   index_pages_fetched(rows, rel->pages, 0, root) * random_page_cost;
}
