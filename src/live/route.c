/*
 * route.c
 *	  The hot path: from one change to the events that it makes.
 *
 * Each subscription that the change matters to yields a hit, or two if it is split.  The
 * row is encoded once for each payload, and hits that agree on channel, op and payload
 * become one event.
 */
#include "postgres.h"

#include "utils/datum.h"

#include "filter/trial.h"
#include "live/notice.h"
#include "live/outbox.h"
#include "live/route.h"

typedef struct Hit
{
	dsa_pointer channel;
	EventOp op;
	RoutedPayload *payload;
	int64 id;
	Subscription *sub;
} Hit;

typedef struct Hits
{
	Hit *items;
	int count;
	uint64 serial;	/* of the change */
	List *payloads; /* that any of them needs */
} Hits;

/* Values of Change.column_changes; zero is "not compared yet". */
#define COLUMN_SAME 1
#define COLUMN_CHANGED 2

static bool
same_event(const Hit *a, const Hit *b)
{
	return a->channel == b->channel && a->op == b->op && a->payload == b->payload;
}

static inline int
compare_hits(const Hit *a, const Hit *b)
{
	if (a->channel != b->channel)
		return a->channel < b->channel ? -1 : 1;
	if (a->op != b->op)
		return (int) a->op - (int) b->op;
	if (a->payload != b->payload)
		return (uintptr_t) a->payload < (uintptr_t) b->payload ? -1 : 1;
	return (a->id > b->id) - (a->id < b->id);
}

#define ST_SORT sort_hits
#define ST_ELEMENT_TYPE Hit
#define ST_COMPARE(a, b) compare_hits(a, b)
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* By binary image, so that 1.0 to 1.00 is a change, and NULL to NULL is none. */
static bool
column_changed(Change *change, AttrNumber attnum)
{
	TupleTableSlot *old = change->rows[VERSION_OLD];
	TupleTableSlot *new = change->rows[VERSION_NEW];
	TupleDesc desc = new->tts_tupleDescriptor;
	int i = attnum - 1;

	/* The split keys can name a column whose addition we have yet to decode. */
	if (attnum > desc->natts || TupleDescAttr(desc, i)->attisdropped)
		return false;
	if (change->column_changes == NULL)
		change->column_changes = palloc0(desc->natts);
	if (change->column_changes[i] == 0)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);
		bool same = old->tts_isnull[i] == new->tts_isnull[i] &&
					(new->tts_isnull[i] || datum_image_eq(old->tts_values[i], new->tts_values[i],
														  column->attbyval, column->attlen));

		change->column_changes[i] = same ? COLUMN_SAME : COLUMN_CHANGED;
	}
	return change->column_changes[i] == COLUMN_CHANGED;
}

static bool
any_changed(Change *change, const Bitmapset *columns)
{
	int attnum = -1;

	while ((attnum = bms_next_member(columns, attnum)) >= 0)
		if (column_changed(change, attnum))
			return true;
	return false;
}

static void
add_hit(Hits *hits, Subscription *sub, RoutedPayload *payload, EventOp op)
{
	if (payload->serial != hits->serial)
	{
		payload->serial = hits->serial;
		payload->needs[VERSION_OLD] = payload->needs[VERSION_NEW] = false;
		payload->failure.message = NULL;
		hits->payloads = lappend(hits->payloads, payload);
	}
	payload->needs[VERSION_OLD] |= op != EVENT_ADD;
	payload->needs[VERSION_NEW] |= op != EVENT_REMOVE;
	hits->items[hits->count++] = (Hit){sub->channel, op, payload, sub->id, sub};
}

static void
check_sentinel(Change *change, const Candidate *candidate)
{
	if (candidate->accepts[VERSION_OLD] != candidate->accepts[VERSION_NEW] ||
		(candidate->accepts[VERSION_OLD] &&
		 any_changed(change, routed_template(candidate->sub)->split_columns)))
		notice_stale(candidate->sub, CAUSE_SUBQUERY, NULL);
}

