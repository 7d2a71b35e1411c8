/*
 * revive.c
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

#include "channel/session.h"
#include "channel/store.h"
#include "filter/claims.h"
#include "live/batch.h"
#include "live/bind.h"
#include "live/dormant.h"
#include "live/notice.h"
#include "live/record.h"
#include "live/rename.h"
#include "live/revive.h"
#include "live/update.h"

/* Rows of one form share a subtransaction, up to this many. */
#define GROUP_SIZE 500

/* A transaction holds its tables' locks, so it is kept short. */
#define TRANSACTION_MS 500

/* How long to wait for the applier or the loader to let go of a channel. */
#define READER_TRIES 1000
#define READER_PAUSE_US 1000

typedef struct StoredStep
{
	int64 xid;
	int64 position;
	StepKind kind;
	char *value;
} StoredStep;

typedef struct StepsEntry
{
	int64 subscription;
	List *steps;
} StepsEntry;

typedef struct RowGroup
{
	Revival *revival;
	List *rows;	   /* ResultRows */
	List *refiled; /* RefiledSteps */
	List *changed; /* rows whose digest is new */
	List *unready; /* OIDs of the tables whose policies a restore has yet to add */
} RowGroup;

/* Has this process got anywhere with a subscription, and has it been locked out of one? */
static bool any_settled;
static bool any_locked_out;

void
revive_begin(Revival *revival)
{
	int64 id = revival->channel->options.durable_id;
	HASHCTL control = {
		.keysize = sizeof(int64), .entrysize = sizeof(StepsEntry), .hcxt = CurrentMemoryContext};
	StoredScan scan;

	revival->dormant = dormant_read(id, revival->as_of);
	if (revival->admitting)
		return;
	revival->steps =
		hash_create("pushidx steps", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	stored_begin(&scan, STORED_STEPS, &id, 1, false);
	while (stored_next(&scan))
	{
		StoredStep *step = palloc(sizeof(StoredStep));
		int64 subscription = stored_int(&scan.row, CALL_SUBSCRIPTION);
		bool found;
		StepsEntry *entry = hash_search(revival->steps, &subscription, HASH_ENTER, &found);

		*step = (StoredStep){stored_int(&scan.row, CALL_XID), stored_int(&scan.row, CALL_POSITION),
							 (StepKind) DatumGetChar(scan.row.values[CALL_KIND])};
		if (!scan.row.nulls[CALL_VALUE])
			step->value = TextDatumGetCString(scan.row.values[CALL_VALUE]);
		entry->steps = lappend(found ? entry->steps : NIL, step);
		if (revival->transactions == NIL ||
			((StoredStep *) llast(revival->transactions))->xid != step->xid)
			revival->transactions = lappend(revival->transactions, step);
	}
	stored_end(&scan);
}

static List *
refile(List *refiled, const StoredStep *stored, StepKind kind, int64 subject, uint64 object)
{
	RefiledStep *step = palloc(sizeof(RefiledStep));

	*step = (RefiledStep){(TransactionId) stored->xid,
						  stored->position,
						  {.kind = kind, .subject = subject, .object = object}};
	return lappend(refiled, step);
}

static void
revive_bindings(const Enrolment *enrolment)
{
	const SubscriptionRequest *request = &enrolment->request;
	StoredScan scan;

	stored_begin(&scan, STORED_BINDINGS,
				 (int64[]){request->channel->options.durable_id, request->id}, 2, false);
	while (stored_next(&scan))
		(void) bind_revive(request, enrolment->table,
						   TextDatumGetCString(scan.row.values[BOUND_VALUE]), 0);
	stored_end(&scan);
}

/* Returns whether one of them is the subscribe itself. */
static bool
revive_steps(RowGroup *group, const Enrolment *enrolment, Subscription *sub)
{
	StepsEntry *entry = hash_search(group->revival->steps, &sub->id, HASH_FIND, NULL);
	bool pending = false;
	ListCell *cell;

	foreach(cell, entry != NULL ? entry->steps : NIL)
	{
		const StoredStep *step = lfirst(cell);
		dsa_pointer binding = InvalidDsaPointer;
		StepKind kind = step->kind;

		if ((kind == STEP_BIND || kind == STEP_UNBIND) && step->value != NULL)
			binding = bind_revive(&enrolment->request, enrolment->table, step->value,
								  kind == STEP_BIND ? 1 : -1);
		else if (kind != STEP_SUBSCRIBE && kind != STEP_UNSUBSCRIBE)
			kind = STEP_RESEND; /* which also makes up for a damaged row */
		pending |= kind == STEP_SUBSCRIBE;
		if (kind == STEP_UNSUBSCRIBE)
			sub->remover = REMOVED;
		group->refiled = refile(group->refiled, step, kind, sub->id, binding);
	}
	return pending;
}

static Dormant *
find_dormant(const Revival *revival, const ResultRow *row)
{
	if (revival->dormant == NULL)
		return NULL;
	return hash_search(revival->dormant, &(int64){stored_int(row, SUB_ID)}, HASH_FIND, NULL);
}

/* A subquery that has read a table without its policies may have seen too much. */
static void
check_reads(const Enrolment *enrolment, List *unready)
{
	ListCell *cell;

	foreach(cell, enrolment->sentinels)
	{
		Oid relid = ((Enrolment *) lfirst(cell))->table->relid;

		if (list_member_oid(unready, relid))
			ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
							errmsg("the policies of table \"%s\" are not as they were dumped",
								   get_rel_name(relid))));
	}
}

