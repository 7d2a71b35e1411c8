/*
 * offload.c
 *	  Deciding which process runs a load's query, and having a sandbox worker run it.
 *
 * A backend runs a query itself only if the query is harmless, in the sense of
 * live/filter/harmless.h.  Any other query goes to the backend's sandbox worker, which borrows the
 * backend's snapshot and sends the rows back one by one.  The backend keeps the locks, the cut and
 * the spool in either case.  The worker keeps a subscriber's code from seeing the backend's
 * session.  The loader has no user's session, and so runs every query itself.
 *
 * The planner also runs code that no template shows: it folds the constants in a table's index
 * expressions, partition keys and statistics.  So a backend's query is stopped before it would call
 * a function that a user wrote, and is then run again in the worker.
 *
 * offload_serve() and the functions that read its request run in the worker.  The others run in the
 * channel's reader.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/pack.h"
#include "live/filter/harmless.h"
#include "live/load/cut.h"
#include "live/load/offload.h"
#include "live/sandbox/remote.h"
#include "live/subscription/enter.h"

/*
 * offload_prepare() checks at most this many templates before a cut.  Checking more would cost more
 * than asking for a sandbox worker after the cut.
 */
#define MAX_TEMPLATES_CHECKED 256

/* One item that the worker is fetching, as the reader sees it. */
typedef struct Transfer
{
	const LoadItem *item;
	const FetchTarget *target;
	StringInfo result; /* NULL if the worker has gone */
} Transfer;

/* The OIDs of the tables for which the planner has turned out to call users' functions. */
static List *tables_needing_worker;

/* After a wait for a worker has failed, further items do not wait again until this time. */
static TimestampTz no_wait_until;

/* True if it is known, without planning the query, that a backend must not load this template. */
static bool
needs_worker(const Template *template, const TableInfo *table)
{
	return template->initial && table->problem.message == NULL &&
		   (list_member_oid(tables_needing_worker, table->relid) ||
			!harmless_load(template, table));
}

/*
 * Return copies of the distinct templates of the channel's due subscriptions on these tables, up to
 * MAX_TEMPLATES_CHECKED.  Takes Database.lock.
 */
static List *
copy_due_templates(Channel *channel, List *relids)
{
	List *seen = NIL;
	List *copies = NIL;

	LWLockAcquire(&database->lock, LW_SHARED);
	shared_list_foreach(pointer, &channel->due)
	{
		const Template *template = subscription_template(shmem_address(pointer));

		if (list_member_ptr(seen, template) || !list_member_oid(relids, template->relid))
			continue;
		seen = lappend(seen, (void *) template);
		copies = lappend(copies, template_copy(template));
		if (list_length(copies) == MAX_TEMPLATES_CHECKED)
			break;
	}
	LWLockRelease(&database->lock);
	return copies;
}

/*
 * Before a cut, return those of these locked tables whose rows can be loaded now.  If some tables
 * need a sandbox worker, one is acquired; if none is free, those tables are left out.  The caller
 * calls remote_release() after the load.
 */
List *
offload_prepare(Channel *channel, List *relids)
{
	List *remote = NIL;

	if (sandbox_is_isolated())
		return relids;
	foreach_ptr(const Template, template, copy_due_templates(channel, relids))
		if (needs_worker(template, table_describe_cached(template->relid)))
			remote = list_append_unique_oid(remote, template->relid);

	/*
	 * Take no worker while there is no decoder, since the decoder may need that worker's process
	 * slot to start.
	 */
	if (remote == NIL || (database_has_decoder() && remote_acquire(0)))
		return relids;
	return list_difference_oid(relids, remote);
}

/* Append a list of packed values to a request. */
static void
put_values(StringInfo request, ValueList list)
{
	const char *end = list.values;

	for (int i = 0; i < list.count; i++)
		(void) pack_next(&end);
	remote_put(request, &list.count, sizeof(list.count));
	remote_put(request, list.values, end - list.values);
}

/* Read what put_values() appended. */
static ValueList
get_values(StringInfo request)
{
	int count = *(int *) remote_get(request, NULL);

	return (ValueList){remote_get(request, NULL), count};
}

/*
 * Spool one event from the worker, after adding the ids and the position, which the worker lacks.
 */
