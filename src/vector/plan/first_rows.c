/*
 * first_rows.c
 *	  Planning what lies above the custom scan, so that the query's rows come out in order.
 *
 * An approximate stream of rows cannot be both sorted and complete, as a nearer row may turn up
 * late.  The custom scan is complete, and only claims to be sorted.  Here we mend each step that
 * would rely on that claim:
 *
 *	LIMIT		Sort, Limit, from the top down.  OFFSET skips rows in the order in which they were
 *				found, which is the same for every page, and then the page is sorted.
 *	FOR UPDATE	LockRows, Sort, Limit, LockRows.  The search goes on until enough rows are locked.
 *	ranking		WindowAgg, Sort, Limit.  Rows that OFFSET skips are numbered unsorted (skip.c).
 *	DISTINCT	a node that remembers the rows it has returned, in the place of Unique.
 *
 * Where the scan would lie directly under "Sort, Limit", it does their work itself, which saves
 * computing the distances.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/paramassign.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/tlist.h"

#include "base/compat.h"
#include "vector/plan/custom_path.h"
#include "vector/plan/distinct.h"
#include "vector/plan/first_rows.h"
#include "vector/plan/skip.h"

static Path *
under_projections(Path *path)
{
	while (IsA(path, ProjectionPath))
		path = ((ProjectionPath *) path)->subpath;
	return path;
}

/* Is it certain that the path owes its order, if it has one, to no custom scan? */
static bool
keeps_its_order(const Shape *shape, Path *path)
{
	path = under_projections(path);
	if (path->pathkeys == NIL || linitial(path->pathkeys) != linitial(shape->pathkeys) ||
		IsA(path, SortPath) || IsA(path, IndexPath) || IsA(path, GatherMergePath))
		return true;
	if (IsA(path, IncrementalSortPath))
		return keeps_its_order(shape, ((SortPath *) path)->subpath);
	return IsA(path, UpperUniquePath) &&
		   keeps_its_order(shape, ((UpperUniquePath *) path)->subpath);
}

static Path *
add_limit(PlannerInfo *root, RelOptInfo *rel, Path *path, Node *offset, Node *count)
{
	return (Path *) create_limit_path(root, rel, path, offset, count, LIMIT_OPTION_COUNT, 0,
									  shape_page_size(root));
}

/* Return a slice of the path's rows, sorted. */
static Path *
sort_page(PlannerInfo *root, const Shape *shape, RelOptInfo *rel, Path *path, Node *offset,
		  Node *count)
{
	return (Path *) create_sort_path(root, rel, add_limit(root, rel, path, offset, count),
									 shape->pathkeys, -1);
}

/* Add LockRows if the query locks.  The planner edits each such node's row marks in place. */
static Path *
add_locking(PlannerInfo *root, RelOptInfo *rel, Path *path)
{
	if (root->parse->rowMarks == NIL)
		return path;
	return (Path *) create_lockrows_path(root, rel, path, copyObject(root->rowMarks),
										 assign_special_exec_param(root));
}

/*
 * Keep an Incremental Sort from learning the LIMIT, by way of a LIMIT ALL.  It would choose its
 * batches by that, and the order of nearly sorted rows would differ from page to page.
 */
static Path *
hide_limit(PlannerInfo *root, RelOptInfo *rel, Path *path)
{
	if (!IsA(under_projections(path), IncrementalSortPath))
		return path;
	return (Path *) create_limit_path(root, rel, path, NULL,
									  (Node *) makeNullConst(INT8OID, -1, InvalidOid),
									  LIMIT_OPTION_COUNT, 0, 0);
}

/*
 * If the path is only the custom scan, return a scan that has the same target, and ends with the
 * page of rows that the query asks for, sorted.  Otherwise return NULL.  A volatile target stays
 * where it is: a Result above the scan would take two equal calls for one.
 */
static Path *
scan_for_page(PlannerInfo *root, const Shape *shape, Path *path)
{
	Path *scan = under_projections(path);

	if (!custom_path_is(scan) || list_length(shape->pathkeys) > 1 || root->parse->rowMarks != NIL ||
		contain_volatile_functions((Node *) path->pathtarget->exprs))
		return NULL;
	scan = custom_path_for_page(root, scan, EXTENT_PAGE);
	scan->pathtarget = copy_pathtarget(path->pathtarget);
	return scan;
}

/* Have a path yield NULL for the distance, if that is only a sort key. */
static void
omit_sort_key(PlannerInfo *root, const Shape *shape, Path *path)
{
	const TargetEntry *key = get_sortgroupclause_tle(shape->key, root->processed_tlist);
	ListCell *cell;

	foreach(cell, path->pathtarget->exprs)
		if (key->resjunk &&
			get_pathtarget_sortgroupref(path->pathtarget, foreach_current_index(cell)) ==
				key->ressortgroupref)
			lfirst(cell) = makeNullConst(FLOAT8OID, -1, InvalidOid);
}

