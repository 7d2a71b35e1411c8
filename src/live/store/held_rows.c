/*
 * held_rows.c
 *	  Keeping the stored baselines of a durable channel in step with the events that are stored.
 *
 * All the subscriptions that a query's row event names hold the same rows, since they are members
 * of one LiveQuery.  If they are exactly the holders of one stored baseline, the event changes one
 * row of it, however many they are.  Otherwise they are first made so, which happens only after the
 * members have changed.
 */
#include "postgres.h"

#include "base/local.h"
#include "live/store/baseline_digest.h"
#include "live/store/durable.h"
#include "live/store/held_rows.h"

/* A set of subscriptions, in a form that is cheap to compare and to change. */
typedef struct Holders
{
	int64 count;
	uint64 sum; /* of a hash of each id */
} Holders;

/* A row of durable_baselines.  It is written once, at the end, however many holders come and go. */
typedef struct BaselineEntry
{
	int64 id; /* hash key */
	Holders holders;
	bool changed;
} BaselineEntry;

struct HeldRows
{
	int64 channel;
	MemoryContext context;
	HTAB *baselines;	 /* the BaselineEntries that have been looked at; NULL until one has */
	BaselineEntry *last; /* the one that the last event has changed */
	RowWriter *rows;	 /* for inserts; NULL until there is one */
};

/* Prepare for the other functions.  This opens no table, so it costs filters nothing. */
HeldRows *
held_rows_begin(int64 channel)
{
	HeldRows *held = palloc(sizeof(HeldRows));

	*held = (HeldRows){channel, CurrentMemoryContext};
	return held;
}

/* Add a subscription to a set, or take it out if "delta" is -1. */
static void
count_holder(Holders *holders, int64 subscription, int delta)
{
	holders->count += delta;
	holders->sum += hash_mix(subscription) * delta;
}

static bool
has_holders(const BaselineEntry *baseline, Holders holders)
{
	return baseline != NULL && baseline->holders.count == holders.count &&
		   baseline->holders.sum == holders.sum;
}

/* Return the entry for a baseline.  One that is not stored yet has no holders. */
static BaselineEntry *
enter_baseline(HeldRows *held, int64 id)
{
	BaselineEntry *entry;
	bool found;

	if (held->baselines == NULL)
		held->baselines = HASH_CREATE("pushidx baselines", 16, int64, BaselineEntry, held->context);
	entry = hash_search(held->baselines, &id, HASH_ENTER, &found);
	if (found)
		return entry;
	*entry = (BaselineEntry){id};
	foreach_stored(scan, STORED_BASELINES, (int64[]){held->channel, id}, 2, false)
		entry->holders = (Holders){stored_int(&scan.row, BASELINE_HOLDERS),
								   stored_int(&scan.row, BASELINE_HOLDERS_SUM)};
	return entry;
}

/* Return the baseline that a subscription holds, or NULL if it holds none or has ended. */
static BaselineEntry *
find_baseline(HeldRows *held, int64 subscription)
{
	BaselineEntry *entry = NULL;

	foreach_stored(scan, STORED_SUBSCRIPTIONS, (int64[]){held->channel, subscription}, 2, false)
		if (!scan.row.nulls[SUB_BASELINE])
			entry = enter_baseline(held, stored_int(&scan.row, SUB_BASELINE));
	return entry;
}

/* Take a row of durable_subscriptions off its baseline.  The caller updates or deletes the row. */
void
held_rows_release(HeldRows *held, ResultRow *subscription)
{
	BaselineEntry *entry;

	if (subscription->nulls[SUB_BASELINE])
		return;
	entry = enter_baseline(held, stored_int(subscription, SUB_BASELINE));
	count_holder(&entry->holders, stored_int(subscription, SUB_ID), -1);
	entry->changed = true;
	subscription->nulls[SUB_BASELINE] = true;
}

/* Make a subscription a holder of this baseline, unless it has ended. */
static void
move_holder(HeldRows *held, int64 subscription, BaselineEntry *baseline)
{
	foreach_stored(scan, STORED_SUBSCRIPTIONS, (int64[]){held->channel, subscription}, 2, false)
	{
		if (!scan.row.nulls[SUB_BASELINE] && stored_int(&scan.row, SUB_BASELINE) == baseline->id)
			break;
		held_rows_release(held, &scan.row);
		scan.row.values[SUB_BASELINE] = Int64GetDatum(baseline->id);
		scan.row.nulls[SUB_BASELINE] = false;
		stored_update(&scan);
		count_holder(&baseline->holders, subscription, 1);
	}
}

static void
insert_row(HeldRows *held, const ResultRow *row)
{
	if (held->rows == NULL)
		held->rows = stored_open(STORED_HELD_ROWS);
	row_writer_write(held->rows, NULL, row);
}

