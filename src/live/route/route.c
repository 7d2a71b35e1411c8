/*
 * route.c
 *	  The hot path: from one change to the events that it makes.
 *
 * Each subscription that the change matters to gets one event, except that some updates are sent as
 * a "remove" and an "add"; see choose_ops().  The row is encoded as JSON once for each payload,
 * which is a set of columns.  Subscriptions that agree on channel, op and payload share an event,
 * and are called its "audience".
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "base/compat.h"
#include "live/decoder/backlog.h"
#include "live/decoder/control_event.h"
#include "live/decoder/query_log.h"
#include "live/route/budget.h"
#include "live/route/route.h"
#include "live/sandbox/trial.h"

#define NUM_ROW_OPS (EVENT_ADD + 1)

/* Encoding a row may take as long as this many cheap filters before its role is charged. */
#define PAYLOAD_WORTH 25

/* What the subscriptions that share an event have in common. */
typedef struct Address
{
	dsa_pointer channel;
	CompiledPayload *payload;
	EventOp op;
} Address;

/* The subscriptions that will share one event. */
typedef struct Audience
{
	Address address;	   /* must come first */
	struct Audience *next; /* of the same op */
	int64 *ids;			   /* of the subscriptions */
	int count;
	int capacity;
	int64 first_ids[4]; /* where "ids" points until there are more */
} Audience;

/* All the audiences of one change. */
typedef struct Audiences
{
	Audience *by_op[NUM_ROW_OPS]; /* linked lists */
	uint64 serial;				  /* of the change */
	List *payloads;				  /* the CompiledPayloads that they need */
} Audiences;

/* An entry of the hash table that finds an Audience by its Address. */
typedef struct AudienceEntry
{
	Address *address; /* which begins an Audience */
	char status;
} AudienceEntry;

#define SH_PREFIX directory
#define SH_ELEMENT_TYPE AudienceEntry
#define SH_KEY_TYPE Address *
#define SH_KEY address
#define SH_HASH_KEY(table, key) hash_mix((key)->channel + (uintptr_t) (key)->payload + (key)->op)
#define SH_EQUAL(table, a, b)                                                                      \
	((a)->channel == (b)->channel && (a)->payload == (b)->payload && (a)->op == (b)->op)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

#define ST_SORT sort_ids
#define ST_ELEMENT_TYPE int64
#define ST_COMPARE(a, b) ((*(a) > *(b)) - (*(a) < *(b)))
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* A hash table of the current change's audiences.  It is empty between changes. */
static directory_hash *directory;

/* Start an empty audience, and note which versions of the row its payload must encode. */
static Audience *
make_audience(Audiences *audiences, dsa_pointer channel, CompiledPayload *payload, EventOp op)
{
	Audience *audience = palloc(sizeof(Audience));
	bool found;

	if (payload->serial != audiences->serial)
	{
		payload->serial = audiences->serial;
		payload->needs[VERSION_OLD] = payload->needs[VERSION_NEW] = false;
		payload->failure.message = NULL;
		payload->is_put_off = false;
		audiences->payloads = lappend(audiences->payloads, payload);
	}
	payload->needs[VERSION_OLD] |= op != EVENT_ADD;
	payload->needs[VERSION_NEW] |= op != EVENT_REMOVE;

	*audience = (Audience){.address = {channel, payload, op},
						   .next = audiences->by_op[op],
						   .ids = audience->first_ids,
						   .capacity = lengthof(audience->first_ids)};
	(void) directory_insert(directory, &audience->address, &found);
	return audiences->by_op[op] = audience;
}

/* Add a subscription to the audience for its channel, payload and op. */
static inline void
join_audience(Audiences *audiences, const Subscription *sub, CompiledPayload *payload, EventOp op)
{
	AudienceEntry *entry = directory_lookup(directory, &(Address){sub->channel, payload, op});
	Audience *audience = entry != NULL ? (Audience *) entry->address
									   : make_audience(audiences, sub->channel, payload, op);

	if (audience->count == audience->capacity)
	{
		audience->capacity *= 2;
		audience->ids = memcpy(palloc(audience->capacity * sizeof(int64)), audience->ids,
							   audience->count * sizeof(int64));
	}
	audience->ids[audience->count++] = sub->id;
}

/* Make a query or a filter stale, and log the versions of the row that its dependency accepts. */
static void
notify_query(const Change *change, const Candidate *candidate)
{
	LiveQuery *query = shmem_address(candidate->sub->query);

	for (int version = 0; query->logging && version < NUM_VERSIONS; version++)
		if (candidate->accepts[version])
			query_log_row(query, version, change->rows[version],
						  compiled_template(candidate->sub)->split_columns);
	control_stale(query);
}

/*
 * Return a bit for each op that a candidate must be sent.  A row that it accepts in both versions
 * is an "edit", or nothing if the payload's columns are the same.  But a change to the key, to a
 * split column or to the bound column is a "remove" and an "add".
 */
static int
choose_ops(Change *change, const Candidate *candidate, const CompiledTemplate *template)
{
	if (candidate->accepts[VERSION_OLD] && candidate->accepts[VERSION_NEW] &&
		!match_any_changed(change, change->table->info->key) &&
		!match_any_changed(change, template->split_columns) &&
		!(candidate->binding != NULL && match_column_changed(change, template->spec->bind_on)))
		return match_any_changed(change, template->payload->columns) << EVENT_EDIT;
	return candidate->accepts[VERSION_OLD] << EVENT_REMOVE | candidate->accepts[VERSION_NEW]
																 << EVENT_ADD;
}