/* Renames are followed only if that leads to what the subscription was; see filter/objects.h. */
static void
prepare_row(Enrolment *enrolment, Relation rel, const TableInfo *table, uint64 digest)
{
	List *former = enrolment->source.former;

	enrol_prepare(enrolment, rel, table);
	if (former == NIL || enrolment->digest == digest)
		return;
	enrolment->source.former = NIL;
	enrol_prepare(enrolment, rel, table);
	enrolment->source.former = former;
}

static void
revive_row(RowGroup *group, Enrolment *enrolment, ResultRow *row, Relation rel,
		   const TableInfo *table)
{
	uint64 digest = stored_int(row, SUB_DIGEST);
	bool ready = DatumGetBool(row->values[SUB_READY]);
	Subscription *sub;

	enrolment->request.id = stored_int(row, SUB_ID);
	enrolment->request.expires_at = DatumGetTimestampTz(row->values[SUB_EXPIRES_AT]);
	enrolment->source.params = record_strings(row, SUB_PARAMS);
	enrolment->source.frozen = record_strings(row, SUB_FROZEN);
	if (!enrol_repeat(enrolment, digest))
		prepare_row(enrolment, rel, table, digest);
	check_reads(enrolment, group->unready);

	if (enrolment->digest != digest)
	{
		ResultRow *changed = memcpy(palloc(sizeof(ResultRow)), row, sizeof(ResultRow));

		ready = ready && update_explains(enrolment, rel, digest);
		changed->values[SUB_DIGEST] = Int64GetDatum(enrolment->digest);
		changed->values[SUB_READY] = BoolGetDatum(ready);
		group->changed = lappend(group->changed, changed);
	}
	sub = enrol_register(enrolment);
	if (enrolment->options.bind_on != 0)
		revive_bindings(enrolment);

	if (group->revival->admitting)
	{
		sub->reset_owed = true;
		return;
	}

	/* Nobody else looks at it until its channel is revealed, or its steps are filed. */
	sub->maker = 0;
	if (revive_steps(group, enrolment, sub))
		return;
	sub->state = SUBSCRIPTION_DORMANT;
	sub->reset_owed = !ready;
}