/*
 * Cost a sort of all the rows as if for the first page.  The planner has counted the OFFSET too, so
 * that a later page could get a search where an earlier one got the sort.
 */
static void
discount_offset(PlannerInfo *root, Path *path)
{
	Path *sort = under_projections(path);
	Path *input;
	const Path *first_page;
	Cost saved;

	if (IsA(sort, GatherMergePath))
		sort = under_projections(((GatherMergePath *) sort)->subpath);
	if (!IsA(sort, SortPath) || root->parse->distinctClause != NIL)
		return;
	input = ((SortPath *) sort)->subpath;
	first_page = (Path *) create_sort_path(root, sort->parent, input, sort->pathkeys,
										   (double) shape_page_size(root));
	saved = sort->startup_cost - first_page->startup_cost;
	path->startup_cost -= saved;
	path->total_cost -= saved;
}

/* Return the query's final path, given one that claims to be in the order of ORDER BY. */
static Path *
finish_path(PlannerInfo *root, const Shape *shape, RelOptInfo *rel, Path *path)
{
	Node *offset = root->parse->limitOffset;
	Node *count = root->parse->limitCount;
	Path *scan;

	if (shape->ranked || keeps_its_order(shape, path))
	{
		discount_offset(root, path);
		return add_limit(root, rel, add_locking(root, rel, path), offset, count);
	}
	if ((scan = scan_for_page(root, shape, path)) != NULL)
	{
		omit_sort_key(root, shape, scan);
		return add_limit(root, rel, scan, offset, count);
	}
	path = add_locking(root, rel, hide_limit(root, rel, path));
	path = sort_page(root, shape, rel, path, offset, count);

	/* The rows are locked already, but WHERE CURRENT OF goes by the row that was locked last. */
	return add_locking(root, rel, path);
}

/* Return the rows that OFFSET will skip, as they are found, and then the page, sorted. */
static Path *
lead_up_to_page(PlannerInfo *root, const Shape *shape, RelOptInfo *rel, Path *path)
{
	path = hide_limit(root, rel, path);
	if (root->parse->limitOffset == NULL)
		return sort_page(root, shape, rel, path, NULL, root->parse->limitCount);
	return skip_path(root, shape, rel, add_limit(root, rel, path, NULL, shape_rows_needed(root)));
}

/* Give a window only the rows that the LIMIT needs, in order. */
static void
limit_window(PlannerInfo *root, const Shape *shape, WindowAggPath *window)
{
	RelOptInfo *rel = window->path.parent;
	Cost per_row = (window->path.total_cost - window->subpath->total_cost) / window->path.rows;
	Path *input = scan_for_page(root, shape, window->subpath);

	if (input == NULL)
		input = lead_up_to_page(root, shape, rel, window->subpath);
	window->subpath = input;
	window->path.rows = input->rows;
	window->path.startup_cost = input->startup_cost;
	window->path.total_cost = input->total_cost + per_row * input->rows;
}

/* Remove duplicates, and sort by any further keys without reading all the rows. */
static Path *
add_distinct(PlannerInfo *root, const Shape *shape, RelOptInfo *rel, Path *path, double rows)
{
	int presorted;

	path = distinct_path(root, rel, path, rows);
	if (pathkeys_count_contained_in(shape->pathkeys, path->pathkeys, &presorted))
		return path;
	return (Path *) create_incremental_sort_path(root, rel, path, shape->pathkeys, presorted, -1);
}

/* Mend or replace the paths that the planner has made for one of the stages after the joins. */
void
first_rows_plan(PlannerInfo *root, const Shape *shape, UpperRelationKind stage, RelOptInfo *input,
				RelOptInfo *output)
{
	List *paths = output->pathlist;
	double rows = paths != NIL ? ((Path *) linitial(paths))->rows : 0;

	switch (stage)
	{
		case UPPERREL_WINDOW:
			output->pathlist = NIL;
			foreach_ptr(Path, path, paths)
			{
				if (!keeps_its_order(shape, castNode(WindowAggPath, path)->subpath))
					limit_window(root, shape, (WindowAggPath *) path);
				add_path(output, path);
			}
			break;
		case UPPERREL_DISTINCT:
			output->pathlist = NIL;
			foreach_ptr(Path, path, paths)
				if (keeps_its_order(shape, path))
					add_path(output, path);
			foreach_ptr(Path, path, input->pathlist)
				if (!keeps_its_order(shape, path))
					add_path(output, add_distinct(root, shape, output, path, rows));
			break;
		case UPPERREL_FINAL:
			output->pathlist = NIL;
			foreach_ptr(Path, path, input->pathlist)
				add_path(output, finish_path(root, shape, output, path));
			break;
		default:
			break;
	}
}
