/*
 * recover_subscriptions.c
 *	  Bringing a channel's stored subscriptions back to shared memory.
 *
 * The recovery worker resolves each subscription as its subscriber, under today's catalog.  If that
 * gives the stored digest, the subscription can go on as if nothing had happened.  If it gives
 * another, the subscription is reset, unless rows or the clock may be the cause: then its first run
 * looks for the stored predicate.  If it fails, the subscription is ended.  Commands that
 * committed after the channel's tail are filed again under their XIDs, so that the decoder applies
 * each when it reaches that commit.  A query is not resolved; see recover_query.c.
 *
 * The dormant subscriptions of a dump (see dormant.h) are skipped at first, and admitted later to a
 * channel that is in use.  Each is then a new subscribe in the recovery worker's own transaction,
 * which the decoder begins with a reset.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/pg_lsn.h"
#include "utils/timestamp.h"

#include "base/attempt.h"
#include "base/compat.h"
#include "base/local.h"
#include "live/channel/session.h"
#include "live/durable/dormant.h"
#include "live/durable/record.h"
#include "live/durable/recover_query.h"
#include "live/durable/recover_subscriptions.h"
#include "live/durable/rename.h"
#include "live/durable/update.h"
#include "live/filter/claims_assume.h"
#include "live/resolve/bind_value.h"
#include "live/store/persist.h"
#include "live/subscription/failure.h"
#include "live/subscription/lifecycle.h"
#include "live/subscription/live_query.h"

/* Subscriptions of one form (see record.h) share a subtransaction, up to this many. */
#define GROUP_SIZE 500

/* A transaction holds its tables' locks, so it is kept short. */
#define TRANSACTION_MS 500

/* How long to wait for the channel writer or the loader to stop reading a channel. */
#define READER_TRIES 1000
#define READER_PAUSE_US 1000

/* A row of pushidx.durable_steps. */
typedef struct StoredCommand
{
	int64 xid;
	int64 position;
	CommandKind kind;
	char *value;
	int64 subject;
	ResultRow *alteration; /* for COMMAND_ALTER, a copy of the row */
} StoredCommand;

/* An entry of ChannelRecovery.commands. */
typedef struct CommandsEntry
{
	int64 subscription; /* hash key */
	List *commands;		/* StoredCommands, by XID and position */
} CommandsEntry;

/* The arguments and the results of recover_rows(). */
typedef struct RowGroup
{
	ChannelRecovery *recovery;
	List *rows;				/* rows of durable_subscriptions, all of one form */
	List *refiled;			/* result: the RefiledCommands of those subscriptions */
	List *changed;			/* result: copies of the rows whose digest is new */
	List *lacking_policies; /* OIDs of the tables whose policies a restore has yet to add */
} RowGroup;

/*
 * any_decided is set once this process has resolved a subscription, with success or with a lasting
 * failure.  any_locked_out is set once it has met a failure for which is_transient() holds.
 */
static bool any_decided;
static bool any_locked_out;

/* Return a copy of a scan's current row. */
static ResultRow *
copy_row(const StoredScan *scan)
{
	ResultRow *row = palloc(sizeof(ResultRow));

	row->ncolumns = scan->row.ncolumns;
	heap_deform_tuple(heap_copytuple(scan->tuple), RelationGetDescr(scan->rel), row->values,
					  row->nulls);
	return row;
}

/*
 * Read which of the channel's subscriptions are dormant since a restore and, unless admitting, its
 * waiting commands.  They are allocated in the current context, which must last for the pass.
 */
