/*
 * plan.c
 *	  Giving the planner paths that it cannot find for itself: the custom scan, and index scans for
 *	  "distance < radius".
 *
 * An approximate stream of rows cannot be both sorted and complete, as a nearer row may turn up
 * late.  The custom scan is complete.  It claims to be sorted only in a query with a LIMIT, and
 * there we make the claim true afterwards, by sorting the first k rows that come out of the joins
 * and filters.  Directly under the LIMIT the scan does that sort itself, which saves computing the
 * distances.
 *
 * The planner does not match "distance < radius" to an index, since its top operator is an ordinary
 * float8 one.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/appendinfo.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/planner.h"
#include "optimizer/restrictinfo.h"
#include "optimizer/tlist.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/inequality.h"
#include "vector/am/cost.h"
#include "vector/am/custom_scan.h"
#include "vector/am/plan.h"
#include "vector/type/ball.h"

/*
 * Under a selective filter, a search's first round looks for several rows for each that the LIMIT
 * needs, but for no more than this many.
 */
#define MAX_ROWS_PER_RESULT 1000

/*
 * A round with just the number of rows that the filter is expected to need would fall short half
 * the time, so that number is multiplied by this.
 */
#define WIDTH_MARGIN 1.4

static set_rel_pathlist_hook_type next_set_rel_pathlist;
static create_upper_paths_hook_type next_create_upper_paths;

/* Is this a pushidx index, and not a hypothetical one? */
static bool
is_ours(const IndexOptInfo *index)
{
	return (void (*)(void)) index->amcostestimate == (void (*)(void)) cost_index_scan &&
		   !index->hypothetical;
}

static bool
can_evaluate_twice(Node *expr)
{
	return !contain_volatile_functions(expr) && !contain_subplans(expr);
}

/*
 * Is this the subquery with LIMIT 1 that the planner makes for min()?  The user asked for an exact
 * answer, and we would not get to sort that subquery's rows.
 */
static bool
stands_for_min(const PlannerInfo *root)
{
	const TargetEntry *first = linitial(root->processed_tlist);

	return root->parent_root != NULL && root->parent_root->parse->hasAggs &&
		   first->resname != NULL && strcmp(first->resname, "agg_target") == 0;
}

/*
 * Does the query want just its first few rows in ascending order of a float8 expression, with no
 * grouping, locking or the like between the scan and the LIMIT?
 */
static bool
wants_first_rows(PlannerInfo *root)
{
	Query *query = root->parse;
	Const *count = (Const *) query->limitCount;
	SortGroupClause *key;

	if (query->commandType != CMD_SELECT || count == NULL ||
		(IsA(count, Const) && count->constisnull) || query->limitOption == LIMIT_OPTION_WITH_TIES ||
		query->sortClause == NIL || root->rowMarks != NIL || query->hasAggs ||
		query->groupClause != NIL || query->groupingSets != NIL || root->hasHavingQual ||
		query->hasWindowFuncs || query->hasTargetSRFs || query->distinctClause != NIL ||
		query->setOperations != NULL ||
		list_length(root->sort_pathkeys) != list_length(query->sortClause))
		return false;

	/* If the distance were equal to something else, a merge join might rely on its order. */
	key = linitial(query->sortClause);
	return key->sortop == Float8LessOperator && !stands_for_min(root) && !key->nulls_first &&
		   linitial_node(PathKey, root->sort_pathkeys)->pk_eclass->ec_sources == NIL &&
		   can_evaluate_twice(query->limitCount) && can_evaluate_twice(query->limitOffset);
}

static Node *
int8_constant(int64 value)
{
	return (Node *) makeConst(INT8OID, -1, InvalidOid, sizeof(int64), Int64GetDatum(value), false,
							  FLOAT8PASSBYVAL);
}

static Node *
call_int8(Oid function, Node *a, Node *b)
{
	return (Node *) makeFuncExpr(function, INT8OID, list_make2(a, b), InvalidOid, InvalidOid,
								 COERCE_EXPLICIT_CALL);
}

