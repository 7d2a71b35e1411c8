/*
 * settings.c
 *	  The pushidx.* settings.
 */
#include "postgres.h"

#include <limits.h>
#include <math.h>

#include "miscadmin.h"
#include "utils/guc.h"

#include "base/compat.h"
#include "base/fault.h"
#include "base/settings.h"

#define MB 1024
#define GB (1024 * MB)

/*
 * The usual ef_search.  Past DEFAULT_EF_VECTORS vectors, it grows as the fourth root of their
 * number, which keeps recall steady.
 */
#define DEFAULT_EF_SEARCH 64
#define DEFAULT_EF_VECTORS 100000

#define MAX_PROBES 32768

int setting_max_databases = 100;
int setting_max_memory = 1 * GB;
int setting_max_spool = 10 * GB;
int setting_max_lag = 20 * GB;
int setting_channel_buffer = 64 * MB;
int setting_durable_backlog = 10 * GB;
int setting_max_subscriptions = 2000000;
int setting_max_scan_subscriptions = 10000;
int setting_filter_timeout = 1000;
int setting_max_query_rows = 100000;
int setting_query_timeout = 10000;
int setting_max_refit_workers = 2;
bool setting_flush_async_commits = true;
bool setting_exact = false;
double setting_target_recall = DEFAULT_TARGET_RECALL;
static int ef_search = 0;
static int probes = 0;

/* Define an integer setting with no maximum.  The variable's initial value is its default. */
static void
define_limit(const char *name, const char *description, int *variable, int minimum,
			 GucContext context, int unit)
{
	DefineCustomIntVariable(name, description, NULL, variable, *variable, minimum, INT_MAX, context,
							unit, NULL, NULL, NULL);
}

/*
 * Returns "own", the value of a setting of ours, if it is not zero.  Otherwise returns the value of
 * pgvector's setting of the given name, clamped to our range, or zero if nobody has set that.
 */
static int
own_or_pgvector(int own, const char *name, int maximum)
{
	int value;

	if (own > 0 || !compat_setting_was_set(name) ||
		!parse_int(GetConfigOption(name, false, false), &value, 0, NULL))
		return own;
	return Max(Min(value, maximum), 0);
}

/* Returns the ef_search to use: ours, or else pgvector's, or else zero for the default. */
int
setting_effective_ef_search(void)
{
	return own_or_pgvector(ef_search, "hnsw.ef_search", MAX_EF_SEARCH);
}

/* Returns the ef_search that ordinary data needs in an index with this many vectors. */
int
setting_usual_ef_search(double vectors)
{
	return (int) (DEFAULT_EF_SEARCH * sqrt(sqrt(Max(vectors / DEFAULT_EF_VECTORS, 1))));
}

/* Returns the number of lists to scan: ours, or else pgvector's, or else zero for the default. */
int
setting_effective_probes(void)
{
	return own_or_pgvector(probes, "ivfflat.probes", MAX_PROBES);
}

/* Define the settings, when the library is loaded. */
void
settings_init(void)
{
	/* This setting sizes the fixed shared memory, which only a preloaded library has. */
	if (process_shared_preload_libraries_in_progress)
		DefineCustomIntVariable(
			"pushidx.max_databases", "Sets the number of databases that can use live queries.",
			NULL, &setting_max_databases, 100, 1, 10000, PGC_POSTMASTER, 0, NULL, NULL, NULL);

	define_limit("pushidx.max_memory", "Sets the shared memory for subscriptions and events.",
				 &setting_max_memory, 1 * MB, PGC_SIGHUP, GUC_UNIT_KB);
	define_limit("pushidx.max_spool", "Sets the disk space for loaded rows that are unread.",
				 &setting_max_spool, 64, PGC_SIGHUP, GUC_UNIT_KB);
	define_limit("pushidx.max_lag", "Sets the retained WAL at which a decoder gives up its slot.",
				 &setting_max_lag, 1 * MB, PGC_SIGHUP, GUC_UNIT_KB);
	define_limit("pushidx.channel_buffer", "Sets the memory for one channel's unread events.",
				 &setting_channel_buffer, 64, PGC_SIGHUP, GUC_UNIT_KB);
	define_limit("pushidx.durable_backlog", "Sets the size of one durable channel's unread events.",
				 &setting_durable_backlog, 64, PGC_SIGHUP, GUC_UNIT_KB);
	define_limit("pushidx.max_subscriptions", "Sets the number of subscriptions for each owner.",
				 &setting_max_subscriptions, 0, PGC_SUSET, 0);
	define_limit("pushidx.max_scan_subscriptions",
				 "Sets the number of subscriptions without a guard for each owner.",
				 &setting_max_scan_subscriptions, 0, PGC_SUSET, 0);
	define_limit("pushidx.filter_timeout",
				 "Sets the time for which one owner's filters may hold up routing.",
				 &setting_filter_timeout, 1, PGC_SIGHUP, GUC_UNIT_MS);
	define_limit("pushidx.max_query_rows", "Sets the number of rows in a live query's result.",
				 &setting_max_query_rows, 1, PGC_SIGHUP, 0);
	define_limit("pushidx.query_timeout", "Sets the time that one run of a live query may take.",
				 &setting_query_timeout, 1, PGC_SIGHUP, GUC_UNIT_MS);

	DefineCustomBoolVariable("pushidx.flush_async_commits",
							 "Makes the decoder flush asynchronous commits itself.",
							 "When off, their events can be up to a second late.",
							 &setting_flush_async_commits, true, PGC_SIGHUP, 0, NULL, NULL, NULL);

	define_limit("pushidx.max_refit_workers",
				 "Sets the number of databases whose indexes are refitted at once.",
				 &setting_max_refit_workers, 0, PGC_SIGHUP, 0);
	DefineCustomIntVariable(
		"pushidx.ef_search", "Sets how many near vectors an hnsw search keeps in view.",
		"Zero means hnsw.ef_search if that is set, and otherwise what pushidx.target_recall needs.",
		&ef_search, 0, 0, MAX_EF_SEARCH, PGC_USERSET, 0, NULL, NULL, NULL);
	DefineCustomIntVariable(
		"pushidx.probes", "Sets how many lists an ivf search scans.",
		"Zero means ivfflat.probes if that is set, and otherwise what pushidx.target_recall needs.",
		&probes, 0, 0, MAX_PROBES, PGC_USERSET, 0, NULL, NULL, NULL);
	DefineCustomRealVariable("pushidx.target_recall",
							 "Sets the share of the nearest rows that a vector search should find.",
							 "It applies where neither ef_search nor probes is set.",
							 &setting_target_recall, DEFAULT_TARGET_RECALL, 0.5, 1, PGC_USERSET, 0,
							 NULL, NULL, NULL);
	DefineCustomBoolVariable("pushidx.exact", "Makes every vector search exact.", NULL,
							 &setting_exact, false, PGC_USERSET, 0, NULL, NULL, NULL);

	fault_init();
}
