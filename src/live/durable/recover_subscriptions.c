/*
 * recover_subscriptions.c
 *	  Bringing a channel's stored subscriptions back to shared memory.
 *
 * Each is resolved as its subscriber, under today's catalog.  If that gives what it gave before,
 * it can go on as if nothing had happened, and otherwise it is reset.  Steps that committed after
 * the channel's tail are filed again under their XIDs, for the decoder to meet in their turn.
 *
 * Those that a restore has left dormant are admitted later, to a channel that is in use.  Each is
 * then a subscribe of the restorer's own, which the decoder begins with a reset.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

#include "live/channel/session.h"
#include "live/durable/dormant.h"
#include "live/durable/record.h"
#include "live/durable/recover_subscriptions.h"
#include "live/durable/rename.h"
#include "live/durable/update.h"
#include "live/filter/claims.h"
#include "live/resolve/bind_value.h"
#include "live/store/persist.h"
#include "live/subscription/command.h"
#include "live/subscription/failure.h"
#include "live/subscription/lifecycle.h"

/* Rows of one form share a subtransaction, up to this many. */
#define GROUP_SIZE 500

/* A transaction holds its tables' locks, so it is kept short. */
#define TRANSACTION_MS 500

/* How long to wait for the applier or the loader to let go of a channel. */
#define READER_TRIES 1000
#define READER_PAUSE_US 1000

typedef struct StoredCommand
{
	int64 xid;
	int64 position;
	CommandKind kind;
	char *value;
} StoredCommand;

typedef struct CommandsEntry
{
	int64 subscription;
	List *commands;
} CommandsEntry;

typedef struct RowGroup
{
	ChannelRecovery *recovery;
	List *rows;	   /* ResultRows */
	List *refiled; /* RefiledSteps */
	List *changed; /* rows whose digest is new */
	List *unready; /* OIDs of the tables whose policies a restore has yet to add */
} RowGroup;

/* Has this process got anywhere with a subscription, and has it been locked out of one? */
static bool any_settled;
static bool any_locked_out;

void
recover_subscriptions_begin(ChannelRecovery *recovery)
{
	int64 id = recovery->channel->options.durable_id;
	HASHCTL control = {
		.keysize = sizeof(int64), .entrysize = sizeof(CommandsEntry), .hcxt = CurrentMemoryContext};
	StoredScan scan;

	recovery->dormant = dormant_read(id, recovery->as_of);
	if (recovery->admitting)
		return;
	recovery->commands =
		hash_create("pushidx steps", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	stored_begin(&scan, STORED_STEPS, &id, 1, false);
	while (stored_next(&scan))
	{
		StoredCommand *command = palloc(sizeof(StoredCommand));
		int64 subscription = stored_int(&scan.row, CALL_SUBSCRIPTION);
		bool found;
		CommandsEntry *entry = hash_search(recovery->commands, &subscription, HASH_ENTER, &found);

		*command =
			(StoredCommand){stored_int(&scan.row, CALL_XID), stored_int(&scan.row, CALL_POSITION),
							(CommandKind) DatumGetChar(scan.row.values[CALL_KIND])};
		if (!scan.row.nulls[CALL_VALUE])
			command->value = TextDatumGetCString(scan.row.values[CALL_VALUE]);
		entry->commands = lappend(found ? entry->commands : NIL, command);
		if (recovery->transactions == NIL ||
			((StoredCommand *) llast(recovery->transactions))->xid != command->xid)
			recovery->transactions = lappend(recovery->transactions, command);
	}
	stored_end(&scan);
}

static List *
refile(List *refiled, const StoredCommand *stored, CommandKind kind, int64 subject, uint64 object)
{
	RefiledCommand *command = palloc(sizeof(RefiledCommand));

	*command = (RefiledCommand){(TransactionId) stored->xid,
								stored->position,
								{.kind = kind, .subject = subject, .object = object}};
	return lappend(refiled, command);
}

static void
revive_bindings(const Resolving *resolving)
{
	const SubscriptionRequest *request = &resolving->request;
	StoredScan scan;

	stored_begin(&scan, STORED_BINDINGS,
				 (int64[]){request->channel->options.durable_id, request->id}, 2, false);
	while (stored_next(&scan))
		(void) bind_stored_value(request, resolving->table,
								 TextDatumGetCString(scan.row.values[BOUND_VALUE]), 0);
	stored_end(&scan);
}

/* Returns whether one of them is the subscribe itself. */
static bool
revive_commands(RowGroup *group, const Resolving *resolving, Subscription *sub)
{
	CommandsEntry *entry = hash_search(group->recovery->commands, &sub->id, HASH_FIND, NULL);
	bool pending = false;
	ListCell *cell;

	foreach(cell, entry != NULL ? entry->commands : NIL)
	{
		const StoredCommand *command = lfirst(cell);
		dsa_pointer binding = InvalidDsaPointer;
		CommandKind kind = command->kind;

		if ((kind == COMMAND_BIND || kind == COMMAND_UNBIND) && command->value != NULL)
			binding = bind_stored_value(&resolving->request, resolving->table, command->value,
										kind == COMMAND_BIND ? 1 : -1);
		else if (kind != COMMAND_SUBSCRIBE && kind != COMMAND_UNSUBSCRIBE)
			kind = COMMAND_RESEND; /* which also makes up for a damaged row */
		pending |= kind == COMMAND_SUBSCRIBE;
		if (kind == COMMAND_UNSUBSCRIBE)
			sub->remover = REMOVED;
		group->refiled = refile(group->refiled, command, kind, sub->id, binding);
	}
	return pending;
}

static Dormant *
find_dormant(const ChannelRecovery *recovery, const ResultRow *row)
{
	if (recovery->dormant == NULL)
		return NULL;
	return hash_search(recovery->dormant, &(int64){stored_int(row, SUB_ID)}, HASH_FIND, NULL);
}

/* A subquery that has read a table without its policies may have seen too much. */
static void
check_reads(const Resolving *resolving, List *unready)
{
	ListCell *cell;

	foreach(cell, resolving->dependencies)
	{
		Oid relid = ((Resolving *) lfirst(cell))->table->relid;

		if (list_member_oid(unready, relid))
			ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
							errmsg("the policies of table \"%s\" are not as they were dumped",
								   get_rel_name(relid))));
	}
}

