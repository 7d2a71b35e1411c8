/*
 * load.c
 *	  The reader's side of a load, which brings subscriptions the rows that they should have.
 *
 * Everything here runs in the channel's reader, which is a backend in receive() or, for a durable
 * channel, the loader.  The functions take Database.lock themselves.  Initial rows, resets, binds
 * and unbinds are all served in these steps:
 *
 * 1. The reader locks the tables, takes a snapshot that keeps old rows from being removed, and asks
 *    the decoder for a cut.
 * 2. Between two transactions, the decoder writes a load plan (load_plan.c), queues an open
 *    placeholder, and makes the subscriptions live.  Their changes now queue up behind the
 *    placeholder.
 * 3. The reader runs the plan's queries (fetch.c) as of the cut (cut.c), writes the rows to a
 *    spool, and fills the placeholder with the spool.  A query that must not see the reader's
 *    session goes to a sandbox worker (offload.c).
 * 4. If some queries failed, or the reader was interrupted, the decoder fills the placeholder
 *    instead.  It puts "end" or "reset" for the affected subscriptions in front, and removes their
 *    changes from the events that follow.
 *
 * The decoder's side is in live/decoder/load_cut.c.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/fault.h"
#include "base/local.h"
#include "base/wait.h"
#include "live/load/cut.h"
#include "live/load/load.h"
#include "live/load/offload.h"
#include "live/sandbox/remote.h"
#include "live/subscription/failure.h"
#include "live/subscription/trouble.h"

/* The load that this process has asked for, and must finish or give up. */
static Channel *loading;			/* NULL if there is none */
static SubTransactionId loading_in; /* the subtransaction that asked */
static Spool spool;					/* the rows so far */

/* Return the distinct OIDs of the tables of the channel's due subscriptions. */
static List *
list_due_tables(Channel *channel)
{
	HTAB *seen = HASH_CREATE("pushidx due tables", 8, Oid, Oid, CurrentMemoryContext);
	List *relids = NIL;
	dsa_pointer last_template = InvalidDsaPointer;

	LWLockAcquire(&database->lock, LW_SHARED);
	shared_list_foreach(pointer, &channel->due)
	{
		Subscription *sub = shmem_address(pointer);
		bool found = true;

		if (sub->template != last_template)
			(void) hash_search(seen, &subscription_template(sub)->relid, HASH_ENTER, &found);
		if (!found)
			relids = lappend_oid(relids, subscription_template(sub)->relid);
		last_template = sub->template;
	}
	LWLockRelease(&database->lock);
	return relids;
}

/* Lock a relation if that needs no wait, and add it to the list of those to unlock. */
static bool
try_lock(Oid relid, List **locked)
{
	if (!ConditionalLockRelationOid(relid, AccessShareLock))
		return false;
	*locked = lappend_oid(*locked, relid);
	return true;
}

/*
 * Lock a table or partition and its indexes, without waiting.  Returns false if that fails.
 *
 * It also fails if this transaction has the table locked exclusively.  The transaction may then
 * have truncated or rewritten the table, which puts the committed rows out of reach.
 */
static bool
try_lock_member(Oid relid, List **locked)
{
	List *indexes;
	Relation rel;

	if (CheckRelationOidLockedByMe(relid, AccessExclusiveLock, false) || !try_lock(relid, locked) ||
		(rel = RelationIdGetRelation(relid)) == NULL)
		return false;
	indexes = RelationGetIndexList(rel);
	RelationClose(rel);
	foreach_oid(index_oid, indexes)
		if (!try_lock(index_oid, locked))
			return false;
	return true;
}

/*
 * Lock every relation that the planner will lock for a query on this table, or return false.
 * Waiting for a lock would hold up the channel's other events.
 */
static bool
try_lock_table(Oid relid, List **locked)
{
	if (!try_lock(relid, locked))
		return false;
	foreach_oid(member, table_describe_cached(relid)->members)
		if (!try_lock_member(member, locked))
			return false;
	return true;
}

/* True if the decoder has seen the request for a cut, and waits for a refresh to end first. */
static bool
is_deferred(const Channel *channel)
{
	bool deferred;

	LWLockAcquire(&database->lock, LW_SHARED);
	deferred = channel->load.state == LOAD_REQUESTED && channel->load.deferred;
	LWLockRelease(&database->lock);
	return deferred;
}

/*
 * Ask the decoder for a cut that serves these tables, and wait until the deadline.  Returns true if
 * the decoder has made the cut and written a plan.  Otherwise the request has been withdrawn.
 */