void
recover_subscriptions_begin(ChannelRecovery *recovery)
{
	int64 id = recovery->channel->options.durable_id;

	recovery->dormant = dormant_read(id, recovery->as_of);
	if (recovery->admitting)
		return;
	recovery->holders = recover_query_begin();
	recovery->commands =
		HASH_CREATE("pushidx commands", 64, int64, CommandsEntry, CurrentMemoryContext);
	foreach_stored(scan, STORED_STEPS, &id, 1, false)
	{
		StoredCommand *command = palloc(sizeof(StoredCommand));
		int64 subscription = stored_int(&scan.row, STEP_SUBSCRIPTION);
		bool found;
		CommandsEntry *entry = hash_search(recovery->commands, &subscription, HASH_ENTER, &found);

		*command =
			(StoredCommand){stored_int(&scan.row, STEP_XID), stored_int(&scan.row, STEP_POSITION),
							(CommandKind) DatumGetChar(scan.row.values[STEP_KIND]),
							stored_string(&scan.row, STEP_VALUE), subscription};
		if (command->kind == COMMAND_ALTER)
			command->alteration = copy_row(&scan);
		if (command->kind == COMMAND_MARK)
			recovery->marks = lappend(recovery->marks, command);
		entry->commands = lappend(found ? entry->commands : NIL, command);
		if (recovery->transactions == NIL ||
			((StoredCommand *) llast(recovery->transactions))->xid != command->xid)
			recovery->transactions = lappend(recovery->transactions, command);
	}
}

/* Append a RefiledCommand that has the XID and the position of a stored command. */
static List *
refile(List *refiled, const StoredCommand *stored, CommandKind kind, int64 subject, uint64 object)
{
	RefiledCommand *command = palloc(sizeof(RefiledCommand));

	*command = (RefiledCommand){(TransactionId) stored->xid,
								stored->position,
								{.kind = kind, .subject = subject, .object = object}};
	return lappend(refiled, command);
}

/* Bind the values that the subscription had at the channel's tail. */
static void
recover_bindings(const Resolving *resolving)
{
	const SubscriptionRequest *request = &resolving->request;

	foreach_stored(scan, STORED_BINDINGS,
				   (int64[]){request->channel->options.durable_id, request->id}, 2, false)
		(void) bind_value_recover(request, resolving->table, stored_string(&scan.row, BOUND_VALUE),
								  0);
}

/*
 * Add the subscription's waiting commands to group->refiled.  Returns whether its subscribe is
 * among them, which means that it did not exist yet at the channel's tail.  "resolving" is NULL for
 * a query.
 */
static bool
recover_commands(RowGroup *group, const Resolving *resolving, Subscription *sub)
{
	CommandsEntry *entry = hash_search(group->recovery->commands, &sub->id, HASH_FIND, NULL);
	bool pending = false;

	foreach_ptr(const StoredCommand, command, entry != NULL ? entry->commands : NIL)
	{
		dsa_pointer object = InvalidDsaPointer;
		CommandKind kind = command->kind;

		if (kind == COMMAND_MARK)
			continue;
		if (kind == COMMAND_ALTER)
			object = recover_query_alteration(sub->id, command->alteration);
		else if ((kind == COMMAND_BIND || kind == COMMAND_UNBIND) && command->value != NULL &&
				 resolving != NULL)
			object = bind_value_recover(&resolving->request, resolving->table, command->value,
										kind == COMMAND_BIND ? 1 : -1);
		else if (kind != COMMAND_SUBSCRIBE && kind != COMMAND_UNSUBSCRIBE)
			kind = COMMAND_RESEND; /* which also makes up for a damaged row */
		pending |= kind == COMMAND_SUBSCRIBE;
		if (kind == COMMAND_UNSUBSCRIBE)
			sub->remover = REMOVER_COMMITTED;
		group->refiled = refile(group->refiled, command, kind, sub->id, object);
	}
	return pending;
}

/*
 * Returns the Dormant of a row of durable_subscriptions, or NULL if the subscription is not
 * dormant.
 */
static Dormant *
find_dormant(const ChannelRecovery *recovery, const ResultRow *row)
{
	if (recovery->dormant == NULL)
		return NULL;
	return hash_search(recovery->dormant, &(int64){stored_int(row, SUB_ID)}, HASH_FIND, NULL);
}

/*
 * Raise an error if a subquery of the subscription has read a table whose policies have not been
 * restored yet, since it may have seen too much.
 */
static void
check_reads(const Resolving *resolving, List *lacking_policies)
{
	foreach_ptr(const Read, table_read, resolving->resolution.reads)
	{
		Oid relid = table_read->relid;

		if (list_member_oid(lacking_policies, relid))
			ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
							errmsg("the policies of table \"%s\" are not as they were dumped",
								   get_rel_name(relid))));
	}
}