/* Renames are followed only if that leads to what the subscription was; see live/filter/objects.h.
 */
static void
prepare_row(Resolving *resolving, Relation rel, const TableInfo *table, uint64 digest)
{
	List *former = resolving->source.former;

	resolve_source(resolving, rel, table);
	if (former == NIL || resolving->digest == digest)
		return;
	resolving->source.former = NIL;
	resolve_source(resolving, rel, table);
	resolving->source.former = former;
}

static void
revive_row(RowGroup *group, Resolving *resolving, ResultRow *row, Relation rel,
		   const TableInfo *table)
{
	uint64 digest = stored_int(row, SUB_DIGEST);
	bool ready = DatumGetBool(row->values[SUB_READY]);
	Subscription *sub;

	resolving->request.id = stored_int(row, SUB_ID);
	resolving->request.expires_at = DatumGetTimestampTz(row->values[SUB_EXPIRES_AT]);
	resolving->source.params = record_strings(row, SUB_PARAMS);
	resolving->source.frozen = record_strings(row, SUB_FROZEN);
	if (!resolve_repeat(resolving, digest))
		prepare_row(resolving, rel, table, digest);
	check_reads(resolving, group->unready);

	if (resolving->digest != digest)
	{
		ResultRow *changed = memcpy(palloc(sizeof(ResultRow)), row, sizeof(ResultRow));

		ready = ready && update_explains(resolving, rel, digest);
		changed->values[SUB_DIGEST] = Int64GetDatum(resolving->digest);
		changed->values[SUB_READY] = BoolGetDatum(ready);
		group->changed = lappend(group->changed, changed);
	}
	sub = resolve_register(resolving);
	if (resolving->options.bind_on != 0)
		revive_bindings(resolving);

	if (group->recovery->admitting)
	{
		sub->reset_owed = true;
		return;
	}

	/* Nobody else looks at it until its channel is revealed, or its steps are filed. */
	sub->maker = 0;
	if (revive_commands(group, resolving, sub))
		return;
	subscription_transition(sub, SUBSCRIPTION_DORMANT);
	sub->reset_owed = !ready;
}

static void
revive_rows(void *arg)
{
	RowGroup *group = arg;
	Resolving resolving = {.request = {.channel = group->recovery->channel, .admitted = true}};
	int64 until = PG_INT64_MAX;
	Relation rel;
	const TableInfo *table = resolve_open_table(
		DatumGetObjectId(((ResultRow *) linitial(group->rows))->values[SUB_TBL]), &rel);
	ListCell *cell;

	/* Whatever a user has restored counts towards the limits. */
	if (group->recovery->admitting)
		resolving.request.admitted =
			superuser_arg(find_dormant(group->recovery, linitial(group->rows))->restored_by);
	record_read_form(linitial(group->rows), table,
					 rename_list_since(stored_int(linitial(group->rows), SUB_ID), &until),
					 &resolving);
	foreach(cell, group->rows)
	{
		if (registry_find_locking(stored_int(lfirst(cell), SUB_ID)) != NULL)
			ereport(ERROR,
					(errcode(ERRCODE_DUPLICATE_OBJECT), errmsg("another subscription has its id")));
		revive_row(group, &resolving, lfirst(cell), rel, table);
	}
	relation_close(rel, NoLock);
}

