/*
 * refresh.c
 *	  Putting a rule's table right, for some keys or for all.
 *
 * Every statement sees the tables as they are then, which may be ahead of the events.  That is
 * safe, since each change that it saw early or missed is yet to be told of.  So once the events
 * run out, each pair has been worked out after the last change to either of its rows.
 *
 * With top_k the unit is a src row's whole list.  A dst row can change it only if it is in the list
 * or would now enter it, which covers both eviction and refill.
 */
#include "postgres.h"

#include "executor/spi.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/fault.h"
#include "rule/fill.h"
#include "rule/refresh.h"

/* Statements take ever more src rows, up to this many, or until one takes this long. */
#define FIRST_CHUNK 64
#define MAX_CHUNK 32768
#define CHUNK_MS 250

/* Returns the number in a column of the last statement's one row. */
static int64
result_number(int column)
{
	bool isnull;

	return DatumGetInt64(
		SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, column, &isnull));
}

static int64
count_rows(const Rule *rule, RuleStatement statement, int64 limit)
{
	statement_run(rule, statement, (RuleKeys){0}, limit);
	return result_number(1);
}

bool
refresh_src_exceeds(const Rule *rule, int64 rows)
{
	return count_rows(rule, COUNT_SRC, rows + 1) > rows;
}

/* Returns how many pairs these rows have. */
static int64
write_pairs(Rule *rule, RuleStatement statement, RuleKeys keys)
{
	int64 pairs;

	statement_run(rule, statement, keys, Min(rule->max_pairs, PG_INT64_MAX - 1) + 1);
	pairs = result_number(1);
	rule->pairs += result_number(2);
	SPI_freetuptable(SPI_tuptable);
	rule_check_size(rule, pairs);
	return pairs;
}

/* For each src key that the cursor gives.  With a desk, there are "total" of them. */
static void
write_listed(Rule *rule, Portal cursor, RuleDesk *desk, int64 total)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pushidx chunk", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = CurrentMemoryContext;
	int64 done = 0;
	int64 pairs = 0;

	/* The owner's functions can find it in pg_cursors, and must not close it. */
	PinPortal(cursor);
	for (int chunk = FIRST_CHUNK;;)
	{
		TimestampTz started_at = GetCurrentTimestamp();
		SPITupleTable *rows;
		RuleKeys keys = {0};
		bool isnull;

		SPI_cursor_fetch(cursor, true, chunk);
		rows = SPI_tuptable;
		MemoryContextSwitchTo(context);
		for (uint64 i = 0; i < rows->numvals; i++)
			keys.src =
				lappend(keys.src,
						PG_DETOAST_DATUM(SPI_getbinval(rows->vals[i], rows->tupdesc, 1, &isnull)));
		if (keys.src == NIL)
			break;
		pairs += write_pairs(rule, REFRESH_SRC, keys);
		rule_check_size(rule, pairs);
		done += list_length(keys.src);
		SPI_freetuptable(rows);
		MemoryContextReset(context);

		if (desk != NULL)
		{
			desk->progress = (float) done / (float) Max(total, done);
			fault_point("rebuild");
		}
		if (!TimestampDifferenceExceeds(started_at, GetCurrentTimestamp(), CHUNK_MS))
			chunk = Min(chunk * 2, MAX_CHUNK);
	}
	UnpinPortal(cursor);
	SPI_cursor_close(cursor);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

void
refresh_keys(Rule *rule, RuleKeys keys)
{
	if (rule->top_k != 0 && keys.dst != NIL)
	{
		write_listed(rule, statement_open(rule, LIST_AFFECTED, keys), NULL, 0);
		return;
	}
	if (keys.src != NIL)
		(void) write_pairs(rule, REFRESH_SRC, keys);
	if (keys.dst != NIL)
		(void) write_pairs(rule, REFRESH_DST, keys);
}

void
refresh_all(Rule *rule, RuleDesk *desk)
{
	int64 total;

	desk->progress = 0;
	statements_forget(rule);
	total = count_rows(rule, COUNT_SRC, PG_INT64_MAX);
	statement_run(rule, REMOVE_ORPHANS, (RuleKeys){0}, 0);
	rule->pairs = count_rows(rule, COUNT_PAIRS, PG_INT64_MAX);
	if (rule->pairs > 0 || !fill_table(rule, desk, total))
	{
		write_listed(rule, statement_open(rule, LIST_SRC, (RuleKeys){0}), desk, total);
		statement_run(rule, INDEX_PAIRS, (RuleKeys){0}, 0);
	}
	statements_forget(rule);
	rule->rebuilt_at = GetCurrentTimestamp();
}