/*
 * Resolve a stored subscription.  Objects that it names are followed through renames only if that
 * gives the stored digest, and otherwise the names are taken as they are now; see
 * live/filter/objects.h.
 */
static void
resolve_row(Resolving *resolving, Relation rel, const TableInfo *table, uint64 digest)
{
	List *former = resolving->source.former;

	resolve_source(resolving, rel, table);
	if (former == NIL || resolve_has_digest(resolving, digest))
		return;
	resolving->source.former = NIL;
	resolve_source(resolving, rel, table);
	resolving->source.former = former;
}

/*
 * Finish with a subscription that has been registered.  "resolving" is as for recover_commands().
 */
static void
settle(RowGroup *group, const Resolving *resolving, Subscription *sub, bool owes_reset)
{
	if (group->recovery->admitting)
	{
		sub->reset_owed = true;
		return;
	}

	/*
	 * No lock is needed: nobody looks at the subscription until its channel is visible or its
	 * commands are filed.
	 */
	sub->maker = 0;
	if (recover_commands(group, resolving, sub))
		return;

	/*
	 * The subscription existed at the channel's tail, so it waits with its channel for the decoder
	 * to take it over.
	 */
	subscription_transition(sub, SUBSCRIPTION_PARKED);
	sub->reset_owed = owes_reset;
}

/*
 * Give a filter that was ready at its channel's tail the state that it had there.  "is_lost" says
 * that it has resolved to another predicate than the stored one.
 */
static void
resume_filter(Subscription *sub, const Resolving *resolving, const ResultRow *row, bool is_lost)
{
	QueryMember *member;

	/* A plain filter has a state only while it is put off. */
	if (subscription_member(sub) == NULL)
	{
		if (row->nulls[SUB_BEHIND_LSN] && row->nulls[SUB_PACE])
			return;
		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		member_lend(sub);
		LWLockRelease(&database->lock);
	}

	member = subscription_member(sub);
	member->standing = is_lost ? PREDICATE_LOST : PREDICATE_KNOWN;
	if (is_lost)
		member->state.digest = stored_int(row, SUB_DIGEST);
	if (is_lost && resolving->options.initial)
		resolve_add_inert(sub, resolving);
	if (!row->nulls[SUB_RESOLVED_AT])
		member->state.resolved_at = DatumGetTimestampTz(row->values[SUB_RESOLVED_AT]);
	if (!row->nulls[SUB_BEHIND_LSN])
		member->state.behind_lsn = DatumGetLSN(row->values[SUB_BEHIND_LSN]);

	/* It may have been told that it is paced, or be a feed that waits for a bind's "ready". */
	if (!row->nulls[SUB_PACE] || (!row->nulls[SUB_BEHIND_LSN] && resolving->options.bind_on != 0))
	{
		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		member_set_state(member, true, true);
		member->needs_run = true;
		LWLockRelease(&database->lock);
	}
}

/*
 * Resolve one row, whose form is already in "resolving", and register the subscription with its
 * bound values.  Raises an error if it no longer resolves.
 */
static void
recover_row(RowGroup *group, Resolving *resolving, ResultRow *row, Relation rel,
			const TableInfo *table)
{
	uint64 digest = stored_int(row, SUB_DIGEST);
	bool ready = DatumGetBool(row->values[SUB_READY]);
	bool resumes = !group->recovery->admitting &&
				   !XLogRecPtrIsInvalid(group->recovery->channel->durable.resume_at);
	bool is_lost = false;
	Subscription *sub;

	resolving->request.id = stored_int(row, SUB_ID);
	resolving->request.expires_at = DatumGetTimestampTz(row->values[SUB_EXPIRES_AT]);
	resolving->source.params = record_strings(row, SUB_PARAMS);
	resolving->source.frozen = record_strings(row, SUB_FROZEN);
	if (!resolve_repeat(resolving, digest))
		resolve_row(resolving, rel, table, digest);
	check_reads(resolving, group->lacking_policies);

	if (ready && !resolve_has_digest(resolving, digest) && !update_explains(resolving, rel, digest))
		ready = is_lost = resumes && resolving->resolution.can_change;
	if (resolving->digest != digest && !is_lost)
	{
		ResultRow *changed = memcpy(palloc(sizeof(ResultRow)), row, sizeof(ResultRow));

		changed->values[SUB_DIGEST] = Int64GetDatum(resolving->digest);
		changed->values[SUB_READY] = BoolGetDatum(ready);
		group->changed = lappend(group->changed, changed);
	}
	sub = resolve_register(resolving);
	if (resolving->options.bind_on != 0)
		recover_bindings(resolving);
	settle(group, resolving, sub, !ready);
	if (ready && resumes && subscription_is_parked(sub))
		resume_filter(sub, resolving, row, is_lost);
}