static void
record_change(const ResultRow *row)
{
	StoredScan scan;

	stored_begin(&scan, STORED_SUBSCRIPTIONS,
				 (int64[]){stored_int(row, SUB_CHANNEL), stored_int(row, SUB_ID)}, 2, false);
	if (stored_next(&scan))
	{
		scan.row.values[SUB_DIGEST] = row->values[SUB_DIGEST];
		if (!DatumGetBool(row->values[SUB_READY]))
			scan.row.values[SUB_READY] = BoolGetDatum(false);
		stored_update(&scan);
	}
	stored_end(&scan);
}

static void
record_end(const ResultRow *row, XLogRecPtr lsn, Failure failure)
{
	int64 id = stored_int(row, SUB_ID);
	Event event = {
		EVENT_RESET, CAUSE_RESTART, false, DatumGetObjectId(row->values[SUB_TBL]), {lsn}, 1, &id};

	event.texts[FIELD_DETAIL] = event_text("its last changes may have been missed");
	persist_event(stored_int(row, SUB_CHANNEL), &event);

	event.op = EVENT_END;
	event.cause = failure_resolving_cause(failure);
	event.last_in_xact = true;
	event.texts[FIELD_DETAIL] = event_text(failure_clip_detail(failure.message));
	persist_event(stored_int(row, SUB_CHANNEL), &event);
}

/* Trouble of the server's own is no reason to end a subscription. */
static bool
is_passing(Failure failure)
{
	return resolve_was_locked_out(failure) || failure.sqlerrcode == ERRCODE_OUT_OF_MEMORY ||
		   (failure.sqlerrcode == ERRCODE_CONFIGURATION_LIMIT_EXCEEDED &&
			shmem_refused_room(failure.message));
}

static void
leave_for_later(ChannelRecovery *recovery, const char *reason)
{
	job_set_note(JOB_RECOVER, reason);
	recovery->outcome = outcome_combine(recovery->outcome, OUTCOME_UNMET);
}

/* Only a channel's reader may add to its stored events. */
static bool
become_reader(Channel *channel)
{
	for (int i = 0; i < READER_TRIES; i++)
	{
		if (session_try_read(channel))
			return true;
		pg_usleep(READER_PAUSE_US);
		CHECK_FOR_INTERRUPTS();
	}
	return false;
}

static void
end_subscription(ChannelRecovery *recovery, const ResultRow *row, Failure failure)
{
	if (recovery->admitting && !become_reader(recovery->channel))
	{
		leave_for_later(recovery, "a channel is busy");
		return;
	}
	record_end(row, Max(recovery->channel->durable.resume_at, 1), failure);
	recovery->any_ended = true;
}

/* The second step brings a reset, should the server stop before the decoder's is stored. */
static void
record_admission(ChannelRecovery *recovery, const ResultRow *row)
{
	dormant_forget(find_dormant(recovery, row));
	record_command(recovery->channel, COMMAND_SUBSCRIBE, stored_int(row, SUB_ID), NULL);
	record_command(recovery->channel, COMMAND_RESEND, stored_int(row, SUB_ID), NULL);
}

/* Resolve rows of one form together, and if that fails each by itself. */
static void
revive_group(ChannelRecovery *recovery, List *rows, List **refiled)
{
	ResultRow *first = linitial(rows);
	List *claims = record_strings(first, SUB_CLAIMS);
	Oid relid = DatumGetObjectId(first->values[SUB_TBL]);
	const Dormant *dormant = recovery->admitting ? find_dormant(recovery, first) : NULL;
	bool waits = dormant != NULL && dormant->state == DORMANT_WAITING;
	RowGroup group = {recovery, rows};
	Failure failure;
	ListCell *cell;

	if (OidIsValid(relid) && !ConditionalLockRelationOid(relid, AccessShareLock))
	{
		leave_for_later(recovery, psprintf("table \"%s\" is locked", get_rel_name(relid)));
		return;
	}

	/* If all that this process has done is to be locked out, the next would do the same. */
	if (!claims_suit_process(claims))
	{
		recovery->outcome = outcome_combine(recovery->outcome, any_locked_out && !any_settled
																   ? OUTCOME_UNMET
																   : OUTCOME_NEEDS_NEW_PROCESS);
		return;
	}
	if (waits)
		group.unready = dormant_tables_lacking_policies(dormant->restored_by);
	failure =
		resolve_as(DatumGetObjectId(first->values[SUB_SUBSCRIBER]), claims, revive_rows, &group);

	if (failure.message != NULL && is_passing(failure))
	{
		any_locked_out = true;
		leave_for_later(recovery, failure.message);
		return;
	}
	any_settled = true;
	if (failure.message == NULL)
	{
		foreach(cell, group.changed)
			record_change(lfirst(cell));
		foreach(cell, recovery->admitting ? rows : NIL)
			record_admission(recovery, lfirst(cell));
		*refiled = list_concat(*refiled, group.refiled);
	}
	else if (list_length(rows) > 1)
		foreach(cell, rows)
			revive_group(recovery, list_make1(lfirst(cell)), refiled);
	else if (waits && dormant_outlasts(failure))
		dormant_note_failure(dormant, failure_clip_detail(failure.message), recovery->as_of);
	else
		end_subscription(recovery, first, failure);
}