/* Return an expression for LIMIT plus OFFSET, whose value is NULL if there is no limit. */
static Node *
rows_needed(PlannerInfo *root)
{
	Query *query = root->parse;
	Node *half = int8_constant(PG_INT64_MAX / 2);
	CoalesceExpr *offset = makeNode(CoalesceExpr);

	if (query->limitOffset == NULL)
		return copyObject(query->limitCount);
	offset->coalescetype = INT8OID;
	offset->args = list_make2(query->limitOffset, int8_constant(0));
	return eval_const_expressions(root, call_int8(F_INT8PL,
												  call_int8(F_INT8SMALLER, query->limitCount, half),
												  call_int8(F_INT8SMALLER, (Node *) offset, half)));
}

/*
 * If the expression is the index's distance between its column and something else, return that
 * other operand and set *column.  Otherwise return NULL.
 */
static Node *
match_distance(IndexOptInfo *index, Node *expr, Node **column)
{
	OpExpr *op = (OpExpr *) expr;

	if (!IsA(expr, OpExpr) || list_length(op->args) != 2 ||
		!OidIsValid(get_op_opfamily_sortfamily(op->opno, index->opfamily[0])))
		return NULL;
	for (int side = 0; side < 2; side++)
		if (match_index_to_operand(*column = list_nth(op->args, side), 0, index))
			return list_nth(op->args, 1 - side);
	return NULL;
}

/* Return the index condition that a restriction "distance < radius" implies, or NULL. */
static Expr *
match_radius(PlannerInfo *root, IndexOptInfo *index, RestrictInfo *restriction)
{
	Inequality inequality;
	Node *column;
	Node *centre;
	Node *radius;

	if (!inequality_read((Node *) restriction->clause, &inequality) ||
		!restriction_is_securely_promotable(restriction, index->rel) ||
		(centre = match_distance(index, inequality.lesser, &column)) == NULL)
		return NULL;
	radius = inequality.greater;
	if (exprType(radius) == FLOAT4OID)
		radius = (Node *) makeFuncExpr(F_FLOAT8_FLOAT4, FLOAT8OID, list_make1(radius), InvalidOid,
									   InvalidOid, COERCE_IMPLICIT_CAST);
	return ball_condition(root, index, column, centre, radius);
}

/*
 * Add index and bitmap paths for the restrictions that bound the distance.  Returns false if there
 * are none.
 */
static bool
add_radius_paths(PlannerInfo *root, IndexOptInfo *index)
{
	RelOptInfo *rel = index->rel;
	List *clauses = NIL;
	Path *path;

	foreach_ptr(RestrictInfo, restriction, index->indrestrictinfo)
	{
		Expr *condition = match_radius(root, index, restriction);
		IndexClause *clause;

		if (condition == NULL)
			continue;
		clause = makeNode(IndexClause);
		clause->rinfo = restriction;
		clause->indexquals = list_make1(make_simple_restrictinfo(root, condition));
		clause->lossy = true;
		clauses = lappend(clauses, clause);
	}
	if (clauses == NIL)
		return false;

	/* add_path() never frees an index path, as a bitmap path may be using it. */
	path = (Path *) create_index_path(root, index, clauses, NIL, NIL, NIL, ForwardScanDirection,
									  false, NULL, 1, false);
	add_path(rel, (Path *) create_bitmap_heap_path(root, rel, path, NULL, 1, 0));
	add_path(rel, path);
	return true;
}

/*
 * Translate an expression of the top parent into the columns of a partition or a branch of UNION
 * ALL.
 */
static Node *
translate_for(PlannerInfo *root, Index relid, Node *expr)
{
	AppendRelInfo *child = root->append_rel_array != NULL ? root->append_rel_array[relid] : NULL;

	if (child == NULL)
		return expr;
	return adjust_appendrel_attrs(root, translate_for(root, child->parent_relid, expr), 1, &child);
}

/* The first sort key, in terms of the index's table. */
static Node *
first_sort_key(PlannerInfo *root, IndexOptInfo *index)
{
	Node *key = get_sortgroupclause_expr(linitial(root->parse->sortClause), root->processed_tlist);

	return translate_for(root, index->rel->relid, key);
}

