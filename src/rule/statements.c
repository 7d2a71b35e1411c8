/*
 * statements.c
 *	  Running the statements of a rule's upkeep, which pushidx.rule_statements() writes.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/array.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/epoch.h"
#include "rule/script.h"
#include "rule/statements.h"

/* A plan that suited a small table must not be kept while it grows. */
#define LIFETIME_MS 5000

typedef struct Prepared
{
	int64 channel;
	uint64 epoch;
	TimestampTz written_at;
	char *texts[NUM_STATEMENTS];
	SPIPlanPtr plans[NUM_STATEMENTS];
	MemoryContext context;
} Prepared;

static List *all_prepared;

/* As of statements_expire(), after which its caller checks what they will rest on. */
static uint64 epoch;

static Prepared *
find(const Rule *rule)
{
	ListCell *cell;

	foreach(cell, all_prepared)
		if (((Prepared *) lfirst(cell))->channel == rule->channel)
			return lfirst(cell);
	return NULL;
}

static void
forget(Prepared *prepared)
{
	all_prepared = list_delete_ptr(all_prepared, prepared);
	for (int i = 0; i < NUM_STATEMENTS; i++)
		if (prepared->plans[i] != NULL)
			SPI_freeplan(prepared->plans[i]);
	MemoryContextDelete(prepared->context);
}

void
statements_forget(const Rule *rule)
{
	Prepared *prepared = find(rule);

	if (prepared != NULL)
		forget(prepared);
}

/* This is also where those of dropped rules go. */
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
			forget(prepared);
	}
}

static Prepared *
write_statements(const Rule *rule)
{
	List *texts = array_strings(
		script_call("rule_statements",
					&(ResultRow){4,
								 {ObjectIdGetDatum(rule->tbl), ObjectIdGetDatum(rule->definition),
								  Int32GetDatum(rule->top_k), BoolGetDatum(rule->approximate)},
								 {[2] = rule->top_k == 0}}));
	MemoryContext context;
	MemoryContext caller;
	Prepared *prepared;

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

static Prepared *
find_or_write(const Rule *rule)
{
	Prepared *prepared = find(rule);

	return prepared != NULL ? prepared : write_statements(rule);
}

const char *
statements_premises(const Rule *rule)
{
	return find_or_write(rule)->texts[PREMISES];
}

static SPIPlanPtr
plan_of(const Rule *rule, RuleStatement statement)
{
	MemoryContext caller = CurrentMemoryContext;
	Prepared *prepared = find_or_write(rule);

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

static Datum
key_array(List *keys)
{
	Datum *values = palloc(list_length(keys) * sizeof(Datum));
	ListCell *cell;

	foreach(cell, keys)
		values[foreach_current_index(cell)] = PointerGetDatum(lfirst(cell));
	return PointerGetDatum(
		construct_array(values, list_length(keys), JSONOID, -1, false, TYPALIGN_INT));
}

/* SPI leaves us in a context of its own, so these three go back to the caller's. */
void
statement_run(const Rule *rule, RuleStatement statement, RuleKeys keys, int64 limit)
{
	MemoryContext caller = CurrentMemoryContext;
	Datum arguments[] = {key_array(keys.src), key_array(keys.dst), Int64GetDatum(limit)};

	if (SPI_execute_plan(plan_of(rule, statement), arguments, NULL, false, 0) < 0)
		elog(ERROR, "could not run a rule's statement");
	MemoryContextSwitchTo(caller);
}

Portal
statement_open(const Rule *rule, RuleStatement statement, RuleKeys keys)
{
	MemoryContext caller = CurrentMemoryContext;
	Datum arguments[] = {key_array(keys.src), key_array(keys.dst), Int64GetDatum(0)};
	Portal cursor = SPI_cursor_open(NULL, plan_of(rule, statement), arguments, NULL, false);

	MemoryContextSwitchTo(caller);
	return cursor;
}

void
statement_send(const Rule *rule, RuleStatement statement, DestReceiver *receiver)
{
	MemoryContext caller = CurrentMemoryContext;
	SPIExecuteOptions options = {.dest = receiver};

	if (SPI_execute_plan_extended(plan_of(rule, statement), &options) < 0)
		elog(ERROR, "could not run a rule's statement");
	MemoryContextSwitchTo(caller);
}
