/*
 * refresh.c
 *	  Doing one task of a batch: acting as its subscriber, keeping its events, and judging errors.
 *
 * This runs in a lane's worker or in that worker's sandbox worker, in a REPEATABLE READ transaction
 * whose snapshot is the cut.  Each task has a subtransaction that is always rolled back, so
 * no lock, setting or cursor of one subscriber's is left for the next.  All that the run yields
 * goes into the Task.  Nothing takes effect until the decoder has judged it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_proc.h"
#include "commands/prepare.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "base/attempt.h"
#include "base/compat.h"
#include "base/fault.h"
#include "base/settings.h"
#include "live/catalog/catalog.h"
#include "live/catalog/gucs.h"
#include "live/filter/claims_assume.h"
#include "live/query/depend.h"
#include "live/query/refresh.h"
#include "live/query/refuse.h"
#include "live/resolve/resolve.h"
#include "live/subscription/failure.h"

/* A task's events go to a spool once they are larger than this, or than memory allows. */
#define MAX_RECORD_BYTES (INT64CONST(1024) * 1024)

static int
compare_names(const ListCell *a, const ListCell *b)
{
	return strcmp(lfirst(a), lfirst(b));
}

/* Add names to a SelectSource.settings.  The same list is returned if it covers them already. */
List *
refresh_merge_settings(List *names, List *more)
{
	foreach_ptr(char, name, more)
	{
		if (gucs_is_named_in(names, name))
			continue;
		names = lappend(*name != '\0' ? list_copy(names) : NIL, name);
		list_sort(names, compare_names);
	}
	return names;
}

/* Put one part of the source among the task's changes. */
void
refresh_report_change(Refresh *refresh, TermsPart part)
{
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	terms_set(&refresh->task->changes, part, &refresh->source);
	LWLockRelease(&database->lock);
}

/*
 * True if the query reads any of these settings without having been given the claims for it.  Its
 * result is then of no use, and its members may no longer share a run.
 */
bool
refresh_reads_more(Refresh *refresh, List *names)
{
	List *merged = refresh_merge_settings(refresh->source.settings, names);

	if (merged == refresh->source.settings)
		return false;
	refresh->source.settings = merged;
	refresh_report_change(refresh, TERMS_SETTINGS);
	refresh->result = RUN_READS_MORE;
	return true;
}

/* Lock the tables that the last run read, or return false.  Waiting would hold up other queries. */
static bool
lock_known_tables(const LiveQuery *query)
{
	const DependencySet *set = shmem_address(query->dependencies);

	for (int i = 0; set != NULL && i < set->count; i++)
		if (OidIsValid(set->items[i].relid) &&
			!ConditionalLockRelationOid(set->items[i].relid, AccessShareLock))
			return false;
	return true;
}

/* Move the events so far to a new spool. */
static void
begin_spool(Refresh *refresh)
{
	refresh->file = spool_create(&refresh->task->spool);
	for (int offset = 0; offset < refresh->records.len;)
	{
		EventRecord *record = (EventRecord *) (refresh->records.data + offset);
		Event event = event_read(record);

		spool_write(&refresh->task->spool, refresh->file, &event);
		offset += record->size;
	}
	resetStringInfo(&refresh->records);
}

/* Add an event for Refresh.ids to the task's.  The argument is the Refresh. */
void
refresh_add_event(Event *event, void *arg)
{
	Refresh *refresh = arg;
	int64 limit = Min(setting_bytes(setting_channel_buffer) / 16, shmem_limit() / 256);

	/* A change that a filter has missed keeps the XID and the time of its own commit. */
	if (!FullTransactionIdIsValid(event->commit_pos.xid))
		event->commit_pos = refresh->batch->cut;
	event->commit_pos.lsn = refresh->batch->cut.lsn;
	event->ids = refresh->ids;
	event->nids = refresh->nids;
	if (refresh->file == NULL &&
		refresh->records.len + (int64) event_size(event) > Min(limit, MAX_RECORD_BYTES))
		begin_spool(refresh);
	if (refresh->file != NULL)
		spool_write(&refresh->task->spool, refresh->file, event);
	else
		event_append(event, &refresh->records);
}

/* Put the events in the task. */
void
refresh_end_events(Refresh *refresh)
{
	if (refresh->file != NULL)
		spool_close(refresh->file);
	else if (refresh->records.len > 0)
		refresh->task->records = shmem_copy_bytes(refresh->records.data, refresh->records.len);
}

/*
 * Check what the recording shows, and return whether the run is of use.  Raises an error if it has
 * done what cannot be followed.
 */
bool
refresh_check_run(Refresh *refresh)
{
	const Recording *recording = &refresh->execution.recording;

	if (refresh_reads_more(refresh, calls_list_settings(&recording->calls)))
		return false;
	refuse_unrepeatable_run(recording);
	refresh->cause = CAUSE_UNWATCH;
	refuse_unwatched(depend_list_new_reads(refresh->query, recording->reads));
	refresh->cause = CAUSE_NONE;
	return true;
}

/* Give up the subscriber's settings, but not the role.  Rows are printed under pinned settings. */
void
refresh_resign_claims(const Refresh *refresh)
{
	claims_resign(refresh->level);
	SetUserIdAndSecContext(refresh->source.role,
						   SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
}

/* The body of the task's subtransaction. */
static void
run_task(void *arg)
{
	Refresh *refresh = arg;
	const SelectSource *source = &refresh->source;

	if (!SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(source->role)))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("the subscriber's role has been dropped")));
	if (!lock_known_tables(refresh->query))
	{
		refresh->result = RUN_BLOCKED;
		return;
	}

	refresh->level = claims_assume(source->claims, source->role);
	XactReadOnly = true;
	sandbox_start_clock(refresh->timeout);
	refresh->body(refresh);
	sandbox_stop_clock();
}