static void
revive_rows(void *arg)
{
	RowGroup *group = arg;
	Enrolment enrolment = {.request = {.channel = group->revival->channel, .admitted = true}};
	int64 until = PG_INT64_MAX;
	Relation rel;
	const TableInfo *table =
		enrol_open(DatumGetObjectId(((ResultRow *) linitial(group->rows))->values[SUB_TBL]), &rel);
	ListCell *cell;

	/* Whatever a user has restored counts towards the limits. */
	if (group->revival->admitting)
		enrolment.request.admitted =
			superuser_arg(find_dormant(group->revival, linitial(group->rows))->restored_by);
	record_read_form(linitial(group->rows), table,
					 rename_list_since(stored_int(linitial(group->rows), SUB_ID), &until),
					 &enrolment);
	foreach(cell, group->rows)
	{
		if (registry_find_locking(stored_int(lfirst(cell), SUB_ID)) != NULL)
			ereport(ERROR,
					(errcode(ERRCODE_DUPLICATE_OBJECT), errmsg("another subscription has its id")));
		revive_row(group, &enrolment, lfirst(cell), rel, table);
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
	store_event(stored_int(row, SUB_CHANNEL), &event);

	event.op = EVENT_END;
	event.cause = notice_resolving_cause(failure);
	event.last_in_xact = true;
	event.texts[FIELD_DETAIL] = event_text(notice_clip(failure.message));
	store_event(stored_int(row, SUB_CHANNEL), &event);
}

/* Trouble of the server's own is no reason to end a subscription. */
static bool
is_passing(Failure failure)
{
	return enrol_was_locked_out(failure) || failure.sqlerrcode == ERRCODE_OUT_OF_MEMORY ||
		   (failure.sqlerrcode == ERRCODE_CONFIGURATION_LIMIT_EXCEEDED &&
			shmem_refused_room(failure.message));
}

static void
leave_for_later(Revival *revival, const char *reason)
{
	job_set_note(JOB_RESTORE, reason);
	revival->outcome = Max(revival->outcome, OUTCOME_UNMET);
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
end_subscription(Revival *revival, const ResultRow *row, Failure failure)
{
	if (revival->admitting && !become_reader(revival->channel))
	{
		leave_for_later(revival, "a channel is busy");
		return;
	}
	record_end(row, Max(revival->channel->durable.resume_at, 1), failure);
	revival->any_ended = true;
}

/* The second step brings a reset, should the server stop before the decoder's is stored. */
static void
record_admission(Revival *revival, const ResultRow *row)
{
	dormant_forget(find_dormant(revival, row));
	record_step(revival->channel, STEP_SUBSCRIBE, stored_int(row, SUB_ID), NULL);
	record_step(revival->channel, STEP_RESEND, stored_int(row, SUB_ID), NULL);
}

/* Resolve rows of one form together, and if that fails each by itself. */
static void
revive_group(Revival *revival, List *rows, List **refiled)
{
	ResultRow *first = linitial(rows);
	List *claims = record_strings(first, SUB_CLAIMS);
	Oid relid = DatumGetObjectId(first->values[SUB_TBL]);
	const Dormant *dormant = revival->admitting ? find_dormant(revival, first) : NULL;
	bool waits = dormant != NULL && dormant->state == DORMANT_WAITING;
	RowGroup group = {revival, rows};
	Failure failure;
	ListCell *cell;

	if (OidIsValid(relid) && !ConditionalLockRelationOid(relid, AccessShareLock))
	{
		leave_for_later(revival, psprintf("table \"%s\" is locked", get_rel_name(relid)));
		return;
	}

	/* If all that this process has done is to be locked out, the next would do the same. */
	if (!claims_suit_process(claims))
	{
		revival->outcome =
			Max(revival->outcome, any_locked_out && !any_settled ? OUTCOME_UNMET : OUTCOME_SPENT);
		return;
	}
	if (waits)
		group.unready = dormant_tables_lacking_policies(dormant->restored_by);
	failure =
		enrol_as(DatumGetObjectId(first->values[SUB_SUBSCRIBER]), claims, revive_rows, &group);

	if (failure.message != NULL && is_passing(failure))
	{
		any_locked_out = true;
		leave_for_later(revival, failure.message);
		return;
	}
	any_settled = true;
	if (failure.message == NULL)
	{
		foreach(cell, group.changed)
			record_change(lfirst(cell));
		foreach(cell, revival->admitting ? rows : NIL)
			record_admission(revival, lfirst(cell));
		*refiled = list_concat(*refiled, group.refiled);
	}
	else if (list_length(rows) > 1)
		foreach(cell, rows)
			revive_group(revival, list_make1(lfirst(cell)), refiled);
	else if (waits && dormant_outlasts(failure))
		dormant_note_failure(dormant, notice_clip(failure.message), revival->as_of);
	else
		end_subscription(revival, first, failure);
}

/* Admit those of some dormant rows of one form whose time has come, and end those that must. */
static void
admit_group(Revival *revival, List *rows)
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
		const Dormant *dormant = find_dormant(revival, lfirst(cell));
		Failure obstacle = dormant_obstacle(dormant, relid, subscriber);

		if (obstacle.message != NULL)
			end_subscription(revival, lfirst(cell), obstacle);
		else if (dormant->state == DORMANT_RESENT)
			revive_group(revival, list_make1(lfirst(cell)), &refiled);
		else if (!dormant->tried)
		{
			if (digest == NULL)
				digest = dormant_digest(dormant->channel, relid, subscriber);
			if (strcmp(digest, dormant->digest) == 0)
				waiting = lappend(waiting, lfirst(cell));
		}
	}
	if (waiting != NIL)
		revive_group(revival, waiting, &refiled);
}

