/*
 * revive.c
 *	  Bringing a dormant channel's stored subscriptions back to shared memory.
 *
 * Each is resolved as its subscriber, under today's catalog.  If that gives what it gave before,
 * it can go on as if nothing had happened, and otherwise it is reset.  Steps that committed after
 * the channel's tail are filed again under their XIDs, for the decoder to meet in their turn.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

#include "channel/session.h"
#include "channel/store.h"
#include "filter/claims.h"
#include "live/batch.h"
#include "live/bind.h"
#include "live/notice.h"
#include "live/record.h"
#include "live/rename.h"
#include "live/revive.h"

/* Rows of one form share a subtransaction, up to this many. */
#define GROUP_SIZE 500

/* A transaction holds its tables' locks, so it is kept short. */
#define TRANSACTION_MS 500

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
} RowGroup;

void
revive_begin(Revival *revival)
{
	int64 id = revival->channel->options.durable_id;
	HASHCTL control = {
		.keysize = sizeof(int64), .entrysize = sizeof(StepsEntry), .hcxt = CurrentMemoryContext};
	StoredScan scan;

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

static void
revive_row(RowGroup *group, Enrolment *enrolment, ResultRow *row, Relation rel,
		   const TableInfo *table)
{
	uint64 digest = stored_int(row, SUB_DIGEST);
	Subscription *sub;

	enrolment->request.id = stored_int(row, SUB_ID);
	enrolment->request.expires_at = DatumGetTimestampTz(row->values[SUB_EXPIRES_AT]);
	enrolment->source.params = record_strings(row, SUB_PARAMS);
	enrolment->source.frozen = record_strings(row, SUB_FROZEN);
	if (!enrol_repeat(enrolment, digest))
		enrol_prepare(enrolment, rel, table);
	sub = enrol_register(enrolment);

	if (enrolment->digest != digest)
	{
		ResultRow *changed = memcpy(palloc(sizeof(ResultRow)), row, sizeof(ResultRow));

		changed->values[SUB_DIGEST] = Int64GetDatum(enrolment->digest);
		group->changed = lappend(group->changed, changed);
	}
	if (enrolment->options.bind_on != 0)
		revive_bindings(enrolment);

	/* Nobody else looks at it until its channel is revealed, or its steps are filed. */
	sub->maker = 0;
	if (revive_steps(group, enrolment, sub))
		return;
	sub->state = SUBSCRIPTION_DORMANT;
	sub->reset_owed = enrolment->digest != digest || !DatumGetBool(row->values[SUB_READY]);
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
revive_group(Revival *revival, List *rows, List **refiled)
{
	ResultRow *first = linitial(rows);
	List *claims = record_strings(first, SUB_CLAIMS);
	RowGroup group = {revival, rows};
	Failure failure;
	ListCell *cell;

	if (!claims_suit_process(claims))
	{
		revival->outcome = OUTCOME_SPENT;
		return;
	}
	failure =
		enrol_as(DatumGetObjectId(first->values[SUB_SUBSCRIBER]), claims, revive_rows, &group);

	if (failure.message == NULL)
	{
		foreach(cell, group.changed)
			record_change(lfirst(cell));
		*refiled = list_concat(*refiled, group.refiled);
	}
	else if (is_passing(failure))
	{
		job_set_note(JOB_RESTORE, failure.message);
		revival->outcome = Max(revival->outcome, OUTCOME_UNMET);
	}
	else if (list_length(rows) == 1)
		record_end(first, Max(revival->channel->durable.resume_at, 1), failure);
	else
		foreach(cell, rows)
			revive_group(revival, list_make1(lfirst(cell)), refiled);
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
		if (is_revived(revival, revival->last_id))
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
		if (rows != NIL)
			revive_group(revival, rows, &refiled);
	}

	/* Filing one twice does no harm. */
	foreach(cell, more ? NIL : revival->transactions)
		refiled = refile(refiled, lfirst(cell), STEP_STORE, revival->channel->options.durable_id,
						 ((StoredStep *) lfirst(cell))->xid);
	batch_refile(refiled);
	MemoryContextSwitchTo(caller);
	return more;
}
