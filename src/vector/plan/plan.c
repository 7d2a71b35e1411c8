/*
 * plan.c
 *	  The planner hooks, which add the paths that the planner cannot find for itself.
 *
 * radius.c makes exact scans for bounds on distance.  For a query that wants only its nearest rows
 * (shape.c), custom_path.c makes an approximate scan, and first_rows.c what must lie above that.
 * Among joins, merge.c and fallback.c do so.
 */
#include "postgres.h"

#include "access/table.h"
#include "nodes/makefuncs.h"
#include "optimizer/cost.h"
#include "optimizer/geqo.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/plancat.h"
#include "optimizer/planner.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"
#include "utils/partcache.h"

#include "base/compat.h"
#include "vector/am/conditions.h"
#include "vector/am/cost.h"
#include "vector/am/custom_scan.h"
#include "vector/plan/custom_path.h"
#include "vector/plan/distinct.h"
#include "vector/plan/fallback.h"
#include "vector/plan/first_rows.h"
#include "vector/plan/merge.h"
#include "vector/plan/plan.h"
#include "vector/plan/radius.h"
#include "vector/plan/skip.h"

static get_relation_info_hook_type next_get_relation_info;
static set_rel_pathlist_hook_type next_set_rel_pathlist;
static set_join_pathlist_hook_type next_set_join_pathlist;
static join_search_hook_type next_join_search;
static create_upper_paths_hook_type next_create_upper_paths;

/* Is this a pushidx index, and not a hypothetical one? */
static bool
is_ours(const IndexOptInfo *index)
{
	return (void (*)(void)) index->amcostestimate == (void (*)(void)) cost_index_scan &&
		   !index->hypothetical;
}

/* Return clauses that are true of all a table's rows, and may bear on an index's predicate. */
static List *
list_facts(Oid relation, const IndexOptInfo *index)
{
	Relation table = table_open(relation, NoLock);
	List *facts = (List *) expression_planner((Expr *) RelationGetPartitionQual(table));

	table_close(table, NoLock);
	ChangeVarNodes((Node *) facts, 1, (int) index->rel->relid, 0);
	foreach_node(Var, column, pull_var_clause((Node *) index->indpred, 0))
	{
		NullTest *test = makeNode(NullTest);

		test->arg = (Expr *) column;
		test->nulltesttype = IS_NOT_NULL;
		if (column->varattno > 0 && compat_column_is_not_null(relation, column->varattno))
			facts = lappend(facts, test);
	}
	return facts;
}

/*
 * get_relation_info_hook: forget those parts of a pushidx index's predicate that NOT NULL
 * constraints or a partition's bounds make true.  The planner proves a predicate only from the
 * query's own conditions, and from PostgreSQL 17 on it first drops those that NOT NULL implies.
 */
static void
shorten_predicates(PlannerInfo *root, Oid relation, bool inherited, RelOptInfo *rel)
{
	if (next_get_relation_info != NULL)
		next_get_relation_info(root, relation, inherited, rel);
	foreach_ptr(IndexOptInfo, index, rel->indexlist)
	{
		List *facts = is_ours(index) && index->indpred != NIL ? list_facts(relation, index) : NIL;
		List *unproven = NIL;

		if (facts == NIL)
			continue;
		foreach_ptr(Node, clause, index->indpred)
			if (!predicate_implied_by(list_make1(clause), facts, false))
				unproven = lappend(unproven, clause);
		index->indpred = unproven;
	}
}

/* Is this one of our indexes, and may it stand in for a scan of its table? */
static bool
is_usable(PlannerInfo *root, const IndexOptInfo *index)
{
	const RangeTblEntry *entry = planner_rt_fetch(index->rel->relid, root);

	return is_ours(index) && (index->indpred == NIL || index->predOK) && !entry->inh &&
		   entry->tablesample == NULL && index->rel->lateral_relids == NULL &&
		   !IS_DUMMY_REL(index->rel);
}

/*
 * Is the first sort key in a join clause, so that a merge join might rely on its order?  An outer
 * join's clause is not among its equivalence class's sources, so shape_read() misses it.
 */