/* Make a baseline with no holders and with the rows of another, or with none if that is NULL. */
static BaselineEntry *
copy_baseline(HeldRows *held, const BaselineEntry *from, int64 id)
{
	if (from != NULL)
		foreach_stored(scan, STORED_HELD_ROWS, (int64[]){held->channel, from->id}, 2, false)
		{
			scan.row.values[HELD_BASELINE] = Int64GetDatum(id);
			insert_row(held, &scan.row);
		}
	return enter_baseline(held, id);
}

/*
 * Return the baseline whose holders are just the event's subscriptions.  If a new one is needed, it
 * takes the event's seq as its id.
 */
static BaselineEntry *
gather_holders(HeldRows *held, const Event *event, int64 seq)
{
	BaselineEntry *baseline = NULL;
	Holders named = {0};
	Holders holding = {0};

	for (int i = 0; i < event->nids; i++)
		count_holder(&named, event->ids[i], 1);
	if (has_holders(held->last, named))
		return held->last;
	for (int i = 0; i < event->nids && baseline == NULL; i++)
		baseline = find_baseline(held, event->ids[i]);
	if (has_holders(baseline, named))
		return baseline;

	/* The baseline may be changed in place only if the event is for all of its holders. */
	for (int i = 0; i < event->nids && baseline != NULL; i++)
		if (find_baseline(held, event->ids[i]) == baseline)
			count_holder(&holding, event->ids[i], 1);
	if (!has_holders(baseline, holding))
		baseline = copy_baseline(held, baseline, seq);
	for (int i = 0; i < event->nids; i++)
		move_holder(held, event->ids[i], baseline);
	baseline->changed = true;
	return baseline;
}

/* Delete the row that has this key.  "keys" are its channel, its baseline and the key's hash. */
static void
delete_row(const int64 *keys, EventText key)
{
	foreach_stored(scan, STORED_HELD_ROWS, keys, 3, false)
	{
		const text *stored = DatumGetTextPP(scan.row.values[HELD_KEY]);

		if (VARSIZE_ANY_EXHDR(stored) != key.length ||
			memcmp(VARDATA_ANY(stored), key.data, key.length) != 0)
			continue;
		stored_delete(&scan);
		break;
	}
}

/* Apply a query's "add", "edit" or "remove", which is being stored with this seq. */
void
held_rows_apply(HeldRows *held, const Event *event, int64 seq)
{
	EventText key = event->texts[FIELD_KEY];
	int64 hash = (int64) hash_bytes_extended((const unsigned char *) key.data, key.length, 0);
	RowDigest128 digest;
	float8 rank = 0;

	held->last = gather_holders(held, event, seq);
	if (event->op != EVENT_ADD)
		delete_row((int64[]){held->channel, held->last->id, hash}, key);
	if (event->op == EVENT_REMOVE)
		return;

	digest = baseline_digest(event->texts[FIELD_NEW].data, event->texts[FIELD_NEW].length);
	if (event->texts[FIELD_RANK].length == sizeof(rank))
		memcpy(&rank, event->texts[FIELD_RANK].data, sizeof(rank));
	insert_row(held, &(ResultRow){
						 NUM_HELD_COLUMNS,
						 {Int64GetDatum(held->channel), Int64GetDatum(held->last->id),
						  Int64GetDatum(hash), Int64GetDatum(seq), Int64GetDatum(digest.halves[0]),
						  Int64GetDatum(digest.halves[1]), Float8GetDatum(rank),
						  PointerGetDatum(cstring_to_text_with_len(key.data, key.length))}});
}

/* Store a baseline's new holders.  If it has none left, delete it with its rows. */
static void
write_baseline(const HeldRows *held, const BaselineEntry *entry)
{
	int64 keys[] = {held->channel, entry->id};

	(void) stored_delete_all(STORED_BASELINES, keys, lengthof(keys), 1);
	if (entry->holders.count == 0)
		(void) stored_delete_all(STORED_HELD_ROWS, keys, lengthof(keys), PG_INT64_MAX);
	else
		stored_insert(
			STORED_BASELINES,
			&(ResultRow){NUM_BASELINE_COLUMNS,
						 {Int64GetDatum(held->channel), Int64GetDatum(entry->id),
						  Int64GetDatum(entry->holders.count), Int64GetDatum(entry->holders.sum)}});
}

/* Write what is left to write, and free the HeldRows. */
void
held_rows_end(HeldRows *held)
{
	if (held->rows != NULL)
		stored_close(held->rows);
	if (held->baselines != NULL)
	{
		foreach_hash_entry(BaselineEntry, entry, held->baselines)
			if (entry->changed)
				write_baseline(held, entry);
		hash_destroy(held->baselines);
	}
	pfree(held);
}
