/*
 * health.c
 *	  Whether a rule can go on, as the view pushidx.rule_health has it.
 *
 * Every pass asks, and sync() calls for a pass over every rule, but the view costs more than a
 * change does.  So a good answer stands while the catalogs and the rule's subscriptions do.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/array.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "base/epoch.h"
#include "live/store/stored.h"
#include "rule/health.h"

typedef struct Verdict
{
	int64 channel; /* hash key */
	char *stamp;
} Verdict;

/* Holds the verdicts of one epoch. */
static MemoryContext context;

void
health_fail(const char *reason)
{
	ereport(ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE), errmsg_internal("%s", reason)));
}

static char *
ask_view(const Rule *rule)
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
 * The view also reads our own tables, which change without a word to our caches.  A pass has just
 * read the rule's record and its channel, which leaves this.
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

static HTAB *
current_verdicts(void)
{
	static HTAB *verdicts;
	static uint64 epoch;

	if (epoch == epoch_current())
		return verdicts;
	if (context == NULL)
		context = AllocSetContextCreate(TopMemoryContext, "pushidx health", ALLOCSET_SMALL_SIZES);
	MemoryContextReset(context);
	verdicts = hash_create(
		"pushidx verdicts", 16,
		&(HASHCTL){.keysize = sizeof(int64), .entrysize = sizeof(Verdict), .hcxt = context},
		HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	epoch = epoch_current();
	return verdicts;
}

/* If the catalogs change while the view is read, its answer goes with the epoch before. */
char *
health_check(const Rule *rule)
{
	bool subscribed = has_its_subscriptions(rule);
	HTAB *verdicts = current_verdicts();
	Verdict *verdict = hash_search(verdicts, &rule->channel, HASH_FIND, NULL);

	if (verdict == NULL || !subscribed)
	{
		char *stamp = MemoryContextStrdup(context, ask_view(rule));

		verdict = hash_search(verdicts, &rule->channel, HASH_ENTER, NULL);
		verdict->stamp = stamp;
	}
	return pstrdup(verdict->stamp);
}
