/*
 * gist_nan.c
 *	  Keeping a stored NaN from hiding other points from a GiST scan.
 *
 * GiST's operator class for points takes NaN for the greatest number when it widens a key, but
 * compares keys with a box by C's rules.  So no box overlaps an inner key that has a NaN point
 * somewhere under it, and the valid points under that key are lost.  Such a key can appear at any
 * moment, even during a scan, so no plan can avoid it.
 *
 * A session that has planned near() therefore has its scans read a NaN in a key's upper corner as
 * infinity.  The session changes only its own cached pointer to the class's "consistent" function.
 * The scan then visits more pages, and tests the points in them as usual.
 */
#include "postgres.h"

#include <math.h>

#include "access/gist_private.h"
#include "access/parallel.h"
#include "access/relscan.h"
#include "catalog/pg_am.h"
#include "nodes/nodeFuncs.h"
#include "utils/float.h"
#include "utils/fmgroids.h"
#include "utils/fmgrprotos.h"
#include "utils/geo_decls.h"

#include "base/compat.h"
#include "predicate/gist_nan.h"

static ExecutorStart_hook_type next_executor_start;
static bool correcting;

/* Call the server's function on a copy of the key, with infinity for NaN in its upper corner. */
static pg_noinline Datum
consistent_above_nan(PG_FUNCTION_ARGS)
{
	GISTENTRY entry = *(GISTENTRY *) PG_GETARG_POINTER(0);
	BOX key = *DatumGetBoxP(entry.key);

	key.high.x = isnan(key.high.x) ? get_float8_infinity() : key.high.x;
	key.high.y = isnan(key.high.y) ? get_float8_infinity() : key.high.y;
	entry.key = BoxPGetDatum(&key);
	return DirectFunctionCall5(gist_point_consistent, PointerGetDatum(&entry), PG_GETARG_DATUM(1),
							   PG_GETARG_DATUM(2), PG_GETARG_DATUM(3), PG_GETARG_DATUM(4));
}

/* Our replacement for gist_point_consistent().  It runs for each key that a scan looks at. */
static Datum
consistent(PG_FUNCTION_ARGS)
{
	const GISTENTRY *entry = (GISTENTRY *) PG_GETARG_POINTER(0);
	const Point *high = &DatumGetBoxP(entry->key)->high;

	if (unlikely(isunordered(high->x, high->y)) && !GIST_LEAF(entry))
		return consistent_above_nan(fcinfo);
	return gist_point_consistent(fcinfo);
}

/*
 * Put consistent() in an index's relcache entry.  A scan copies the function from there as it
 * begins, and the relcache keeps it for as long as the plan has the index open.  Returns false if
 * this is no GiST index on points.
 */
static bool
correct_index(Relation index)
{
	bool has_points = false;

	if (index == NULL || index->rd_rel->relam != GIST_AM_OID)
		return false;
	for (int column = 1; column <= IndexRelationGetNumberOfKeyAttributes(index); column++)
	{
		FmgrInfo *function = index_getprocinfo(index, column, GIST_CONSISTENT_PROC);

		if (function->fn_oid == F_GIST_POINT_CONSISTENT)
		{
			function->fn_addr = consistent;
			has_points = true;
		}
	}
	return has_points;
}

/*
 * Correct a bitmap index scan.  Other scans begin when a row is first asked for, but this kind has
 * copied the function already.
 */
static void
correct_bitmap_scan(BitmapIndexScanState *node)
{
	Relation index = node->biss_RelationDesc;
	GISTSTATE *gist;

	if (!correct_index(index))
		return;
	gist = ((GISTScanOpaque) node->biss_ScanDesc->opaque)->giststate;
	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
		gist->consistentFn[i].fn_addr =
			index_getprocinfo(index, i + 1, GIST_CONSISTENT_PROC)->fn_addr;
	if (node->biss_NumRuntimeKeys == 0 && node->biss_NumArrayKeys == 0)
		index_rescan(node->biss_ScanDesc, node->biss_ScanKeys, node->biss_NumScanKeys, NULL, 0);
}

/* Correct every index scan in a tree of plan states. */
static bool
correct_node(PlanState *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, IndexScanState))
		(void) correct_index(((IndexScanState *) node)->iss_RelationDesc);
	else if (IsA(node, IndexOnlyScanState))
		(void) correct_index(((IndexOnlyScanState *) node)->ioss_RelationDesc);
	else if (IsA(node, BitmapIndexScanState))
		correct_bitmap_scan((BitmapIndexScanState *) node);
	return planstate_tree_walker(node, correct_node, context);
}

/*
 * ExecutorStart_hook.  A parallel worker always corrects its scans, as it did not make the plan and
 * cannot know whether near() was planned.  Some subplans are not yet in the tree, so they are
 * visited separately.
 */
static void
executor_start(QueryDesc *query, int flags)
{
	(next_executor_start != NULL ? next_executor_start : standard_ExecutorStart)(query, flags);
	if (!correcting && !IsParallelWorker())
		return;
	(void) correct_node(query->planstate, NULL);
	foreach_ptr(PlanState, subplan, query->estate->es_subplanstates)
		(void) correct_node(subplan, NULL);
}

/* Correct the scans of every plan that this session starts from now on. */
void
gist_nan_correct_scans(void)
{
	correcting = true;
}

/* Install the hook, when the library is loaded. */
void
gist_nan_init(void)
{
	next_executor_start = ExecutorStart_hook;
	ExecutorStart_hook = executor_start;
}