static void
check_id_is_free(const ResultRow *row)
{
	if (registry_find_locking(stored_int(row, SUB_ID)) != NULL)
		ereport(ERROR,
				(errcode(ERRCODE_DUPLICATE_OBJECT), errmsg("another subscription has its id")));
}

/* The limits on new subscriptions apply to those of a dump, unless a superuser ran the restore. */
static bool
is_exempt(const RowGroup *group)
{
	return !group->recovery->admitting ||
		   superuser_arg(find_dormant(group->recovery, linitial(group->rows))->restored_by);
}

/*
 * Recover all rows of a RowGroup of queries, in a subtransaction.  Those of a dump are tried first,
 * so then resolve_as() runs this as their subscriber.
 */
static void
recover_queries(void *arg)
{
	RowGroup *group = arg;
	ChannelRecovery *recovery = group->recovery;

	foreach_ptr(ResultRow, row, group->rows)
	{
		SubscriptionRequest request = {.channel = recovery->channel, .admitted = is_exempt(group)};
		Subscription *sub;

		check_id_is_free(row);
		if (recovery->admitting)
		{
			ResultRow *changed = memcpy(palloc(sizeof(ResultRow)), row, sizeof(ResultRow));

			sub = recover_query_from_dump(&request, changed, group->lacking_policies);
			group->changed = lappend(group->changed, changed);
		}
		else
			sub = recover_query(&request, row, recovery->holders);
		settle(group, NULL, sub, false);
	}
}

/*
 * Recover all rows of a RowGroup of filters.  resolve_as() runs this as their subscriber, in a
 * subtransaction, so an error undoes all of them.
 */
static void
recover_rows(void *arg)
{
	RowGroup *group = arg;
	const ResultRow *first = linitial(group->rows);
	Resolving resolving = {
		.request = {.channel = group->recovery->channel, .admitted = is_exempt(group)}};
	int64 until = PG_INT64_MAX;
	Relation rel;
	const TableInfo *table = resolve_open_table(DatumGetObjectId(first->values[SUB_TBL]), &rel);

	record_read_form(first, table, rename_list_since(stored_int(first, SUB_ID), &until),
					 &resolving);
	foreach_ptr(ResultRow, row, group->rows)
	{
		check_id_is_free(row);
		recover_row(group, &resolving, row, rel, table);
	}
	relation_close(rel, NoLock);
}

/*
 * Store a subscription's new digest, and that it is no longer ready if the row says so.  For a
 * query, store what its trial has found.
 */
static void
record_change(const ResultRow *row)
{
	foreach_stored(scan, STORED_SUBSCRIPTIONS,
				   (int64[]){stored_int(row, SUB_CHANNEL), stored_int(row, SUB_ID)}, 2, false)
	{
		scan.row.values[SUB_DIGEST] = row->values[SUB_DIGEST];
		if (stored_is_query(row))
		{
			scan.row.values[SUB_NAMES] = row->values[SUB_NAMES];
			scan.row.values[SUB_SETTINGS] = row->values[SUB_SETTINGS];
			scan.row.nulls[SUB_SETTINGS] = row->nulls[SUB_SETTINGS];
		}
		if (!DatumGetBool(row->values[SUB_READY]))
			scan.row.values[SUB_READY] = BoolGetDatum(false);
		stored_update(&scan);
	}
}