static void
spool_remote_row(void *data, void *arg)
{
	const Transfer *transfer = arg;
	Event event = event_read(data);

	event.commit_pos = transfer->target->cut;
	event.nids = transfer->item->nids;
	event.ids = transfer->item->ids;
	spool_write(transfer->target->spool, transfer->target->file, &event);
}

/* Send the item to the worker, and spool the rows that come back.  The argument is a Transfer. */
static void
transfer_rows(void *arg)
{
	Transfer *transfer = arg;
	const LoadItem *item = transfer->item;
	StringInfo request = makeStringInfo();

	cut_put_snapshot(request, transfer->target->snapshot);
	remote_put(request, item->template, item->template->size);
	put_values(request, (ValueList){item->constants, item->template->nconstants});
	put_values(request, item->entering);
	put_values(request, item->leaving);
	transfer->result = remote_call(REMOTE_FETCH, request, spool_remote_row, transfer);
	spool_flush(transfer->target->file);
}

/*
 * In the sandbox worker, fetch the item that transfer_rows() has sent.  The rows go to the reader
 * as they are found.  The result is the Failure, followed by its message if it has one.
 */
void
offload_serve(StringInfo request, StringInfo result)
{
	FetchTarget target = {.snapshot = cut_get_snapshot(request)};
	LoadItem item = {.template = remote_get(request, NULL), .ids = &(int64){0}};
	const TableInfo *table;
	Failure failure;

	item.constants = get_values(request).values;
	item.entering = get_values(request);
	item.leaving = get_values(request);

	/* The reader checks afterwards whether the table has changed, and acts on that. */
	LockRelationOid(item.template->relid, AccessShareLock);
	table = table_describe_cached(item.template->relid);
	if (table->problem.message != NULL)
		failure = (Failure){pstrdup(table->problem.message), table->problem.sqlerrcode};
	else
		failure = fetch_item(&item, table, &target);
	PopActiveSnapshot();

	remote_put(result, &failure, sizeof(failure));
	if (failure.message != NULL)
		remote_put(result, failure.message, strlen(failure.message) + 1);
}

/* Acquire a sandbox worker after the cut.  Returns false if none became free in time. */
static bool
acquire_worker(void)
{
	TimestampTz now = GetCurrentTimestamp();

	if (remote_acquire(now < no_wait_until ? now
										   : TimestampTzPlusMilliseconds(now, DECODER_PATIENCE_MS)))
		return true;
	no_wait_until = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DECODER_PATIENCE_MS);
	return false;
}

/* Have the sandbox worker fetch the item.  The results are as for offload_item(). */
static Failure
fetch_remotely(const LoadItem *item, const FetchTarget *target, bool *interrupted)
{
	Transfer transfer = {item, target};
	Failure failure;

	if ((*interrupted = !acquire_worker()))
		return (Failure){"no background worker was free for the load"};

	/* The sandbox catches a full spool, which fails only the item, but lets a cancel through. */
	failure = sandbox_run((Persona){SANDBOX_NOBODY}, transfer_rows, &transfer);
	if (failure.message != NULL)
		return failure;
	if ((*interrupted = transfer.result == NULL))
		return (Failure){"the worker that ran the load was stopped"};

	failure = *(Failure *) remote_get(transfer.result, NULL);
	if (failure.message != NULL)
		failure.message = remote_get(transfer.result, NULL);
	return failure;
}

/*
 * Do what fetch_item() does, in this process or in its sandbox worker.
 *
 * *interrupted is set if the item failed because no worker was free or the worker was stopped.
 * That is not the subscriptions' fault, so the caller resets them and does not end them.
 */
Failure
offload_item(const LoadItem *item, const TableInfo *table, const FetchTarget *target,
			 bool *interrupted)
{
	Spool before = *target->spool;
	MemoryContext caller;
	Failure failure;

	*interrupted = false;
	if (!sandbox_is_isolated() && needs_worker(item->template, table))
		return fetch_remotely(item, target, interrupted);
	if (!(failure = fetch_item(item, table, target)).needs_isolation)
		return failure;

	caller = MemoryContextSwitchTo(TopMemoryContext);
	tables_needing_worker = lappend_oid(tables_needing_worker, item->template->relid);
	MemoryContextSwitchTo(caller);
	spool_rewind(target->spool, target->file, &before);
	return fetch_remotely(item, target, interrupted);
}
