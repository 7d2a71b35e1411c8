/*
 * rerun.c
 *	  The body of a task for a live query: running it again, and comparing with its baseline.
 */
#include "postgres.h"

#include "live/query/rerun.h"

#include "base/compat.h"
#include "live/catalog/premise.h"
#include "live/channel/room.h"
#include "live/query/depend.h"
#include "live/query/diff.h"
#include "live/query/tally.h"

/* Raise an error unless the channel's owner has room for something to grow to this size. */
static void
require_growth(const Refresh *refresh, Size before, Size after)
{
	if (after <= before)
		return;
	LWLockAcquire(&database->lock, LW_SHARED);
	room_require(refresh->task->owner, after - before, ROOM_GROWTH);
	LWLockRelease(&database->lock);
}

/*
 * Get a counter's result from its tally, or else from its table, and put the new tally in the task.
 */
static void
run_counter(Refresh *refresh)
{
	Task *task = refresh->task;
	const Tally *old = shmem_address(refresh->query->tally);
	List *params = refresh->source.params;
	StringInfo tally = NULL;

	if (task->from_tally)
		tally = tally_advance(refresh->statement, params, old, task->rows, &refresh->execution);
	task->from_tally = tally != NULL;
	if (tally == NULL && !task->may_seed)
	{
		refresh->result = RUN_TOO_SLOW;
		return;
	}
	if (tally == NULL)
		tally = tally_seed(refresh->statement, params, &refresh->execution);

	require_growth(refresh, old != NULL ? old->size : 0, tally->len);
	((Tally *) tally->data)->size = tally->len;
	task->tally = shmem_alloc(ACCOUNT_SUBSCRIPTIONS, tally->len);
	memcpy(shmem_address(task->tally), tally->data, tally->len);
}

/* The sandbox body that runs the query.  It sets the result if that is of no use. */
static void
run_query(void *arg)
{
	Refresh *refresh = arg;

	refresh->statement = statement_prepare(&refresh->source);
	if (refresh->held != NULL && refresh->held->shape != refresh->statement->shape)
	{
		refresh->result = RUN_RESHAPED;
		return;
	}
	if (refresh_reads_more(refresh, calls_list_settings(&refresh->statement->calls)))
		return;

	refresh->counting = refresh->task->may_count;
	if (refresh->counting && counter_find(refresh->statement) != NULL)
		run_counter(refresh);
	else
	{
		refresh->counting = refresh->task->from_tally = false;
		statement_execute(refresh->statement, refresh->source.params, false, &refresh->execution);
	}
	refresh->counting = false;
	if (refresh->result == RUN_SUCCEEDED)
		(void) refresh_check_run(refresh);
}

/* Report what the names in the text mean now, if that has changed. */
static void
note_premises(Refresh *refresh)
{
	List *premises = refresh->statement->premises;
	bool same = list_length(premises) == list_length(refresh->source.premises);

	foreach_ptr(const Premise, premise, same ? premises : NIL)
	{
		const Premise *former = list_nth(refresh->source.premises, foreach_current_index(premise));

		same &= premise->size == former->size && memcmp(premise, former, premise->size) == 0;
	}
	refresh->source.premises = premises;
	if (!same)
		refresh_report_change(refresh, TERMS_PREMISES);
}

/* Put a new baseline in the task, if the channel's owner has room for what it adds. */
static void
share_baseline(Refresh *refresh, StringInfo baseline)
{
	require_growth(refresh, refresh->held != NULL ? refresh->held->size : 0, baseline->len);
	refresh->task->baseline = baseline_share(baseline);
}

/* The sandbox body that compares the result with the baseline, and writes the events. */
static void
write_events(void *arg)
{
	Refresh *refresh = arg;
	Task *task = refresh->task;
	Diff *diff = diff_compute(refresh->statement, &refresh->execution, refresh->held);
	StringInfo baseline = diff_baseline(diff);

	if (baseline != NULL)
		share_baseline(refresh, baseline);
	refresh->ids = shmem_address(task->ids.data);
	if ((refresh->nids = task->nholders) > 0 && baseline != NULL)
		diff_send_changes(diff, refresh_add_event, refresh);
	refresh->ids += task->nholders;
	if ((refresh->nids = task->nnewcomers) > 0)
		diff_send_rows(diff, refresh_add_event, refresh);
	refresh_end_events(refresh);
}

/* The RefreshBody for a query. */
void
rerun_query(Refresh *refresh)
{
	sandbox_run_inline(run_query, refresh);
	if (refresh->result == RUN_SUCCEEDED)
	{
		if (!refresh->task->from_tally)
			depend_register(refresh->task, &refresh->source, refresh->statement,
							&refresh->execution.recording);
		note_premises(refresh);
		refresh_resign_claims(refresh);
		sandbox_run_inline(write_events, refresh);
	}
	if (refresh->execution.rows != NULL)
		tuplestore_end(refresh->execution.rows);
}