/*
 * Store a reset and an "end" for a subscription that cannot be recovered.  Storing the "end"
 * deletes the subscription's rows.
 */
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

/*
 * True if the failure was for want of a lock or of memory, which is no reason to end a
 * subscription.
 */
static bool
is_transient(Failure failure)
{
	return resolve_was_locked_out(failure) || failure.sqlerrcode == ERRCODE_OUT_OF_MEMORY ||
		   (failure.sqlerrcode == ERRCODE_CONFIGURATION_LIMIT_EXCEEDED &&
			shmem_refused_room(failure.message));
}

/* Mark the pass as incomplete, and show the reason in pushidx.workers. */
static void
leave_for_later(ChannelRecovery *recovery, const char *reason)
{
	job_set_note(JOB_RECOVER, reason);
	recovery->outcome = outcome_combine(recovery->outcome, OUTCOME_INCOMPLETE);
}

/*
 * Become the reader of the channel's queue, since only that process may add to its stored events.
 * Returns false if another is still reading after about a second.
 */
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

/* End a stored subscription that is not in memory, unless its channel is too busy for that now. */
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

/*
 * Store that a dormant subscription of a dump has been admitted.  The resend command ensures a
 * reset even if the server stops before the decoder's own reset has been stored.
 */
static void
record_admission(ChannelRecovery *recovery, const ResultRow *row)
{
	dormant_forget(find_dormant(recovery, row));
	record_command(recovery->channel, COMMAND_SUBSCRIBE, stored_int(row, SUB_ID), NULL);
	record_command(recovery->channel, COMMAND_RESEND, stored_int(row, SUB_ID), NULL);
}

/* Run recover_queries() for a channel that is hidden, which needs no user's role or settings. */
static Failure
recover_queries_as_worker(RowGroup *group)
{
	Attempt attempt = attempt_run(recover_queries, group);

	attempt_finish(&attempt);
	return sandbox_failure(attempt.error, false);
}

/*
 * Recover rows of one form together, and add their commands to "refiled".  If that fails, each row
 * is tried by itself.  A row that still fails is ended, unless the cause is transient or the rest
 * of a restore may mend it.
 */
static void
recover_group(ChannelRecovery *recovery, List *rows, List **refiled)
{
	ResultRow *first = linitial(rows);
	List *claims = record_strings(first, SUB_CLAIMS);
	Oid relid = DatumGetObjectId(first->values[SUB_TBL]);
	const Dormant *dormant = recovery->admitting ? find_dormant(recovery, first) : NULL;
	bool waits = dormant != NULL && dormant->state == DORMANT_WAITING;
	Oid subscriber = DatumGetObjectId(first->values[SUB_SUBSCRIBER]);
	bool is_query = stored_is_query(first);
	bool resolves = !is_query || recovery->admitting;
	RowGroup group = {recovery, rows};
	Failure failure;

	if (OidIsValid(relid) && !ConditionalLockRelationOid(relid, AccessShareLock))
	{
		leave_for_later(recovery, psprintf("table \"%s\" is locked", get_rel_name(relid)));
		return;
	}

	/*
	 * Custom settings cannot be undefined, so these rows may need a new process.  But if this
	 * process has met only transient failures, a new process would fare no better, so try again
	 * later instead.
	 */
	if (resolves && !claims_suit_process(claims))
	{
		Outcome rest =
			any_locked_out && !any_decided ? OUTCOME_INCOMPLETE : OUTCOME_NEEDS_NEW_PROCESS;

		recovery->outcome = outcome_combine(recovery->outcome, rest);
		return;
	}
	if (waits)
		group.lacking_policies = dormant_tables_lacking_policies(
			dormant->restored_by, is_query ? subscriber : InvalidOid);
	if (resolves)
		failure = resolve_as(subscriber, claims, is_query ? recover_queries : recover_rows, &group);
	else
		failure = recover_queries_as_worker(&group);

	if (failure.message != NULL && is_transient(failure))
	{
		any_locked_out = true;
		leave_for_later(recovery, failure.message);
		return;
	}
	any_decided |= resolves;
	if (failure.message == NULL)
	{
		foreach_ptr(ResultRow, row, group.changed)
			record_change(row);
		foreach_ptr(ResultRow, row, recovery->admitting ? rows : NIL)
			record_admission(recovery, row);
		*refiled = list_concat(*refiled, group.refiled);
	}
	else if (list_length(rows) > 1)
		foreach_ptr(ResultRow, row, rows)
			recover_group(recovery, list_make1(row), refiled);
	else if (waits && dormant_may_retry(failure))
		dormant_note_failure(dormant, failure_clip_detail(failure.message), recovery->as_of);
	else
		end_subscription(recovery, first, failure);
}

