/*
 * custom_path.c
 *	  The planner's path for the custom scan.
 *
 * The path's custom_private holds the plan's custom_private and custom_exprs.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "optimizer/appendinfo.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/restrictinfo.h"

#include "base/compat.h"
#include "vector/am/conditions.h"
#include "vector/am/cost.h"
#include "vector/plan/custom_path.h"
#include "vector/plan/radius.h"
#include "vector/search/search.h"

/*
 * The rows that the first round looks for: with a filter, which is hoped to pass half of them; and
 * under an Incremental Sort, which reads 32 rows and one more.  Like FIRST_ROUND_PLAIN, these do
 * not depend on the LIMIT, so that every page sees the rows in the same order.
 */
#define FIRST_ROUND_FILTERED 24
#define FIRST_ROUND_BATCHED 36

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

/* Return the query vector, if the rows are ordered by the index's distance from one, or NULL. */
Node *
custom_path_query(PlannerInfo *root, IndexOptInfo *index, const Shape *shape)
{
	Node *column;
	Node *query = radius_match_distance(
		index, translate_for(root, index->rel->relid, shape->distance), &column);

	return query != NULL && shape_can_repeat(query) ? query : NULL;
}

/* PlanCustomPath. */
static Plan *
make_plan(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *tlist, List *clauses,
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

static const CustomPathMethods path_methods = {NEAREST_SCAN_NAME, make_plan};

bool
custom_path_is(const Path *path)
{
	return IsA(path, CustomPath) && ((const CustomPath *) path)->methods == &path_methods;
}

/* Return the index that a custom path searches. */
IndexOptInfo *
custom_path_index(const Path *path)
{
	Oid oid =
		list_nth_oid(linitial(((const CustomPath *) path)->custom_private), CUSTOM_SCAN_INDEX);

	foreach_ptr(IndexOptInfo, index, path->parent->indexlist)
		if (index->indexoid == oid)
			return index;
	elog(ERROR, "the index of a search has vanished");
}

/* Can a row whose vector is NULL pass these restrictions? */
static bool
admits_nulls(IndexOptInfo *index, List *restrictions)
{
	NullTest *test = makeNode(NullTest);

	test->arg = linitial_node(TargetEntry, index->indextlist)->expr;
	test->nulltesttype = IS_NOT_NULL;
	return !predicate_implied_by(list_make1(test), restrictions, false);
}

/*
 * Return the start of the plan's custom_private.  The search tests "ntested" of the restrictions.
 */
static List *
describe_scan(PlannerInfo *root, IndexOptInfo *index, const Shape *shape, List *restrictions,
			  int ntested)
{
	Oid values[CUSTOM_SCAN_NUM_VALUES] = {
		[CUSTOM_SCAN_INDEX] = index->indexoid,
		[CUSTOM_SCAN_FIRST_ROUND] = FIRST_ROUND_PLAIN,
		[CUSTOM_SCAN_IS_VOLATILE] =
			shape_is_volatile(root, (Node *) extract_actual_clauses(restrictions, false)),
		[NEAREST_SCAN_DESCENDING] = shape->descending,
		[NEAREST_SCAN_NULLS_FIRST] = shape->key->nulls_first && admits_nulls(index, restrictions),
	};
	List *list = NIL;

	if (list_length(shape->pathkeys) > 1)
		values[CUSTOM_SCAN_FIRST_ROUND] = FIRST_ROUND_BATCHED;
	else if (list_length(restrictions) > ntested || root->parse->distinctClause != NIL)
		values[CUSTOM_SCAN_FIRST_ROUND] = FIRST_ROUND_FILTERED;
	for (int i = 0; i < CUSTOM_SCAN_NUM_VALUES; i++)
		list = lappend_oid(list, values[i]);
	return list;
}

/*
 * Return a path for an index that has a custom_path_query(), which may refer to the relations
 * "outer".  Returns NULL if the query calls similar(), as that must be exact.
 */
Path *
custom_path_make(PlannerInfo *root, IndexOptInfo *index, const Shape *shape, Relids outer)
{
	RelOptInfo *rel = index->rel;
	ParamPathInfo *params = get_baserel_parampathinfo(root, rel, outer);
	List *restrictions =
		list_concat_copy(rel->baserestrictinfo, params != NULL ? params->ppi_clauses : NIL);
	List *balls = radius_list_balls(root, index, restrictions);
	Conditions conditions = conditions_match(root, index, restrictions);
	int ntested = list_length(balls) + list_length(conditions.restrictions);
	Node *key = get_sortgroupclause_expr(shape->key, root->processed_tlist);
	List *exprs =
		list_make4(translate_for(root, rel->relid, key), custom_path_query(root, index, shape),
				   copyObject(root->parse->limitCount), shape_offset(root));
	CustomPath *path = makeNode(CustomPath);

	if (radius_has_similar(root, index, restrictions))
		return NULL;
	path->path.pathtype = T_CustomScan;
	path->path.parent = rel;
	path->path.pathtarget = rel->reltarget;
	path->path.param_info = params;
	path->path.pathkeys = params == NULL ? list_make1(linitial(shape->pathkeys)) : NIL;
	path->flags = CUSTOMPATH_SUPPORT_PROJECTION;
	path->custom_private = list_make2(
		list_concat(describe_scan(root, index, shape, restrictions, ntested), conditions.described),
		list_concat(list_concat(exprs, conditions.values), balls));
	path->methods = &path_methods;
	cost_custom_scan(root, index, conditions.restrictions, &path->path);
	return &path->path;
}

/* Return a copy of the path whose scan ends with the rows that OFFSET and LIMIT need. */
Path *
custom_path_for_page(PlannerInfo *root, const Path *path, ScanExtent extent)
{
	CustomPath *page = memcpy(palloc(sizeof(CustomPath)), path, sizeof(CustomPath));
	List *values = list_copy(linitial(page->custom_private));

	list_nth_cell(values, CUSTOM_SCAN_EXTENT)->oid_value = extent;
	page->custom_private = list_make2(values, lsecond(page->custom_private));
	adjust_limit_rows_costs(&page->path.rows, &page->path.startup_cost, &page->path.total_cost, 0,
							shape_page_size(root));
	return &page->path;
}