/* The query vector, if the first sort key is the index's distance from one. */
static Node *
match_sort_key(PlannerInfo *root, IndexOptInfo *index)
{
	Node *column;
	Node *query = match_distance(index, first_sort_key(root, index), &column);

	return query != NULL && !contain_var_clause(query) && can_evaluate_twice(query) ? query : NULL;
}

/* PlanCustomPath.  The path's custom_private holds the plan's custom_private and custom_exprs. */
static Plan *
plan_custom_scan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *tlist, List *clauses,
				 List *children)
{
	CustomScan *scan = makeNode(CustomScan);

	scan->scan.plan.targetlist = tlist;
	scan->scan.plan.qual = extract_actual_clauses(clauses, false);
	scan->scan.scanrelid = rel->relid;
	scan->flags = path->flags;
	scan->custom_private = linitial(path->custom_private);
	scan->custom_exprs = lsecond(path->custom_private);
	scan->methods = &custom_scan_methods;
	return &scan->scan.plan;
}

static const CustomPathMethods custom_path_methods = {"PushidxNearest", plan_custom_scan};

/*
 * Is the first sort key in a join clause, so that a merge join might rely on its order?  An outer
 * join's clause is not among its equivalence class's sources, so wants_first_rows() misses it.
 */
static bool
is_joined_on_key(PlannerInfo *root)
{
	EquivalenceClass *class = linitial_node(PathKey, root->sort_pathkeys)->pk_eclass;

	for (int i = 1; i < root->simple_rel_array_size; i++)
	{
		const RelOptInfo *rel = root->simple_rel_array[i];

		foreach_ptr(RestrictInfo, clause, rel != NULL ? rel->joininfo : NIL)
		{
			if (clause->left_ec == class || clause->right_ec == class)
				return true;
		}
	}
	return false;
}

/* Add a path for the custom scan, if the query sorts by this index's distance. */
static void
add_custom_path(PlannerInfo *root, IndexOptInfo *index)
{
	RelOptInfo *rel = index->rel;
	Node *query = match_sort_key(root, index);
	double rows_per_result =
		Min(clamp_row_est(WIDTH_MARGIN * index->tuples / Max(rel->rows, 1)), MAX_ROWS_PER_RESULT);
	CustomPath *path;

	if (query == NULL || is_joined_on_key(root))
		return;
	path = makeNode(CustomPath);
	path->path.pathtype = T_CustomScan;
	path->path.parent = rel;
	path->path.pathtarget = rel->reltarget;
	path->path.pathkeys = list_make1(linitial(root->sort_pathkeys));
	path->flags = CUSTOMPATH_SUPPORT_PROJECTION;
	path->custom_private =
		list_make2(list_make3_oid(index->indexoid, false, (Oid) rows_per_result),
				   list_make3(query, rows_needed(root), first_sort_key(root, index)));
	path->methods = &custom_path_methods;
	cost_custom_scan(root, index, &path->path);
	add_path(rel, &path->path);
}

/*
 * Is there an index path with a condition, as similar() gives?  Then there may be far fewer rows
 * than the LIMIT asks for.
 */
static bool
has_similar_condition(const IndexOptInfo *index)
{
	foreach_ptr(IndexPath, path, index->rel->pathlist)
	{
		if (IsA(path, IndexPath) && path->indexinfo == index && path->indexclauses != NIL &&
			path->path.param_info == NULL)
			return true;
	}
	return false;
}

/* set_rel_pathlist_hook: add our paths for each pushidx index of a table. */
static void
set_rel_pathlist(PlannerInfo *root, RelOptInfo *rel, Index relid, RangeTblEntry *entry)
{
	if (next_set_rel_pathlist != NULL)
		next_set_rel_pathlist(root, rel, relid, entry);
	if (entry->rtekind != RTE_RELATION || entry->inh || entry->tablesample != NULL ||
		rel->lateral_relids != NULL || IS_DUMMY_REL(rel))
		return;

	foreach_ptr(IndexOptInfo, index, rel->indexlist)
	{
		if (is_ours(index) && (index->indpred == NIL || index->predOK) &&
			!add_radius_paths(root, index) && !has_similar_condition(index) && enable_indexscan &&
			wants_first_rows(root))
			add_custom_path(root, index);
	}
}

