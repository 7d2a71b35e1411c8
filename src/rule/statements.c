/*
 * statements.c
 *	  Caching and running the SQL statements that keep a rule's table up to date.
 *
 * SPI returns in a memory context of its own, so the functions here switch back to the caller's.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/array.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/epoch.h"
#include "rule/script.h"
#include "rule/statements.h"

/* A plan that suited a small table must not be kept while it grows. */
#define LIFETIME_MS 5000

/* The cached statements of one rule. */
typedef struct Prepared
{
	int64 channel; /* identifies the rule */
	uint64 epoch;  /* of the catalogs that the texts were written for */
	TimestampTz written_at;
	char *texts[NUM_STATEMENTS];
	SPIPlanPtr plans[NUM_STATEMENTS]; /* each is made on first use */
	MemoryContext context;			  /* holds this struct and the texts */
} Prepared;

static List *all_prepared;

/*
 * The catalog epoch at the last statements_expire().  The caller checks the rule's health after
 * that, so statements that are written later are labelled with this epoch, and not with a newer one
 * for which the health has not been checked.
 */
static uint64 epoch;

/* Return a rule's cached statements, or NULL. */
static Prepared *
find_prepared(const Rule *rule)
{
	foreach_ptr(Prepared, prepared, all_prepared)
		if (prepared->channel == rule->channel)
			return prepared;
	return NULL;
}

static void
free_prepared(Prepared *prepared)
{
	all_prepared = list_delete_ptr(all_prepared, prepared);
	for (int i = 0; i < NUM_STATEMENTS; i++)
		if (prepared->plans[i] != NULL)
			SPI_freeplan(prepared->plans[i]);
	MemoryContextDelete(prepared->context);
}

/* Discard a rule's statements, as when its tables have changed size and need new plans. */
void
statements_forget(const Rule *rule)
{
	Prepared *prepared = find_prepared(rule);

	if (prepared != NULL)
		free_prepared(prepared);
}

/*
 * Discard all statements that are old, or were written before a catalog change.  This also frees
 * those of dropped rules.  A pass calls it before it checks the rule's health.
 */
void
statements_expire(void)
{
	TimestampTz now = GetCurrentTimestamp();

	epoch = epoch_current();
	for (int i = list_length(all_prepared) - 1; i >= 0; i--)
	{
		Prepared *prepared = list_nth(all_prepared, i);

		if (prepared->epoch != epoch ||
			TimestampDifferenceExceeds(prepared->written_at, now, LIFETIME_MS))
			free_prepared(prepared);
	}
}

/* Return a rule's statements, having rule_statements() write them if they are not cached. */
static Prepared *
get_prepared(const Rule *rule)
{
	Prepared *prepared = find_prepared(rule);
	MemoryContext context;
	MemoryContext caller;
	List *texts;

	if (prepared != NULL)
		return prepared;
	texts = array_strings(
		script_call("rule_statements",
					&(ResultRow){4,
								 {ObjectIdGetDatum(rule->tbl), ObjectIdGetDatum(rule->definition),
								  Int32GetDatum(rule->top_k), BoolGetDatum(rule->approximate)},
								 {[2] = rule->top_k == 0}}));
	if (list_length(texts) != NUM_STATEMENTS)
		elog(ERROR, "pushidx's library and SQL definitions do not match");
	context = AllocSetContextCreate(TopMemoryContext, "pushidx rule", ALLOCSET_SMALL_SIZES);
	caller = MemoryContextSwitchTo(context);
	prepared = palloc(sizeof(Prepared));
	*prepared = (Prepared){rule->channel, epoch, GetCurrentTimestamp(), .context = context};
	for (int i = 0; i < NUM_STATEMENTS; i++)
		prepared->texts[i] = pstrdup(list_nth(texts, i));
	MemoryContextSwitchTo(TopMemoryContext);
	all_prepared = lappend(all_prepared, prepared);
	MemoryContextSwitchTo(caller);
	return prepared;
}

/*
 * Return a text that changes whenever something changes that the statements assume, and that the
 * locks on their tables do not protect, such as the name of a function or a schema.
 */
const char *
statements_premises(const Rule *rule)
{
	return get_prepared(rule)->texts[PREMISES];
}

/* Return the plan of a statement, preparing it on first use. */
static SPIPlanPtr
get_plan(const Rule *rule, RuleStatement statement)
{
	MemoryContext caller = CurrentMemoryContext;
	Prepared *prepared = get_prepared(rule);

	if (prepared->plans[statement] == NULL)
	{
		SPIPlanPtr plan = SPI_prepare_cursor(prepared->texts[statement], 3,
											 (Oid[]){JSONARRAYOID, JSONARRAYOID, INT8OID},
											 CURSOR_OPT_GENERIC_PLAN | CURSOR_OPT_NO_SCROLL);

		if (plan == NULL || SPI_keepplan(plan) != 0)
			elog(ERROR, "could not prepare a rule's statement");
		prepared->plans[statement] = plan;
	}
	MemoryContextSwitchTo(caller);
	return prepared->plans[statement];
}

/* Make a json[] of a List of keys. */
static Datum
key_array(List *keys)
{
	Datum *values = palloc(list_length(keys) * sizeof(Datum));

	foreach_ptr(text, key, keys)
		values[foreach_current_index(key)] = PointerGetDatum(key);
	return PointerGetDatum(
		construct_array(values, list_length(keys), JSONOID, -1, false, TYPALIGN_INT));
}

/* Run a statement with these keys and this limit.  Its result is left in SPI_tuptable. */
void
statement_run(const Rule *rule, RuleStatement statement, RuleKeys keys, int64 limit)
{
	MemoryContext caller = CurrentMemoryContext;
	Datum arguments[] = {key_array(keys.src), key_array(keys.dst), Int64GetDatum(limit)};

	if (SPI_execute_plan(get_plan(rule, statement), arguments, NULL, false, 0) < 0)
		elog(ERROR, "could not run a rule's statement");
	MemoryContextSwitchTo(caller);
}

/* Open a cursor on a statement. */
Portal
statement_open(const Rule *rule, RuleStatement statement, RuleKeys keys)
{
	MemoryContext caller = CurrentMemoryContext;
	Datum arguments[] = {key_array(keys.src), key_array(keys.dst), Int64GetDatum(0)};
	Portal cursor = SPI_cursor_open(NULL, get_plan(rule, statement), arguments, NULL, false);

	MemoryContextSwitchTo(caller);
	return cursor;
}

/* Run a statement that takes neither keys nor a limit, and send its rows to "receiver". */
void
statement_send(const Rule *rule, RuleStatement statement, DestReceiver *receiver)
{
	MemoryContext caller = CurrentMemoryContext;
	SPIExecuteOptions options = {.dest = receiver};

	if (SPI_execute_plan_extended(get_plan(rule, statement), &options) < 0)
		elog(ERROR, "could not run a rule's statement");
	MemoryContextSwitchTo(caller);
}
