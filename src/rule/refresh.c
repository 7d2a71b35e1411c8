/*
 * refresh.c
 *	  Bringing a rule's table up to date, for some keys or for all, in a rule worker.
 *
 * Each statement sees src and dst as they are when it runs, which may be ahead of the events.  That
 * is safe, because an event is still to come for each change that it saw early or missed.  So once
 * the events run out, each pair has been computed after the last change to either of its rows.
 *
 * With top_k, a src row's whole list of pairs is computed at once.  A dst row can change that list
 * only if the dst row is in the list or would now enter it.  Recomputing just those lists handles
 * both a dst row that a nearer row displaces, and a vacancy that a row leaves in a list.
 */
#include "postgres.h"

#include "executor/spi.h"
#include "utils/timestamp.h"

#include "base/fault.h"
#include "base/local.h"
#include "rule/fill.h"
#include "rule/refresh.h"

/*
 * A chunk is the src rows that one statement refreshes.  The size of a chunk doubles up to
 * MAX_CHUNK, or until a chunk takes CHUNK_MS.
 */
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

/* Run COUNT_SRC or COUNT_PAIRS with this limit, and return the count. */
static int64
count_rows(const Rule *rule, RuleStatement statement, int64 limit)
{
	statement_run(rule, statement, (RuleKeys){0}, limit);
	return result_number(1);
}

/* Does src have more rows than this?  It counts no further than it must. */
bool
refresh_src_exceeds(const Rule *rule, int64 rows)
{
	return count_rows(rule, COUNT_SRC, rows + 1) > rows;
}

/*
 * Run REFRESH_SRC or REFRESH_DST for these keys, and return how many pairs their rows now have.
 * Raises an error if those pairs alone are more than max_pairs.
 */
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

/*
 * Refresh each src key that the cursor gives, a chunk at a time, and close the cursor.  Unless
 * "worker" is NULL, progress towards "total" keys is reported there.
 */
static void
refresh_from_cursor(Rule *rule, Portal cursor, RuleClaim *worker, int64 total)
{
	MemoryContext context = CHILD_CONTEXT("pushidx chunk");
	MemoryContext caller = CurrentMemoryContext;
	int64 done = 0;
	int64 pairs = 0;

	/* The owner's functions can find the cursor in pg_cursors, and must not close it. */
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

		if (worker != NULL)
		{
			worker->progress = (float) done / (float) Max(total, done);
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

/*
 * Refresh the pairs of these changed rows.  The table may exceed max_pairs until other keys have
 * been refreshed too, so the caller uses rule_check_size() at the end of its pass.
 */
void
refresh_keys(Rule *rule, RuleKeys keys)
{
	if (rule->top_k != 0 && keys.dst != NIL)
	{
		refresh_from_cursor(rule, statement_open(rule, LIST_AFFECTED, keys), NULL, 0);
		return;
	}
	if (keys.src != NIL)
		(void) write_pairs(rule, REFRESH_SRC, keys);
	if (keys.dst != NIL)
		(void) write_pairs(rule, REFRESH_DST, keys);
}

/*
 * Recompute all the pairs, reporting progress in "worker".  An empty table is filled in bulk if it
 * can be.  The caller checks the final size, as for refresh_keys().
 */
void
refresh_all(Rule *rule, RuleClaim *worker)
{
	int64 total;

	worker->progress = 0;
	statements_forget(rule);
	total = count_rows(rule, COUNT_SRC, PG_INT64_MAX);
	statement_run(rule, REMOVE_ORPHANS, (RuleKeys){0}, 0);
	rule->pairs = count_rows(rule, COUNT_PAIRS, PG_INT64_MAX);
	if (rule->pairs > 0 || !fill_table(rule, worker, total))
	{
		refresh_from_cursor(rule, statement_open(rule, LIST_SRC, (RuleKeys){0}), worker, total);
		statement_run(rule, INDEX_PAIRS, (RuleKeys){0}, 0);
	}
	statements_forget(rule);
	rule->rebuilt_at = GetCurrentTimestamp();
}
