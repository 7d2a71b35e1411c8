/*
 * load.c
 *	  The reader's side of a load.
 *
 * Initial rows, resets, binds and unbinds are all served this way:
 *
 * 1. The reader locks the tables, takes a snapshot, and asks for a cut.
 * 2. Between two transactions, the decoder makes the subscriptions live, queues an open
 *	  placeholder, and writes an order.  Their changes now queue up behind it.
 * 3. The reader runs their queries as of the cut, into a spool, and fills the
 *	  placeholder with that.  A query that must not see its session goes to a worker.
 * 4. If some failed, or the reader was interrupted, the decoder fills it instead, with
 *	  their "end" or "reset" in front, and strikes their changes from what follows.
 *
 * The decoder's side is in load_cut.c.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/fault.h"
#include "live/load/cut.h"
#include "live/load/load.h"
#include "live/load/offload.h"
#include "live/sandbox/remote.h"
#include "live/subscription/failure.h"
#include "live/subscription/trouble.h"

/* The load that this backend has asked for, and must see through or give up. */
static Channel *loading;
static SubTransactionId loading_in;
static Spool spool;

static List *
list_due_tables(Channel *channel)
{
	HASHCTL control = {
		.keysize = sizeof(Oid), .entrysize = sizeof(Oid), .hcxt = CurrentMemoryContext};
	HTAB *seen =
		hash_create("pushidx due tables", 8, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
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

static bool
try_lock(Oid relid, List **locked)
{
	if (!ConditionalLockRelationOid(relid, AccessShareLock))
		return false;
	*locked = lappend_oid(*locked, relid);
	return true;
}

/* If our own transaction has truncated or rewritten it, its committed rows are out of reach. */
static bool
try_lock_member(Oid relid, List **locked)
{
	List *indexes;
	Relation rel;
	ListCell *cell;

	if (CheckRelationOidLockedByMe(relid, AccessExclusiveLock, false) || !try_lock(relid, locked) ||
		(rel = RelationIdGetRelation(relid)) == NULL)
		return false;
	indexes = RelationGetIndexList(rel);
	RelationClose(rel);
	foreach(cell, indexes)
		if (!try_lock(lfirst_oid(cell), locked))
			return false;
	return true;
}

/* Lock all that the planner will, or return false: waiting would hold up other events. */
static bool
try_lock_table(Oid relid, List **locked)
{
	ListCell *cell;

	if (!try_lock(relid, locked))
		return false;
	foreach(cell, table_describe_cached(relid)->members)
		if (!try_lock_member(lfirst_oid(cell), locked))
			return false;
	return true;
}

/* Returns once the decoder has cut, or with false once it can no longer do so. */
static bool
request_cut(Channel *channel, List *relids, TimestampTz deadline)
{
	ChannelLoad *load = &channel->load;
	ListCell *cell;
	bool is_cut;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	load->state = LOAD_REQUESTED;
	channel_set_work_list(channel, WORK_CUT, true);
	load->request = database_request_round(database);
	load->ntables = 0;
	foreach(cell, relids)
		load->tables[load->ntables++] = lfirst_oid(cell);
	loading = channel;
	loading_in = GetCurrentSubTransactionId();
	LWLockRelease(&database->lock);

	trouble_await_decoder(load->request, deadline);

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	is_cut = load->state == LOAD_CUT;
	if (!is_cut)
	{
		load->state = LOAD_IDLE;
		loading = NULL;
	}
	LWLockRelease(&database->lock);
	return is_cut;
}

/* The table, if it and all else that the item depends on are still as at the cut. */
static const TableInfo *
table_as_cut(const LoadItem *item)
{
	const TableInfo *table;

	AcceptInvalidationMessages();
	table = table_describe_cached(item->template->relid);
	if (template_check(item->template, table).message != NULL ||
		!template_policies_hold(item->template, table) ||
		template_digest(item->template, table) != item->digest)
		return NULL;
	return table;
}

/* Spool an item's rows, or else add the event that says why not to the failures. */
static bool
load_item(const LoadItem *item, const FetchTarget *target, StringInfo failures)
{
	const TableInfo *table = table_as_cut(item);
	Spool before = *target->spool;
	Failure failure = {0};
	bool interrupted = false;
	Event event = {.relid = item->template->relid,
				   .commit_pos = target->cut,
				   .nids = item->nids,
				   .ids = item->ids};

	if (table != NULL)
		failure = offload_item(item, table, target, &interrupted);

	if (table == NULL || table_as_cut(item) == NULL)
	{
		/* If that is the end of them, the decoder is about to say so. */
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
		/* Rows that would have fitted by themselves get another try. */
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

/* One "ready" for each table, as the items are in that order. */
static void
spool_ready(List *loaded, const FetchTarget *target)
{
	StringInfoData ids;
	ListCell *cell;

	initStringInfo(&ids);
	foreach(cell, loaded)
	{
		const LoadItem *item = lfirst(cell);
		ListCell *next = lnext(loaded, cell);
		Event event = {.op = EVENT_READY,
					   .last_in_xact = next == NULL,
					   .relid = item->template->relid,
					   .commit_pos = target->cut};

		appendBinaryStringInfo(&ids, (const char *) item->ids, item->nids * sizeof(int64));
		if (next != NULL && ((LoadItem *) lfirst(next))->template->relid == event.relid)
			continue;
		event.ids = (int64 *) ids.data;
		event.nids = ids.len / sizeof(int64);
		qsort(event.ids, event.nids, sizeof(int64), event_compare_ids);
		spool_write(target->spool, target->file, &event);
		resetStringInfo(&ids);
	}
}

static void
run_order(Channel *channel, Snapshot before, StringInfo failures)
{
	MemoryContext item_context =
		AllocSetContextCreate(CurrentMemoryContext, "pushidx load item", ALLOCSET_DEFAULT_SIZES);
	FetchTarget target = {cut_snapshot(before, channel->load.cut.lsn), channel->load.cut, &spool};
	List *loaded = NIL;
	ListCell *cell;
	int level;

	fault_point("load");
	target.file = spool_create(&spool);
	level = sandbox_pin_settings();
	foreach(cell, load_plan_read(channel->load.order))
	{
		MemoryContext caller = MemoryContextSwitchTo(item_context);
		bool ok = load_item(lfirst(cell), &target, failures);

		MemoryContextSwitchTo(caller);
		MemoryContextReset(item_context);
		if (ok)
			loaded = lappend(loaded, lfirst(cell));
	}
	AtEOXact_GUC(false, level);

	spool_ready(loaded, &target);
	spool_close(target.file);
	UnregisterSnapshot(target.snapshot);
}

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
		/* After an overflow, nobody wants these rows. */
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

LoadOutcome
load_due_rows(Channel *channel, TimestampTz deadline)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pushidx load", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	TimestampTz start = GetCurrentTimestamp();
	List *relids = NIL;
	List *locked = NIL;
	LoadOutcome outcome = LOAD_PUT_OFF;
	ListCell *cell;

	foreach(cell, list_due_tables(channel))
		if (list_length(relids) < MAX_CUT_TABLES && try_lock_table(lfirst_oid(cell), &locked))
			relids = lappend_oid(relids, lfirst_oid(cell));
	if (relids != NIL && (relids = offload_prepare(channel, relids)) == NIL)
		outcome = LOAD_NO_WORKER;

	/* A full disk makes a load wait, as a locked table does. */
	if (relids != NIL && spool_look_at_disk())
	{
		Snapshot before = RegisterSnapshot(GetLatestSnapshot());
		StringInfoData failures;

		if (request_cut(channel, relids, deadline))
		{
			outcome = LOAD_DONE;
			initStringInfo(&failures);
			run_order(channel, before, &failures);
			finish_load(channel, &failures, deadline + (GetCurrentTimestamp() - start));
		}
		UnregisterSnapshot(before);
	}

	remote_release();
	foreach(cell, locked)
		UnlockRelationOid(lfirst_oid(cell), AccessShareLock);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return outcome;
}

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