static bool
request_cut(Channel *channel, List *relids, TimestampTz deadline)
{
	ChannelLoad *load = &channel->load;
	bool is_cut;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	load->state = LOAD_REQUESTED;
	load->deferred = false;
	channel_set_work_list(channel, WORK_CUT, true);
	load->request = database_request_round(database);
	load->ntables = 0;
	foreach_oid(relid, relids)
		load->tables[load->ntables++] = relid;
	loading = channel;
	loading_in = GetCurrentSubTransactionId();
	LWLockRelease(&database->lock);

	trouble_await_decoder(load->request, deadline);
	ConditionVariablePrepareToSleep(&channel->queue.changed);
	while (is_deferred(channel) && wait_on(&channel->queue.changed, deadline, LONG_MAX, WAIT_SYNC))
		;
	ConditionVariableCancelSleep();

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	is_cut = load->state == LOAD_CUT;
	if (!is_cut)
	{
		channel_clear_load(channel);
		loading = NULL;
	}
	LWLockRelease(&database->lock);
	return is_cut;
}

/*
 * Return the item's table, or NULL if the table or anything else that the item's template depends
 * on has changed since the cut.  The policies may have: the rows are right for the cut, and the
 * subscription catches up from the commit that changed them.
 */
static const TableInfo *
table_if_unchanged(const LoadItem *item)
{
	const TableInfo *table;

	AcceptInvalidationMessages();
	table = table_describe_cached(item->template->relid);
	if (template_check(item->template, table).message != NULL ||
		template_digest(item->template, table) + table->storage_digest != item->digest)
		return NULL;
	return table;
}

/*
 * Spool an item's rows and return true.  If that fails, take them out of the spool again, append
 * the "reset" or "end" for the item's subscriptions to "failures", and return false.
 *
 * The catalog is checked both before and after the query, since the table's lock does not keep
 * functions, types or roles from changing.
 */
static bool
load_item(const LoadItem *item, const FetchTarget *target, StringInfo failures)
{
	const TableInfo *table = table_if_unchanged(item);
	Spool before = *target->spool;
	Failure failure = {0};
	bool interrupted = false;
	Event event = {.relid = item->template->relid,
				   .commit_pos = target->cut,
				   .nids = item->nids,
				   .ids = item->ids};

	if (table != NULL)
		failure = offload_item(item, table, target, &interrupted);

	if (table == NULL || table_if_unchanged(item) == NULL)
	{
		/*
		 * If the change ends the subscriptions, the decoder sends "end" when it reaches the change.
		 */
		event.op = EVENT_RESET;
		event.cause = CAUSE_SCHEMA;
		event.texts[FIELD_DETAIL] = event_text("the table changed while its rows were loaded");
	}
	else if (interrupted)
	{
		event.op = EVENT_RESET;
		event.cause = CAUSE_ERROR;
		event.texts[FIELD_DETAIL] = event_text(failure.message);
	}
	else if (failure.message != NULL)
	{
		/* If the item failed only because other rows had taken the room, reset to try again. */
		event.op =
			spool_was_crowded(target->spool, &before, failure.sqlerrcode) ? EVENT_RESET : EVENT_END;
		event.cause = failure.sqlerrcode == ERRCODE_CONFIGURATION_LIMIT_EXCEEDED ||
							  failure.sqlerrcode == ERRCODE_DISK_FULL
						  ? CAUSE_OVERFLOW
						  : failure_routing_cause(failure);
		event.texts[FIELD_DETAIL] = event_text(failure_clip_detail(failure.message));
	}
	else
		return true;

	spool_rewind(target->spool, target->file, &before);
	event_append(&event, failures);
	return false;
}

/* Spool one "ready" for each table of the loaded items, which are grouped by table. */
static void
spool_ready(List *loaded, const FetchTarget *target, bool is_boundary)
{
	StringInfoData ids;

	initStringInfo(&ids);
	foreach_ptr(const LoadItem, item, loaded)
	{
		const LoadItem *next =
			item != llast(loaded) ? list_nth(loaded, foreach_current_index(item) + 1) : NULL;
		Event event = {.op = EVENT_READY,
					   .last_in_xact = next == NULL && is_boundary,
					   .relid = item->template->relid,
					   .commit_pos = target->cut};

		appendBinaryStringInfo(&ids, (const char *) item->ids, item->nids * sizeof(int64));
		if (next != NULL && next->template->relid == event.relid)
			continue;
		event.ids = (int64 *) ids.data;
		event.nids = event_sort_ids(&ids);
		spool_write(target->spool, target->file, &event);
		resetStringInfo(&ids);
	}
}

