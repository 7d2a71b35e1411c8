/*
 * offload.c
 *	  Running an item of a load in the reader if that is harmless, and else in a sandbox worker.
 *
 * The reader keeps the locks, the cut and the spool in either case.  The worker borrows its
 * snapshot, runs the query, and sends the rows back one by one.
 *
 * The planner also runs code that no template shows: it folds the constants in a table's index
 * expressions, partition keys and statistics.  So the reader's query is stopped before it would
 * call a function that a user wrote, and the worker then takes over.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/pack.h"
#include "live/filter/harmless.h"
#include "live/load/offload.h"
#include "live/sandbox/remote.h"
#include "live/subscription/enter.h"

/* To look at more before a cut would cost more than asking for a worker after it. */
#define MAX_TEMPLATES_JUDGED 256

typedef struct Transfer
{
	const LoadItem *item;
	const FetchTarget *target;
	StringInfo result; /* NULL if the worker has gone */
} Transfer;

/* Tables for which the planner has turned out to run users' code. */
static List *suspect_tables;

/* Until then, a load that found no worker after its cut does not wait again for each item. */
static TimestampTz impatient_until;

static bool
needs_worker(const Template *template, const TableInfo *table)
{
	return template->initial && table->problem.message == NULL &&
		   (list_member_oid(suspect_tables, table->relid) || !harmless_load(template, table));
}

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
		if (list_length(copies) == MAX_TEMPLATES_JUDGED)
			break;
	}
	LWLockRelease(&database->lock);
	return copies;
}

List *
offload_prepare(Channel *channel, List *relids)
{
	List *remote = NIL;
	ListCell *cell;

	if (sandbox_is_isolated())
		return relids;
	foreach(cell, copy_due_templates(channel, relids))
	{
		const Template *template = lfirst(cell);

		if (needs_worker(template, table_describe_cached(template->relid)))
			remote = list_append_unique_oid(remote, template->relid);
	}

	/* A worker that waited for a decoder could be holding the very process that it lacks. */
	if (remote == NIL || (database_has_decoder() && remote_acquire(0)))
		return relids;
	return list_difference_oid(relids, remote);
}

static void
put_values(StringInfo request, ValueList list)
{
	const char *end = list.values;

	for (int i = 0; i < list.count; i++)
		(void) pack_next(&end);
	remote_put(request, &list.count, sizeof(list.count));
	remote_put(request, list.values, end - list.values);
}

static ValueList
get_values(StringInfo request)
{
	int count = *(int *) remote_get(request, NULL);

	return (ValueList){remote_get(request, NULL), count};
}

static void
put_snapshot(StringInfo request, Snapshot snapshot)
{
	Size size = EstimateSnapshotSpace(snapshot);
	char *bytes = palloc0(size);

	SerializeSnapshot(snapshot, bytes);
	remote_put(request, bytes, size);
}

/*
 * Make the reader's snapshot the active one, under the protection of the reader's xmin.  A cut can
 * list more transactions than a transaction's own snapshot has room for, so that gets none of them.
 */
static Snapshot
get_snapshot(StringInfo request)
{
	Snapshot snapshot = RestoreSnapshot(remote_get(request, NULL));
	SnapshotData bounds = *snapshot;

	bounds.xcnt = 0;
	bounds.subxcnt = 0;
	RestoreTransactionSnapshot(&bounds, MyProc->lockGroupLeader);
	PushActiveSnapshot(snapshot);
	return snapshot;
}

static void
spool_part(void *data, void *arg)
{
	const Transfer *transfer = arg;
	Event event = event_read(data);

	event.commit_pos = transfer->target->cut;
	event.nids = transfer->item->nids;
	event.ids = transfer->item->ids;
	spool_write(transfer->target->spool, transfer->target->file, &event);
}

static void
transfer_rows(void *arg)
{
	Transfer *transfer = arg;
	const LoadItem *item = transfer->item;
	StringInfo request = makeStringInfo();

	put_snapshot(request, transfer->target->snapshot);
	remote_put(request, item->template, item->template->size);
	put_values(request, (ValueList){item->constants, item->template->nconstants});
	put_values(request, item->entering);
	put_values(request, item->leaving);
	transfer->result = remote_call(REMOTE_FETCH, request, spool_part, transfer);
	spool_flush(transfer->target->file);
}

void
offload_serve(StringInfo request, StringInfo result)
{
	FetchTarget target = {.snapshot = get_snapshot(request)};
	LoadItem item = {.template = remote_get(request, NULL), .ids = &(int64){0}};
	const TableInfo *table;
	Failure failure;

	item.constants = get_values(request).values;
	item.entering = get_values(request);
	item.leaving = get_values(request);

	/* The reader judges afterwards whether the table has changed, and what follows from that. */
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

static bool
acquire_worker(void)
{
	TimestampTz now = GetCurrentTimestamp();

	if (remote_acquire(
			now < impatient_until ? now : TimestampTzPlusMilliseconds(now, DECODER_PATIENCE_MS)))
		return true;
	impatient_until = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DECODER_PATIENCE_MS);
	return false;
}

static Failure
fetch_remotely(const LoadItem *item, const FetchTarget *target, bool *interrupted)
{
	Transfer transfer = {item, target};
	Failure failure;

	if ((*interrupted = !acquire_worker()))
		return (Failure){"no background worker was free for the load"};

	/* The sandbox tells a full spool, which fails the item, from a cancel, which fails the call. */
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

Failure
offload_item(const LoadItem *item, const TableInfo *table, const FetchTarget *target,
			 bool *interrupted)
{
	Spool before = *target->spool;
	Oid relid = table->relid;
	MemoryContext caller;
	Failure failure;

	*interrupted = false;
	if (!sandbox_is_isolated() && needs_worker(item->template, table))
		return fetch_remotely(item, target, interrupted);
	if (!(failure = fetch_item(item, table, target)).needs_isolation)
		return failure;

	caller = MemoryContextSwitchTo(TopMemoryContext);
	suspect_tables = lappend_oid(suspect_tables, relid);
	MemoryContextSwitchTo(caller);
	spool_rewind(target->spool, target->file, &before);
	return fetch_remotely(item, target, interrupted);
}