static bool
is_joined_on_key(PlannerInfo *root, const Shape *shape)
{
	EquivalenceClass *class = linitial_node(PathKey, shape->pathkeys)->pk_eclass;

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

/* Does the query want its rows that are nearest, by this index, to one vector?  Sets *shape. */
static bool
wants_nearest(PlannerInfo *root, IndexOptInfo *index, Shape *shape)
{
	Node *query;

	return enable_indexscan && shape_read(root, shape) &&
		   (query = custom_path_query(root, index, shape)) != NULL && !contain_var_clause(query) &&
		   shape_find_limit(root, shape);
}

/* Withdraw the index's ordered scans, and return true, if another index is the better way. */
static bool
yields_to_lookup(PlannerInfo *root, IndexOptInfo *index)
{
	RelOptInfo *rel = index->rel;
	List *tested = conditions_match(root, index, rel->baserestrictinfo).restrictions;
	Path *other = NULL;
	List *kept = NIL;

	/* The paths are in the order of their total costs. */
	foreach_ptr(Path, path, rel->pathlist)
	{
		if (IsA(path, IndexPath) && ((IndexPath *) path)->indexinfo == index &&
			path->pathkeys != NIL)
			continue;
		kept = lappend(kept, path);
		if (other == NULL && path->param_info == NULL)
			other = path;
	}
	if (other == NULL || !cost_prefers_lookup(root, index, cost_selected_rows(root, index, tested),
											  other, shape_page_size(root)))
		return false;
	rel->pathlist = kept;
	return true;
}

/* Add the paths of one index. */
static void
add_index_paths(PlannerInfo *root, IndexOptInfo *index)
{
	Shape shape;
	bool nearest = wants_nearest(root, index, &shape) && !is_joined_on_key(root, &shape) &&
				   !yields_to_lookup(root, index);
	Cost within_radius;
	Path *path;

	if (nearest)
		cost_revise_rows(root, index->rel);
	within_radius = radius_add_paths(root, index);
	if (!nearest || (path = custom_path_make(root, index, &shape, NULL)) == NULL)
		return;

	/* At worst the custom scan turns into the exact one. */
	path->total_cost = Min(path->total_cost, within_radius);
	add_path(index->rel, path);
}

/* set_rel_pathlist_hook: add our paths for each pushidx index of a table. */
static void
set_rel_pathlist(PlannerInfo *root, RelOptInfo *rel, Index relid, RangeTblEntry *entry)
{
	if (next_set_rel_pathlist != NULL)
		next_set_rel_pathlist(root, rel, relid, entry);
	foreach_ptr(IndexOptInfo, index, rel->indexlist)
		if (is_usable(root, index))
			add_index_paths(root, index);
}

/*
 * Return the cheapest search of a table that takes its vector or a condition from "outer", or NULL.
 */
static Path *
make_inner_search(PlannerInfo *root, const Shape *shape, RelOptInfo *rel, Relids outer)
{
	Path *best = NULL;

	foreach_ptr(IndexOptInfo, index, rel->indexlist)
	{
		Node *query = is_usable(root, index) ? custom_path_query(root, index, shape) : NULL;
		Path *search;

		if (query == NULL || !bms_is_subset(pull_varnos(root, query), outer) ||
			(!contain_var_clause(query) &&
			 conditions_match(root, index, get_baserel_parampathinfo(root, rel, outer)->ppi_clauses)
					 .values == NIL) ||
			!shape_find_limit(root, shape) ||
			(search = custom_path_make(root, index, shape, outer)) == NULL)
			continue;
		search = custom_path_for_page(root, search, EXTENT_FIRST_ROWS);
		if (best == NULL || search->total_cost < best->total_cost)
			best = search;
	}
	return best;
}

/* Append such a search of a table, or of each of its partitions.  Returns false if one has none. */
static bool
list_inner_searches(PlannerInfo *root, const Shape *shape, RelOptInfo *rel, Relids outer,
					List **searches)
{
	if (IS_DUMMY_REL(rel))
		return true;
	if (!IS_PARTITIONED_REL(rel))
	{
		*searches = lappend(*searches, make_inner_search(root, shape, rel, outer));
		return llast(*searches) != NULL;
	}
	for (int i = 0; i < rel->nparts; i++)
		if (rel->part_rels[i] != NULL &&
			!list_inner_searches(root, shape, rel->part_rels[i], outer, searches))
			return false;
	return true;
}

/*
 * For the last join of a query, add a nested loop that searches the index once for each outer row,
 * if that row gives the query vector or a filter column's value.  The query's first k rows are
 * among the first k of those searches, provided that nothing removes rows afterwards.
 */
static void
add_search_loop(PlannerInfo *root, RelOptInfo *join, Path *outer, RelOptInfo *inner,
				JoinPathExtraData *extra)
{
	Relids relids = outer->parent->relids;
	JoinCostWorkspace workspace;
	List *searches = NIL;
	NestPath *loop;
	Shape shape;
	Path *search;

	if (!shape_read(root, &shape) || list_length(shape.pathkeys) > 1 ||
		root->parse->distinctClause != NIL || root->rowMarks != NIL ||
		!list_inner_searches(root, &shape, inner, relids, &searches) || searches == NIL)
		return;
	search = IS_PARTITIONED_REL(inner) ? (Path *) create_append_path(root, inner, searches, NIL,
																	 NIL, relids, 0, false, -1)
									   : linitial(searches);
	initial_cost_nestloop(root, &workspace, JOIN_INNER, outer, search, extra);
	loop = create_nestloop_path(root, join, JOIN_INNER, &workspace, extra, outer, search,
								extra->restrictlist, NIL, NULL);
	loop->jpath.path.rows = Min(loop->jpath.path.rows, outer->rows * search->rows);
	if (loop->jpath.joinrestrictinfo == NIL)
		add_path(join, merge_path(root, &shape, loop));
}

/*
 * set_join_pathlist_hook: search by a value from elsewhere in FROM, if all joins are inner.  One
 * semijoin is allowed too, where the planner makes it an inner join with the distinct outer rows.
 */
static void
set_join_pathlist(PlannerInfo *root, RelOptInfo *join, RelOptInfo *outer, RelOptInfo *inner,
				  JoinType type, JoinPathExtraData *extra)
{
	bool distinct = type == JOIN_UNIQUE_OUTER;
	Path *path = outer->cheapest_total_path;

	if (next_set_join_pathlist != NULL)
		next_set_join_pathlist(root, join, outer, inner, type, extra);

	/* GEQO frees each trial's memory, but we leave pointers in the query and the inner table. */
	if (root->join_search_private != NULL)
		return;
	if (!enable_indexscan || list_length(root->join_info_list) != (distinct ? 1 : 0) ||
		root->placeholder_list != NIL || !bms_equal(join->relids, root->all_baserels) ||
		path->param_info != NULL || inner->reloptkind != RELOPT_BASEREL)
		return;
	if (distinct && (path = (Path *) create_unique_path(root, outer, path, extra->sjinfo)) == NULL)
		return;
	add_search_loop(root, join, path, inner, extra);
}

/* Can the query have a path that owes its order to the custom scan?  Sets *shape. */
static bool
has_custom_path(PlannerInfo *root, Shape *shape)
{
	/* If there is such a path, the query has been given its LIMIT by now. */
	if (!enable_indexscan || root->parse->limitCount == NULL)
		return false;
	for (int i = 1; i < root->simple_rel_array_size; i++)
		if (root->simple_rel_array[i] != NULL)
			foreach_ptr(IndexOptInfo, index, root->simple_rel_array[i]->indexlist)
				if (is_usable(root, index) && shape_read(root, shape) &&
					custom_path_query(root, index, shape) != NULL)
					return shape_find_limit(root, shape);
	return false;
}

/* join_search_hook: give the searches under the query's last join a plan to fall back on. */
static RelOptInfo *
join_search(PlannerInfo *root, int levels, List *rels)
{
	RelOptInfo *join;
	Shape shape;

	if (next_join_search != NULL)
		join = next_join_search(root, levels, rels);
	else if (enable_geqo && levels >= geqo_threshold)
		join = geqo(root, levels, rels);
	else
		join = standard_join_search(root, levels, rels);
	if (bms_is_subset(root->all_baserels, join->relids) && has_custom_path(root, &shape))
		fallback_add_to_paths(root, join);
	return join;
}

/* create_upper_paths_hook: make true the order that the custom scan claims. */
static void
create_upper_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input,
				   RelOptInfo *output, void *extra)
{
	Shape shape;

	if (has_custom_path(root, &shape))
		first_rows_plan(root, &shape, stage, input, output);
	if (next_create_upper_paths != NULL)
		next_create_upper_paths(root, stage, input, output, extra);
}

/*
 * Register the plan nodes and install the hooks, when the library is loaded.  The planner opens an
 * index, which loads the library, before it calls any of them; so none of this needs preloading.
 */
void
plan_init(void)
{
	RegisterCustomScanMethods(&custom_scan_methods);
	distinct_init();
	fallback_init();
	merge_init();
	skip_init();
	next_get_relation_info = get_relation_info_hook;
	get_relation_info_hook = shorten_predicates;
	next_set_rel_pathlist = set_rel_pathlist_hook;
	set_rel_pathlist_hook = set_rel_pathlist;
	next_set_join_pathlist = set_join_pathlist_hook;
	set_join_pathlist_hook = set_join_pathlist;
	next_join_search = join_search_hook;
	join_search_hook = join_search;
	next_create_upper_paths = create_upper_paths_hook;
	create_upper_paths_hook = create_upper_paths;
}
