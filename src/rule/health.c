/*
 * health.c
 *	  Checking that a rule can still be kept up to date, in a rule worker.
 *
 * The view pushidx.rule_health gives a rule's problem, if it has one, and its digest (the column
 * "stamp"): a summary of the functions, indexes and files that can change its result without an
 * event.  Every pass needs both, and sync() asks for a pass over every rule, but the view costs
 * more than applying a change does.  So the digest of a rule that has no problem is cached until
 * the catalogs or the rule's subscriptions change.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/array.h"

#include "base/epoch.h"
#include "base/local.h"
#include "live/store/stored.h"
#include "rule/health.h"

/* The digest of a rule that the view found no problem with. */
typedef struct CachedHealth
{
	int64 channel; /* hash key */
	char *digest;
} CachedHealth;

/* Holds the cache, and is reset when the catalog epoch changes. */
static MemoryContext context;

/* Raise the error that makes a rule fail, with "reason" as its last_error. */
void
health_fail(const char *reason)
{
	ereport(ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE), errmsg_internal("%s", reason)));
}

/* Return a rule's digest from the view, or raise its problem as an error. */
static char *
query_health_view(const Rule *rule)
{
	static SPIPlanPtr plan;
	char *problem;

	if (plan == NULL)
	{
		SPIPlanPtr fresh =
			SPI_prepare_cursor("SELECT problem, stamp FROM pushidx.rule_health WHERE channel = $1",
							   1, (Oid[]){INT8OID}, CURSOR_OPT_GENERIC_PLAN);

		SPI_keepplan(fresh);
		plan = fresh;
	}
	if (SPI_execute_plan(plan, (Datum[]){Int64GetDatum(rule->channel)}, NULL, false, 0) < 0 ||
		SPI_processed != 1)
		elog(ERROR, "could not look rule \"%s\" up", rule->name);
	if ((problem = SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1)) != NULL)
		health_fail(problem);
	return SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 2);
}

/*
 * Are the channel's stored subscriptions exactly those in the rule's record?
 *
 * The view also reads pushidx's own tables, whose changes send no invalidations.  A pass has just
 * read the rule's record and its channel, so only the subscriptions are left to check.
 */
static bool
has_its_subscriptions(const Rule *rule)
{
	StoredScan scan;
	Datum *ids;
	int count;
	int found = 0;
	bool same = true;

	deconstruct_array(DatumGetArrayTypeP(rule->subscriptions), INT8OID, sizeof(int64),
					  FLOAT8PASSBYVAL, TYPALIGN_DOUBLE, &ids, NULL, &count);
	stored_begin(&scan, STORED_SUBSCRIPTIONS, &rule->channel, 1, false);
	while (same && stored_next(&scan))
		same = found < count && stored_int(&scan.row, SUB_ID) == DatumGetInt64(ids[found++]);
	stored_end(&scan);
	return same && found == count;
}

/* Return the cache, after emptying it if the catalogs may have changed. */
static HTAB *
current_cache(void)
{
	static HTAB *cache;
	static uint64 epoch;

	if (epoch == epoch_current())
		return cache;
	if (context == NULL)
		context = AllocSetContextCreate(TopMemoryContext, "pushidx health", ALLOCSET_SMALL_SIZES);
	MemoryContextReset(context);
	cache = HASH_CREATE("pushidx verdicts", 16, int64, CachedHealth, context);
	epoch = epoch_current();
	return cache;
}

/*
 * Return a rule's digest, or raise its problem as an error.  The caller is connected to SPI.
 *
 * If the catalogs change while the view is read, its answer is cached under the earlier epoch, so
 * the next call discards it.
 */
char *
health_check(const Rule *rule)
{
	bool subscribed = has_its_subscriptions(rule);
	HTAB *cache = current_cache();
	CachedHealth *cached = hash_search(cache, &rule->channel, HASH_FIND, NULL);

	if (cached == NULL || !subscribed)
	{
		char *digest = MemoryContextStrdup(context, query_health_view(rule));

		cached = hash_search(cache, &rule->channel, HASH_ENTER, NULL);
		cached->digest = digest;
	}
	return pstrdup(cached->digest);
}