/* Can add_custom_path() have added a path anywhere in this query? */
static bool
has_custom_path(PlannerInfo *root)
{
	for (int i = 1; i < root->simple_rel_array_size; i++)
		if (root->simple_rel_array[i] != NULL)
			foreach_ptr(IndexOptInfo, index, root->simple_rel_array[i]->indexlist)
				if (is_ours(index) && match_sort_key(root, index) != NULL)
					return true;
	return false;
}

static Path *
under_projections(Path *path)
{
	while (IsA(path, ProjectionPath))
		path = ((ProjectionPath *) path)->subpath;
	return path;
}

/*
 * Return a copy of the custom scan's path that does the sort and the projection of "top" itself.
 * The distance is not computed if it is only a sort key.
 */
static Path *
make_final(PlannerInfo *root, const CustomPath *scan, const Path *top)
{
	CustomPath *final = memcpy(palloc(sizeof(CustomPath)), scan, sizeof(CustomPath));
	TargetEntry *key =
		get_sortgroupclause_tle(linitial(root->parse->sortClause), root->processed_tlist);
	List *values = list_copy(linitial(scan->custom_private));
	ListCell *cell;

	list_nth_cell(values, CUSTOM_SCAN_IS_FINAL)->oid_value = true;
	final->custom_private = list_make2(values, lsecond(scan->custom_private));
	final->path.pathtarget = copy_pathtarget(top->pathtarget);
	foreach(cell, final->path.pathtarget->exprs)
		if (key->resjunk &&
			get_pathtarget_sortgroupref(top->pathtarget, foreach_current_index(cell)) ==
				key->ressortgroupref)
			lfirst(cell) = makeNullConst(FLOAT8OID, -1, InvalidOid);
	return &final->path;
}

/*
 * Make a LIMIT get its rows in order, wherever the custom scan may lie below it.  If the scan
 * cannot sort the rows itself, the plan becomes Limit, Sort, Limit, from the top down, so that only
 * the first rows are sorted.
 */
static void
sort_first_rows(PlannerInfo *root, LimitPath *limit)
{
	Path *input = limit->subpath;
	CustomPath *scan = (CustomPath *) under_projections(input);
	RelOptInfo *rel = limit->path.parent;

	if (IsA(scan, SortPath) || IsA(scan, IndexPath))
		return;
	if (IsA(scan, CustomPath) && scan->methods == &custom_path_methods &&
		list_length(root->sort_pathkeys) == 1)
	{
		limit->subpath = make_final(root, scan, input);
		return;
	}
	input = (Path *) create_limit_path(
		root, rel, input, NULL, rows_needed(root), LIMIT_OPTION_COUNT, 0,
		root->limit_tuples > 0 ? (int64) Min(root->limit_tuples, PG_INT32_MAX) : -1);
	limit->subpath = (Path *) create_sort_path(root, rel, input, root->sort_pathkeys, -1);
}

/* create_upper_paths_hook: make true the order that the custom scan claims. */
static void
create_upper_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input,
				   RelOptInfo *output, void *extra)
{
	if (stage == UPPERREL_FINAL && wants_first_rows(root) && has_custom_path(root))
		foreach_ptr(Path, path, output->pathlist)
			if (IsA(path, LimitPath))
				sort_first_rows(root, (LimitPath *) path);
	if (next_create_upper_paths != NULL)
		next_create_upper_paths(root, stage, input, output, extra);
}

/* Register the custom scan and install the hooks, when the library is loaded. */
void
plan_init(void)
{
	RegisterCustomScanMethods(&custom_scan_methods);
	next_set_rel_pathlist = set_rel_pathlist_hook;
	set_rel_pathlist_hook = set_rel_pathlist;
	next_create_upper_paths = create_upper_paths_hook;
	create_upper_paths_hook = create_upper_paths;
}