/*
 * Run the channel's plan as of its cut, into a new spool.  Returns the events for the items that
 * failed.  "before" is as for cut_snapshot().
 */
static StringInfo
run_plan(Channel *channel, Snapshot before)
{
	MemoryContext item_context = CHILD_CONTEXT("pushidx load item");
	FetchTarget target = {cut_snapshot(before, channel->load.cut.lsn), channel->load.cut, &spool};
	StringInfo failures = makeStringInfo();
	List *loaded = NIL;
	int level;

	Assert(target.snapshot != NULL);
	fault_point("load");
	target.file = spool_create(&spool);
	level = sandbox_pin_settings();
	foreach_ptr(LoadItem, item, load_plan_read(channel->load.plan))
	{
		MemoryContext caller = MemoryContextSwitchTo(item_context);
		bool ok = load_item(item, &target, failures);

		MemoryContextSwitchTo(caller);
		MemoryContextReset(item_context);
		if (ok)
			loaded = lappend(loaded, item);
	}
	AtEOXact_GUC(false, level);

	spool_ready(loaded, &target, channel->load.is_boundary);
	spool_close(target.file);
	UnregisterSnapshot(target.snapshot);
	return failures;
}

/*
 * Fill the placeholder with the spool.  If any item failed, hand the spool and the failures to the
 * decoder instead, and wait until the deadline for it to deal with them.
 */
static void
finish_load(Channel *channel, StringInfo failures, TimestampTz deadline)
{
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if (failures->len > 0)
	{
		channel->load.failures = shmem_copy_bytes(failures->data, failures->len);
		channel->load.spool = spool;
		channel->load.state = LOAD_FAILED;
	}
	else
	{
		/* If the channel has overflowed since the cut, the placeholder is gone. */
		if (!queue_fill_load(&channel->queue, &spool))
			spool_delete(&spool);
		channel_clear_load(channel);
	}
	spool = (Spool){0};
	loading = NULL;
	LWLockRelease(&database->lock);

	if (failures->len > 0)
		trouble_await_decoder(database_request_round(database), deadline);
}

/*
 * Load the rows of the channel's due subscriptions, as many as one cut serves.  The caller is the
 * channel's reader, in a transaction.
 *
 * The deadline limits the waits for the decoder, and not the queries.  Tables that cannot be locked
 * at once are left for another call.
 */
LoadOutcome
load_due_rows(Channel *channel, TimestampTz deadline)
{
	MemoryContext context = CHILD_CONTEXT("pushidx load");
	MemoryContext caller = MemoryContextSwitchTo(context);
	TimestampTz start = GetCurrentTimestamp();
	List *relids = NIL;
	List *locked = NIL;
	LoadOutcome outcome = LOAD_PUT_OFF;

	Assert(channel->reader == MyProcPid);
	foreach_oid(relid, list_due_tables(channel))
		if (list_length(relids) < MAX_CUT_TABLES && try_lock_table(relid, &locked))
			relids = lappend_oid(relids, relid);
	if (relids != NIL && (relids = offload_prepare(channel, relids)) == NIL)
		outcome = LOAD_NO_WORKER;

	/* A full disk puts the load off, as a locked table does. */
	if (relids != NIL && spool_check_disk())
	{
		Snapshot before = RegisterSnapshot(GetLatestSnapshot());

		if (request_cut(channel, relids, deadline))
		{
			StringInfo failures = run_plan(channel, before);

			outcome = LOAD_DONE;
			finish_load(channel, failures, deadline + (GetCurrentTimestamp() - start));
		}
		UnregisterSnapshot(before);
	}

	remote_release();
	foreach_oid(relid, locked)
		UnlockRelationOid(relid, AccessShareLock);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return outcome;
}

/*
 * At the abort of a transaction or subtransaction, give up a load that began in it.  If the cut has
 * been made, the decoder then resets all the subscriptions of the plan.
 */
void
load_abort(SubTransactionId subid)
{
	if (loading == NULL || loading_in < subid)
		return;
	spool_delete(&spool);
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	loading->load.state = loading->load.state == LOAD_CUT ? LOAD_FAILED : LOAD_IDLE;
	LWLockRelease(&database->lock);
	loading = NULL;
	(void) database_request_round(database);
}
