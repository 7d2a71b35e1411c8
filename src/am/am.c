/*
 * am.c
 *	  The access method's handler, and its routines that write.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "catalog/pg_type.h"
#include "commands/vacuum.h"
#include "nodes/execnodes.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "am/am.h"
#include "am/nearest.h"
#include "side/feed.h"

typedef struct Building
{
	SideIndex *side;
	Feed *feed;
	MemoryContext row_context;
	double rows;
} Building;

static char *kernel_name;

PG_FUNCTION_INFO_V1(pushidx_handler);

static void
build_row(Relation index, ItemPointer tid, Datum *values, bool *isnull, bool live, void *arg)
{
	Building *building = arg;
	MemoryContext caller = MemoryContextSwitchTo(building->row_context);

	if (isnull[0])
		side_insert(building->side, tid, NULL);
	else
		feed_add(building->feed, building->side, tid, side_read_vector(building->side, values[0]),
				 live);
	building->rows++;
	MemoryContextSwitchTo(caller);
	MemoryContextReset(building->row_context);
}

static IndexBuildResult *
build(Relation heap, Relation index, IndexInfo *info)
{
	IndexBuildResult *result = palloc(sizeof(IndexBuildResult));
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pushidx build", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Meta meta = options_initial_meta(index, info->ii_Concurrent);
	Building building = {0};

	store_create(index, MAIN_FORKNUM, &meta);
	building.side = side_open(index, true);
	building.feed = feed_begin();
	building.row_context =
		AllocSetContextCreate(context, "pushidx build row", ALLOCSET_DEFAULT_SIZES);

	/* The scan leaves expression states of its own in "info", which outlives us. */
	MemoryContextSwitchTo(caller);
	result->heap_tuples =
		table_index_build_scan(heap, index, info, true, true, build_row, &building, NULL);
	result->index_tuples = building.rows;

	MemoryContextSwitchTo(context);
	feed_build(building.feed, building.side, options_lists(index));
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return result;
}

static void
build_empty(Relation index)
{
	Meta meta = options_initial_meta(index, false);

	store_create(index, INIT_FORKNUM, &meta);
}

static char *
phase_name(int64 phase)
{
	switch (phase)
	{
		case PHASE_SCANNING:
			return "scanning table";
		case PHASE_FITTING:
			return "fitting centroids";
		case PHASE_STORING:
			return "storing vectors";
		case PHASE_LINKING:
			return "linking graph";
		case PHASE_WRITING:
			return "writing pages";
		default:
			return "initializing";
	}
}

static bool
insert(Relation index, Datum *values, bool *isnull, ItemPointer tid, Relation heap,
	   IndexUniqueCheck unique, bool unchanged, IndexInfo *info)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pushidx insert", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	SideIndex *side = side_open(index, false);
	Vector vector = {0};

	if (!isnull[0])
		vector = side_read_vector(side, values[0]);
	side_insert(side, tid, isnull[0] ? NULL : &vector);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return false;
}

static IndexBulkDeleteResult *
bulk_delete(IndexVacuumInfo *info, IndexBulkDeleteResult *stats, IndexBulkDeleteCallback is_dead,
			void *arg)
{
	if (stats == NULL)
		stats = palloc0(sizeof(IndexBulkDeleteResult));
	side_remove_rows(side_open(info->index, false), is_dead, arg, stats);
	return stats;
}

/* However many passes VACUUM made over the index, it is repaired once. */
static IndexBulkDeleteResult *
vacuum_cleanup(IndexVacuumInfo *info, IndexBulkDeleteResult *stats)
{
	if (info->analyze_only)
		return stats;
	side_reclaim(side_open(info->index, false));
	if (stats != NULL)
		stats->num_pages = RelationGetNumberOfBlocks(info->index);
	return stats;
}

static bool
validate(Oid opclass)
{
	Oid family = get_opclass_family(opclass);
	Oid type = get_opclass_input_type(opclass);
	int orderings = 0;

	for (int metric = METRIC_L2; metric <= METRIC_IP; metric++)
		orderings += OidIsValid(get_opfamily_member(family, type, type, metric));
	return orderings == 1 && OidIsValid(get_opfamily_member(family, type, BYTEAOID, BALL_STRATEGY));
}

Datum
pushidx_handler(PG_FUNCTION_ARGS)
{
	IndexAmRoutine *routine = makeNode(IndexAmRoutine);

	routine->amstrategies = BALL_STRATEGY;
	routine->amcanorderbyop = true;
	routine->amoptionalkey = true;

	routine->amparallelvacuumoptions = VACUUM_OPTION_PARALLEL_BULKDEL;

	routine->ambuild = build;
	routine->ambuildempty = build_empty;
	routine->ambuildphasename = phase_name;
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

/* The planner opens an index before it makes paths for it, so none of this needs preloading. */
void
am_init(void)
{
	DefineCustomStringVariable("pushidx.kernel", "Chooses the instruction set for vector search.",
							   "All give the same results.", &kernel_name, "auto", PGC_USERSET, 0,
							   check_kernel, assign_kernel, NULL);
	options_init();
	nearest_init();
	plan_init();
}
