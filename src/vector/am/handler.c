/*
 * handler.c
 *	  The access method's handler, its routines for inserting and vacuuming, and its start-up.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "commands/vacuum.h"
#include "nodes/execnodes.h"
#include "storage/predicate.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "base/fault.h"
#include "base/local.h"
#include "base/relfile.h"
#include "vector/am/build.h"
#include "vector/am/cost.h"
#include "vector/am/drift.h"
#include "vector/am/handler.h"
#include "vector/am/options.h"
#include "vector/am/refit_mirror.h"
#include "vector/am/renewal.h"
#include "vector/am/scan.h"
#include "vector/am/scan_open.h"
#include "vector/index/calibration.h"
#include "vector/index/census.h"
#include "vector/index/insert.h"
#include "vector/index/progress.h"
#include "vector/index/vacuum.h"

static char *kernel_name;

PG_FUNCTION_INFO_V1(pushidx_handler);

/* Return the files that a new row must go to.  They are looked up once for each statement. */
static const IndexFiles *
files_to_write(Relation index, IndexInfo *info)
{
	if (info->ii_AmCache == NULL)
	{
		IndexFiles files = mirror_find_files(index);

		info->ii_AmCache = MemoryContextAlloc(info->ii_Context, sizeof(files));
		*(IndexFiles *) info->ii_AmCache = files;
	}
	return info->ii_AmCache;
}

/* aminsert: add a row to the index's file, and during a refit to the other file too. */
static bool
insert(Relation index, Datum *values, bool *isnull, ItemPointer tid, Relation heap,
	   IndexUniqueCheck unique, bool unchanged, IndexInfo *info)
{
	MemoryContext context = CHILD_CONTEXT("pushidx insert");
	MemoryContext caller = MemoryContextSwitchTo(context);
	const IndexFiles *files = files_to_write(index, info);
	SideIndex *second = NULL;
	SideIndex *side;

	fault_point("insert_begin");
	side = side_add_row(index, files->own, tid, values, isnull);
	if (OidIsValid(files->second))
		second = side_add_row(index, files->second, tid, values, isnull);
	if (!isnull[0] && renewal_test(side, heap, info, tid, values[0], unchanged))
	{
		side_count_renewal(side);
		if (second != NULL)
			side_count_renewal(second);
	}
	else if (!isnull[0])
		drift_note_change(side, 1);

	/* This must come last; see scan_open_side(). */
	CheckForSerializableConflictIn(index, NULL, InvalidBlockNumber);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return false;
}

/* Open the index for VACUUM, whose passes must not push other pages out of shared buffers. */
static SideIndex *
begin_vacuum(const IndexVacuumInfo *info)
{
	SideIndex *side = side_begin_writing(info->index, relfile_current(info->index));

	side->store.strategy = info->strategy;
	return side;
}

/* ambulkdelete: take the dead rows' TIDs out of the index. */
static IndexBulkDeleteResult *
bulk_delete(IndexVacuumInfo *info, IndexBulkDeleteResult *stats, IndexBulkDeleteCallback is_dead,
			void *arg)
{
	SideIndex *side = begin_vacuum(info);

	if (stats == NULL)
		stats = palloc0(sizeof(IndexBulkDeleteResult));
	side_remove_rows(side, is_dead, arg, stats);
	side_end_writing(side);
	return stats;
}

/*
 * amvacuumcleanup: free the nodes that have lost their rows.  That is done here so that a graph is
 * repaired once, however many passes VACUUM made over the index.  ANALYZE calls this too, and
 * both keep the calibration up to date.
 */
static IndexBulkDeleteResult *
vacuum_cleanup(IndexVacuumInfo *info, IndexBulkDeleteResult *stats)
{
	SideIndex *side = begin_vacuum(info);

	if (!info->analyze_only)
	{
		drift_note_change(side, 0);
		side_reclaim(side);
	}
	calibration_after_vacuum(side);
	side_end_writing(side);
	if (stats != NULL)
		stats->num_pages = RelationGetNumberOfBlocks(info->index);
	return stats;
}

/*
 * amvalidate: a vector's operator class needs exactly one distance operator, and the ball operator.
 * A filter column's needs equality.
 */
static bool
validate(Oid opclass)
{
	Oid family = get_opclass_family(opclass);
	Oid type = get_opclass_input_type(opclass);
	int orderings = 0;

	if (keys_of_type(type) > 0)
		return OidIsValid(get_opfamily_member(family, type, type, BTEqualStrategyNumber));
	for (int metric = METRIC_L2; metric <= METRIC_IP; metric++)
		orderings += OidIsValid(get_opfamily_member(family, type, type, metric));
	return orderings == 1 && OidIsValid(get_opfamily_member(family, type, BYTEAOID, BALL_STRATEGY));
}

/* Describe the access method to the server. */
Datum
pushidx_handler(PG_FUNCTION_ARGS)
{
	IndexAmRoutine *routine = makeNode(IndexAmRoutine);

	routine->amstrategies = Max(BALL_STRATEGY, BTMaxStrategyNumber);
	routine->amcanmulticol = true;
	routine->amcanorderbyop = true;
	routine->amoptionalkey = true;
	routine->ampredlocks = true;

	routine->amparallelvacuumoptions = VACUUM_OPTION_PARALLEL_BULKDEL;

	routine->ambuild = build_index;
	routine->ambuildempty = build_empty_index;
	routine->ambuildphasename = progress_phase_name;
	routine->aminsert = insert;
	routine->ambulkdelete = bulk_delete;
	routine->amvacuumcleanup = vacuum_cleanup;
	routine->amcostestimate = cost_index_scan;
	routine->amoptions = options_parse;
	routine->amvalidate = validate;
	routine->ambeginscan = scan_begin;
	routine->amrescan = scan_restart;
	routine->amgettuple = scan_get_tuple;
	routine->amgetbitmap = scan_get_bitmap;
	routine->amendscan = scan_end;
	PG_RETURN_POINTER(routine);
}

static bool
check_kernel(char **name, void **extra, GucSource source)
{
	GUC_check_errhint("This processor's best is \"%s\".", kernel_find("auto")->name);
	return kernel_find(*name) != NULL;
}

static void
assign_kernel(const char *name, void *extra)
{
	kernel = kernel_find(name);
}

/* Register the setting and the options, when the library is loaded. */
void
am_init(void)
{
	DefineCustomStringVariable("pushidx.kernel", "Chooses the instruction set for vector search.",
							   "All give the same results.", &kernel_name, "auto", PGC_USERSET, 0,
							   check_kernel, assign_kernel, NULL);
	options_init();
	renewal_init();
	scan_open_init();
}