/* True if two candidates agree in all that choose_ops() looks at. */
static inline bool
is_due_the_same(const Candidate *a, const Candidate *b)
{
	return a->sub->template == b->sub->template &&
		   memcmp(a->accepts, b->accepts, sizeof(a->accepts)) == 0;
}

/* Sort the live candidates into audiences, and check those that are dependencies. */
static Audiences
gather_audiences(Change *change, const Candidates *candidates)
{
	static uint64 serial;
	Audiences audiences = {.serial = ++serial};
	const Candidate *chosen_for = NULL;
	CompiledPayload *payload = NULL;
	int ops = 0;

	if (directory == NULL)
		directory = directory_create(TopMemoryContext, 1024, NULL);

	/* A bucket has its newest subscription first, so going backwards gives most ids in order. */
	for (int i = candidates->count - 1; i >= 0; i--)
	{
		const Candidate *candidate = &candidates->items[i];
		const Subscription *sub = candidate->sub;

		if (sub->state != SUBSCRIPTION_LIVE)
			continue;
		if (chosen_for == NULL || !is_due_the_same(candidate, chosen_for))
		{
			const CompiledTemplate *template = compiled_template(sub);

			if (template->payload == NULL)
			{
				if (match_concerns_dependency(change, candidate))
					notify_query(change, candidate);
				continue;
			}
			payload = template->payload;
			ops = choose_ops(change, candidate, template);
			chosen_for = candidate;
		}
		for (EventOp op = 0; op < NUM_ROW_OPS; op++)
			if (ops & 1 << op)
				join_audience(&audiences, sub, payload, op);
	}
	return audiences;
}

/* Encode the versions of the row that a CompiledPayload needs.  This can be the body of a trial. */
static void
encode(void *subject, void *arg)
{
	CompiledPayload *payload = subject;
	const Change *change = arg;
	const TupleTableSlot *old = change->rows[VERSION_OLD];
	const TupleTableSlot *new = change->rows[VERSION_NEW];
	EncodedRow last;

	if (payload->needs[VERSION_OLD])
	{
		payload->json[VERSION_OLD] =
			payload_encode(payload->encoder, old->tts_values, old->tts_isnull, NULL);
		last = (EncodedRow){old->tts_values, old->tts_isnull, payload->json[VERSION_OLD].row.data};
	}
	if (payload->needs[VERSION_NEW])
		payload->json[VERSION_NEW] =
			payload_encode(payload->encoder, new->tts_values, new->tts_isnull,
						   payload->needs[VERSION_OLD] ? &last : NULL);
}

/* Encode the row for each payload, in the sandbox if that could fail, and record any failure. */
static void
encode_payloads(Change *change, List *payloads)
{
	List *trials = NIL;

	foreach_ptr(CompiledPayload, payload, payloads)
	{
		if (payload->trust == TRUST_SAFE && !change->is_large)
			encode(payload, change);
		else
		{
			trials = trial_add(trials, payload, (Persona){payload->role},
							   payload->trust >= TRUST_EXTENSION ? payload->role : InvalidOid);
			((Trial *) llast(trials))->serves = PAYLOAD_WORTH;
		}
	}
	budget_run_trials(trials, encode, change);
	foreach_ptr(Trial, trial, trials)
	{
		CompiledPayload *payload = trial->subject;

		payload->failure = trial->failure;
		payload->is_put_off = trial->is_put_off;
	}
}

/* Stage an audience's event, or fail or put off its subscriptions if the row is not encoded. */
static void
stage_event(const Change *change, const Audience *audience)
{
	const CompiledPayload *payload = audience->address.payload;
	Event event = {.op = audience->address.op,
				   .cause = change->cause,
				   .relid = change->table->relid,
				   .commit_pos = change->commit_pos,
				   .nids = audience->count,
				   .ids = audience->ids};

	if (payload->failure.message != NULL)
	{
		for (int i = 0; i < event.nids; i++)
			control_fail(registry_find_locking(event.ids[i]), payload->failure);
		return;
	}
	if (unlikely(payload->is_put_off))
	{
		for (int i = 0; i < event.nids; i++)
			control_put_off(registry_find_locking(event.ids[i]));
		return;
	}
	if (event.nids > 1)
		sort_ids(event.ids, event.nids);
	event.texts[FIELD_KEY] =
		payload->json[event.op == EVENT_REMOVE ? VERSION_OLD : VERSION_NEW].key;
	if (event.op != EVENT_ADD)
		event.texts[FIELD_OLD] = payload->json[VERSION_OLD].row;
	if (event.op != EVENT_REMOVE)
		event.texts[FIELD_NEW] = payload->json[VERSION_NEW].row;
	backlog_stage_row(shmem_address(audience->address.channel), &event);
}

/*
 * Match a change against its table's subscriptions, and stage the events that result.  This
 * allocates freely in the current memory context.
 */
void
route_change(Change *change)
{
	Candidates candidates = match_change(change);
	Audiences audiences;

	AssertDecoder();
	AssertUnlocked();
	database_add_to_counter(&database->candidates, candidates.count);
	if (candidates.count == 0)
		return;

	audiences = gather_audiences(change, &candidates);
	encode_payloads(change, audiences.payloads);
	for (EventOp op = 0; op < NUM_ROW_OPS; op++)
	{
		for (Audience *audience = audiences.by_op[op]; audience != NULL; audience = audience->next)
		{
			stage_event(change, audience);
			directory_delete(directory, &audience->address);
		}
	}
}