static Hits
collect_hits(Change *change, const Candidates *candidates)
{
	static uint64 serial;
	RoutedTable *table = change->table;
	bool is_update = change->cause == CAUSE_UPDATE;
	bool key_changed = is_update && any_changed(change, table->info->key);
	bool may_split = is_update && any_changed(change, table->split_keys);
	Hits hits = {.serial = ++serial};

	hits.items = palloc_extended((Size) candidates->count * 2 * sizeof(Hit), MCXT_ALLOC_HUGE);
	for (int i = 0; i < candidates->count; i++)
	{
		const Candidate *candidate = &candidates->items[i];
		Subscription *sub = candidate->sub;
		RoutedTemplate *template = routed_template(sub);

		if (sub->state != SUBSCRIPTION_LIVE)
			continue;
		if (template->payload == NULL)
		{
			check_sentinel(change, candidate);
			continue;
		}
		if (candidate->accepts[VERSION_OLD] && candidate->accepts[VERSION_NEW] && !key_changed &&
			!(may_split && any_changed(change, template->split_columns)) &&
			!(candidate->binding != NULL && column_changed(change, template->spec->bind_on)))
		{
			if (any_changed(change, template->payload->columns))
				add_hit(&hits, sub, template->payload, EVENT_EDIT);
			continue;
		}
		if (candidate->accepts[VERSION_OLD])
			add_hit(&hits, sub, template->payload, EVENT_REMOVE);
		if (candidate->accepts[VERSION_NEW])
			add_hit(&hits, sub, template->payload, EVENT_ADD);
	}
	return hits;
}

static void
encode(void *subject, void *arg)
{
	RoutedPayload *payload = subject;
	const Change *change = arg;

	for (int version = 0; version < NUM_VERSIONS; version++)
		if (payload->needs[version])
			payload->json[version] =
				payload_encode(payload->encoder, change->rows[version]->tts_values,
							   change->rows[version]->tts_isnull);
}

static void
encode_payloads(Change *change, List *payloads)
{
	List *trials = NIL;
	ListCell *cell;

	foreach(cell, payloads)
	{
		RoutedPayload *payload = lfirst(cell);

		if (payload->trust == TRUST_SAFE && !change->is_large)
			encode(payload, change);
		else
			trials = trial_add(trials, payload, (Persona){payload->role},
							   payload->trust >= TRUST_EXTENSION ? payload->role : InvalidOid);
	}
	trial_run_all(trials, encode, change);
	foreach(cell, trials)
		((RoutedPayload *) ((Trial *) lfirst(cell))->subject)->failure =
			((Trial *) lfirst(cell))->failure;
}

static void
stage_event(const Change *change, const Hit *hits, int count, int64 *ids)
{
	const RoutedPayload *payload = hits->payload;
	Event event = {hits->op,	   change->cause, false, change->table->relid,
				   change->moment, count,		  ids};

	if (payload->failure.message != NULL)
	{
		for (int i = 0; i < count; i++)
			notice_fail(hits[i].sub, payload->failure);
		return;
	}
	for (int i = 0; i < count; i++)
		ids[i] = hits[i].id;
	event.texts[FIELD_KEY] =
		payload->json[event.op == EVENT_REMOVE ? VERSION_OLD : VERSION_NEW].key;
	if (event.op != EVENT_ADD)
		event.texts[FIELD_OLD] = payload->json[VERSION_OLD].row;
	if (event.op != EVENT_REMOVE)
		event.texts[FIELD_NEW] = payload->json[VERSION_NEW].row;
	outbox_stage_row(shmem_address(hits->channel), &event);
}

void
route_change(Change *change)
{
	Candidates candidates = match_change(change);
	Hits hits;
	int64 *ids;

	database_tally(&database->changes, 1);
	database_tally(&database->candidates, candidates.count);
	if (candidates.count == 0)
		return;

	hits = collect_hits(change, &candidates);
	encode_payloads(change, hits.payloads);
	sort_hits(hits.items, hits.count);

	ids = palloc(hits.count * sizeof(int64));
	for (int first = 0, end = 1; end <= hits.count; end++)
	{
		if (end < hits.count && same_event(&hits.items[first], &hits.items[end]))
			continue;
		stage_event(change, &hits.items[first], end - first, ids);
		first = end;
	}
}