/*
 * Go through some dormant subscriptions of a dump, all of one form.  End those that can never be
 * admitted, and admit those whose digest matches or whose owner has called resend().
 */
static void
admit_group(ChannelRecovery *recovery, List *rows)
{
	const ResultRow *first = linitial(rows);
	Oid relid = DatumGetObjectId(first->values[SUB_TBL]);
	Oid subscriber = DatumGetObjectId(first->values[SUB_SUBSCRIBER]);
	const char *digest = NULL;
	List *waiting = NIL;
	List *refiled = NIL;

	foreach_ptr(ResultRow, row, rows)
	{
		const Dormant *dormant = find_dormant(recovery, row);
		Failure obstacle = dormant_obstacle(dormant, relid, subscriber);

		if (obstacle.message != NULL)
			end_subscription(recovery, row, obstacle);
		else if (dormant->state == DORMANT_RESENT)
			recover_group(recovery, list_make1(row), &refiled);
		else if (!dormant->tried)
		{
			if (digest == NULL)
				digest = dormant_digest(dormant->channel, relid, subscriber);
			if (strcmp(digest, dormant->digest) == 0)
				waiting = lappend(waiting, row);
		}
	}
	if (waiting != NIL)
		recover_group(recovery, waiting, &refiled);
}

/* True if an earlier round has already put the subscription in this channel. */
static bool
is_recovered(const ChannelRecovery *recovery, int64 id)
{
	Subscription *sub;
	bool recovered;

	LWLockAcquire(&database->lock, LW_SHARED);
	recovered = (sub = registry_find(id)) != NULL && sub->channel == recovery->channel->self;
	LWLockRelease(&database->lock);
	return recovered;
}

/*
 * Append copies of the next rows that this pass has to deal with, for as long as they have one form
 * and no rename lies between them.  Returns false if the channel has no rows after those.
 */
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
		recovery->last_id = stored_int(&scan.row, SUB_ID);
		if ((find_dormant(recovery, &scan.row) != NULL) != recovery->admitting ||
			(!recovery->admitting && is_recovered(recovery, recovery->last_id)))
			continue;
		if (*rows == NIL)
			(void) rename_list_since(recovery->last_id, &until);
		*rows = lappend(*rows, copy_row(&scan));
	}
	stored_end(&scan);
	return more;
}

/*
 * Recover or admit as many subscriptions as fit in one short transaction, which the caller then
 * commits.  Returns whether there are more.
 */
bool
recover_subscriptions_next(ChannelRecovery *recovery)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext context =
		AllocSetContextCreate(TopTransactionContext, "pushidx recovery", ALLOCSET_DEFAULT_SIZES);
	List *refiled = NIL;
	bool more = true;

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
			recover_group(recovery, rows, &refiled);
	}

	/*
	 * At the end, file the marks, and a COMMAND_STORE for each transaction that has waiting
	 * commands, so that their rows get applied and deleted.  It does no harm if an earlier round
	 * has filed the same.
	 */
	foreach_ptr(StoredCommand, mark, more ? NIL : recovery->marks)
		refiled = refile(refiled, mark, COMMAND_MARK, mark->subject, recovery->channel->self);
	foreach_ptr(StoredCommand, command, more ? NIL : recovery->transactions)
		refiled = refile(refiled, command, COMMAND_STORE, recovery->channel->options.durable_id,
						 command->xid);
	if (!recovery->admitting)
		command_list_refile(refiled);
	MemoryContextSwitchTo(caller);
	return more;
}