/*
 * True if a cached plan may now hold a value that is right only for this subscriber or this moment.
 * The planner evaluates a function that is labelled IMMUTABLE, though it may read a setting, the
 * clock or a table.
 */
static bool
may_have_folded(const Refresh *refresh)
{
	const Recording *recording = &refresh->execution.recording;
	const Calls *calls = &recording->calls;
	bool any_labelled = false;

	foreach_oid(function, calls_list_inspected(calls))
		any_labelled |= !catalog_is_builtin(function) && catalog_function_is_procedural(function) &&
						func_volatile(function) == PROVOLATILE_IMMUTABLE;
	return any_labelled && (recording->others_read || calls->settings != NIL ||
							calls->asks_system_user || calls_read_clock(calls, true));
}

/* Record that the query has failed, with a reason that says what to do. */
static RunResult
fail(Task *task, EventCause cause, const char *message, const char *hint)
{
	const char *detail =
		failure_clip_detail(hint != NULL ? psprintf("%s.  %s", message, hint) : message);

	task->cause = cause;
	task->detail = shmem_copy_bytes(detail, strlen(detail) + 1);
	return RUN_FAILED;
}

/* Decide what an error means for the task. */
static RunResult
judge_error(Refresh *refresh, const ErrorData *error, bool timed_out)
{
	Task *task = refresh->task;
	Failure failure = {error->message, error->sqlerrcode};
	EventCause cause = failure_resolving_cause(failure);

	if (timed_out && !refresh->is_per_row && refresh->timeout < setting_query_timeout)
		return RUN_TOO_SLOW;
	if (refresh->counting && (timed_out || !resolve_was_locked_out(failure)))
		return RUN_UNCOUNTED;
	if (timed_out && refresh->is_per_row)
		return fail(task, CAUSE_ERROR, "pushidx.filter_timeout has passed", NULL);
	if (timed_out)
		return fail(task, CAUSE_ERROR, "the query has run for longer than pushidx.query_timeout",
					"Give it an index or a narrower condition, or raise that setting.");

	/* These are not the query's fault. */
	if (!resolve_error_is_mimicked(error) &&
		(resolve_was_locked_out(failure) ||
		 (task->spool.id != 0 && spool_was_crowded(&task->spool, &(Spool){0}, error->sqlerrcode))))
		return RUN_BLOCKED;

	/* The message could tell of a row that the subscriber may no longer see. */
	if (refresh->is_comparing)
		return RUN_RESHAPED;

	/* A function may have failed for want of a claim. */
	if ((refresh->execution.recording.calls.uses & USES_FUNCTIONS) != 0 &&
		refresh_reads_more(refresh, list_make1("")))
		return RUN_READS_MORE;
	if (refresh->cause != CAUSE_NONE &&
		error->sqlerrcode == ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE)
		cause = refresh->cause;
	return fail(task, error->sqlerrcode == ERRCODE_DISK_FULL ? CAUSE_OVERFLOW : cause,
				error->message, error->hint);
}

/* False if this process has defined a setting that the task's query must find undefined. */
bool
refresh_suits_process(const Task *task)
{
	const QueryTerms *terms = &((LiveQuery *) shmem_address(task->query))->terms;
	List *settings = terms_read_strings(terms, TERMS_SETTINGS);

	return claims_suit_reads(settings != NIL ? terms_read_strings(terms, TERMS_CLAIMS) : NIL,
							 settings);
}

/* Do a task, and leave its outcome in it.  This allocates freely in the current memory context. */
void
refresh_task(const Batch *batch, Task *task, RefreshBody body)
{
	const LiveQuery *query = shmem_address(task->query);
	Refresh refresh = {batch,
					   task,
					   query,
					   task->nholders > 0 ? shmem_address(query->baseline) : NULL,
					   terms_read(&query->terms),
					   setting_query_timeout,
					   RUN_SUCCEEDED,
					   .body = body};
	Attempt attempt;
	bool timed_out;

	if (batch->lane == LANE_COMMON)
		refresh.timeout = Min(refresh.timeout, setting_filter_timeout);
	task->result = RUN_ABORTED;
	task->due_at = DT_NOEND;
	task->started_at = GetCurrentTimestamp();
	initStringInfo(&refresh.records);
	fault_point("refresh");

	attempt = attempt_run(run_task, &refresh);
	timed_out = sandbox_clear_clock();
	claims_forget();
	attempt_undo(&attempt);

	/* A run that fails may have called users' code before its recording began. */
	if (attempt.error != NULL || refresh.result != RUN_SUCCEEDED ||
		(refresh.execution.recording.calls.uses & (USES_FUNCTIONS | USES_TYPES)) != 0)
	{
		sandbox_tidy();
		DropAllPreparedStatements();
		statement_note_function_plans();
		if (may_have_folded(&refresh))
			ResetPlanCache();
	}

	task->duration = Max(GetCurrentTimestamp() - task->started_at, 1);
	task->result =
		attempt.error != NULL ? judge_error(&refresh, attempt.error, timed_out) : refresh.result;
}