/* Admit those of some dormant rows of one form whose time has come, and end those that must. */
static void
admit_group(ChannelRecovery *recovery, List *rows)
{
	const ResultRow *first = linitial(rows);
	Oid relid = DatumGetObjectId(first->values[SUB_TBL]);
	Oid subscriber = DatumGetObjectId(first->values[SUB_SUBSCRIBER]);
	const char *digest = NULL;
	List *waiting = NIL;
	List *refiled = NIL;
	ListCell *cell;

	foreach(cell, rows)
	{
		const Dormant *dormant = find_dormant(recovery, lfirst(cell));
		Failure obstacle = dormant_obstacle(dormant, relid, subscriber);

		if (obstacle.message != NULL)
			end_subscription(recovery, lfirst(cell), obstacle);
		else if (dormant->state == DORMANT_RESENT)
			revive_group(recovery, list_make1(lfirst(cell)), &refiled);
		else if (!dormant->tried)
		{
			if (digest == NULL)
				digest = dormant_digest(dormant->channel, relid, subscriber);
			if (strcmp(digest, dormant->digest) == 0)
				waiting = lappend(waiting, lfirst(cell));
		}
	}
	if (waiting != NIL)
		revive_group(recovery, waiting, &refiled);
}

static bool
is_revived(const ChannelRecovery *recovery, int64 id)
{
	Subscription *sub;
	bool revived;

	LWLockAcquire(&database->lock, LW_SHARED);
	revived = (sub = registry_find(id)) != NULL && sub->channel == recovery->channel->self;
	LWLockRelease(&database->lock);
	return revived;
}

/* Copies of the next rows, for as long as they have one form and no rename between.  False at the
 * end. */
static bool
read_group(ChannelRecovery *recovery, List **rows)
{
	int64 until = PG_INT64_MAX;
	bool more = true;
	StoredScan scan;

	stored_begin(&scan, STORED_SUBSCRIPTIONS,
				 (int64[]){recovery->channel->options.durable_id, recovery->last_id}, 2, true);
	while (list_length(*rows) < GROUP_SIZE && (more = stored_next(&scan)) &&
		   (*rows == NIL || (stored_int(&scan.row, SUB_ID) < until &&
							 record_same_form(linitial(*rows), &scan.row))))
	{
		ResultRow *row;

		recovery->last_id = stored_int(&scan.row, SUB_ID);
		if ((find_dormant(recovery, &scan.row) != NULL) != recovery->admitting ||
			(!recovery->admitting && is_revived(recovery, recovery->last_id)))
			continue;
		if (*rows == NIL)
			(void) rename_list_since(recovery->last_id, &until);
		row = palloc(sizeof(ResultRow));
		heap_deform_tuple(heap_copytuple(scan.tuple), RelationGetDescr(scan.rel), row->values,
						  row->nulls);
		*rows = lappend(*rows, row);
	}
	stored_end(&scan);
	return more;
}

bool
recover_subscriptions_next(ChannelRecovery *recovery)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext context =
		AllocSetContextCreate(TopTransactionContext, "pushidx revival", ALLOCSET_DEFAULT_SIZES);
	List *refiled = NIL;
	bool more = true;
	ListCell *cell;

	MemoryContextSwitchTo(context);
	while (more && !TimestampDifferenceExceeds(GetCurrentStatementStartTimestamp(),
											   GetCurrentTimestamp(), TRANSACTION_MS))
	{
		List *rows = NIL;

		if (refiled == NIL)
			MemoryContextReset(context);
		more = read_group(recovery, &rows);
		if (rows != NIL && recovery->admitting)
			admit_group(recovery, rows);
		else if (rows != NIL)
			revive_group(recovery, rows, &refiled);
	}

	/* Filing one twice does no harm. */
	foreach(cell, more ? NIL : recovery->transactions)
		refiled =
			refile(refiled, lfirst(cell), COMMAND_STORE, recovery->channel->options.durable_id,
				   ((StoredCommand *) lfirst(cell))->xid);
	if (!recovery->admitting)
		command_list_refile(refiled);
	MemoryContextSwitchTo(caller);
	return more;
}