static bool
is_revived(const Revival *revival, int64 id)
{
	Subscription *sub;
	bool revived;

	LWLockAcquire(&database->lock, LW_SHARED);
	revived = (sub = registry_find(id)) != NULL && sub->channel == revival->channel->self;
	LWLockRelease(&database->lock);
	return revived;
}

/* Copies of the next rows, for as long as they have one form and no rename between.  False at the
 * end. */
static bool
read_group(Revival *revival, List **rows)
{
	int64 until = PG_INT64_MAX;
	bool more = true;
	StoredScan scan;

	stored_begin(&scan, STORED_SUBSCRIPTIONS,
				 (int64[]){revival->channel->options.durable_id, revival->last_id}, 2, true);
	while (list_length(*rows) < GROUP_SIZE && (more = stored_next(&scan)) &&
		   (*rows == NIL || (stored_int(&scan.row, SUB_ID) < until &&
							 record_same_form(linitial(*rows), &scan.row))))
	{
		ResultRow *row;

		revival->last_id = stored_int(&scan.row, SUB_ID);
		if ((find_dormant(revival, &scan.row) != NULL) != revival->admitting ||
			(!revival->admitting && is_revived(revival, revival->last_id)))
			continue;
		if (*rows == NIL)
			(void) rename_list_since(revival->last_id, &until);
		row = palloc(sizeof(ResultRow));
		heap_deform_tuple(heap_copytuple(scan.tuple), RelationGetDescr(scan.rel), row->values,
						  row->nulls);
		*rows = lappend(*rows, row);
	}
	stored_end(&scan);
	return more;
}

bool
revive_some(Revival *revival)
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
		more = read_group(revival, &rows);
		if (rows != NIL && revival->admitting)
			admit_group(revival, rows);
		else if (rows != NIL)
			revive_group(revival, rows, &refiled);
	}

	/* Filing one twice does no harm. */
	foreach(cell, more ? NIL : revival->transactions)
		refiled = refile(refiled, lfirst(cell), STEP_STORE, revival->channel->options.durable_id,
						 ((StoredStep *) lfirst(cell))->xid);
	if (!revival->admitting)
		batch_refile(refiled);
	MemoryContextSwitchTo(caller);
	return more;
}
