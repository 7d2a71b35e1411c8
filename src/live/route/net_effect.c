/*
 * net_effect.c
 *	  Routing a transaction at its commit, by its net effect on each key.
 *
 * Changes are routed in the order in which they were made, and a key's net effect in the place of
 * its last change.  The search for repeated keys waits until some change has a candidate, since a
 * transaction that concerns no subscription does not need that search.  repeat.h explains what a
 * "touch" is.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/snapmgr.h"

#include "base/local.h"
#include "live/route/change.h"
#include "live/route/history.h"
#include "live/route/net_effect.h"
#include "live/route/repeat.h"

/* A pass over the journal. */
typedef struct Pass
{
	CommitPosition commit;
	int64 position;		/* of the next entry */
	bool knows_repeats; /* "repeats" has been filled, or need not be */
	PairSort repeats;	/* from repeat_find() */
	Pair repeat;		/* the next pair of "repeats"; at the end, its "a" is PG_INT64_MAX */
} Pass;

/* Advance to the next touch of a repeated key. */
static void
fetch_repeat(Pass *pass)
{
	if (!pair_sort_next(&pass->repeats, &pass->repeat))
		pass->repeat.a = PG_INT64_MAX;
}

/*
 * Find the repeated keys, and skip their touches before the pass's position.  Those changes had no
 * candidates, so they are not routed again.
 */
static void
find_repeats(Pass *pass, MemoryContext scratch)
{
	repeat_find(&pass->repeats, scratch);
	do
		fetch_repeat(pass);
	while (touch_position(pass->repeat.a) < pass->position);
	pass->knows_repeats = true;
}

/* True if the next entry shares a key with another. */
static inline bool
is_at_repeat(const Pass *pass)
{
	return touch_position(pass->repeat.a) == pass->position;
}

/* The change that an entry records. */
static inline LeafChange
read_change(JournalEntry *entry, Recipients recipients)
{
	HeapTuple old = journal_tuple(entry, VERSION_OLD);

	return (LeafChange){entry->cause, recipients, {old, journal_tuple(entry, VERSION_NEW)}, old};
}

/* Route the difference between what a key had before its first touch and has after its last. */
static void
route_net_effect(Touch first, Touch last, JournalEntry *last_entry, CommitPosition commit)
{
	LeafChange change = read_change(last_entry, TO_NET_EFFECT);
	bool was_there = (first & TOUCH_OLD) != 0;
	bool is_there = (last & TOUCH_NEW) != 0;

	if (!was_there && !is_there)
		return;
	change.cause = !was_there ? CAUSE_INSERT : !is_there ? CAUSE_DELETE : CAUSE_UPDATE;
	change.tuples[VERSION_OLD] =
		was_there ? journal_tuple(journal_read(touch_position(first)), VERSION_OLD) : NULL;
	if (!is_there)
		change.tuples[VERSION_NEW] = NULL;
	change_route(last_entry->leaf, &change, commit);
}

/*
 * Route the next entry, which shares a key with another.  The change itself goes to the feeds that
 * get each change.  If it is the last for a key, the net effect goes to all other subscriptions.
 */
static void
route_repeated(Pass *pass, JournalEntry *entry)
{
	LeafChange change = read_change(entry, TO_EACH_CHANGE);
	Touch touches[NUM_VERSIONS];
	int count = repeat_list_touches(entry, pass->position, touches);

	change_count(entry->leaf, 1);
	change_route(entry->leaf, &change, pass->commit);
	for (int i = 0; i < count; i++)
	{
		Touch first = touches[i];

		if (pass->repeat.a == touches[i])
		{
			first = pass->repeat.b;
			fetch_repeat(pass);
		}
		if (first != TOUCH_SUPERSEDED)
			route_net_effect(first, touches[i], entry, pass->commit);
	}
	pass->position += (int64) entry->size;
}

/* True if an entry can be prefiltered: neither of its tuples holds or points to a large value. */
static inline bool
is_small(const JournalEntry *entry)
{
	return entry->tuples[VERSION_OLD].t_len <= BLCKSZ &&
		   (entry->cause == CAUSE_DELETE || !HeapTupleHasExternal(&entry->tuples[VERSION_NEW]));
}

/*
 * Route the next entry, with as many of those that follow it as can be prefiltered together.
 * Returns false, with nothing done, if one of the entries may have candidates while the repeated
 * keys are not yet known.
 */
static bool
route_run(Pass *pass, JournalEntry *entry)
{
	Leaf *leaf = entry->leaf;
	int64 start = pass->position;
	int64 end = journal_end();
	bool can_prefilter =
		start + (int64) entry->size < end && is_small(entry) && change_can_prefilter(leaf);
	JournalEntry *entries[MAX_RUN];
	Run run;
	uint32 wanted;

	run.count = 0;
	do
	{
		for (int version = 0; version < NUM_VERSIONS; version++)
			run.tuples[run.count][version] = journal_tuple(entry, version);
		entries[run.count++] = entry;
		pass->position += (int64) entry->size;
	} while (can_prefilter && run.count < MAX_RUN && pass->position < end && !is_at_repeat(pass) &&
			 (entry = journal_read(pass->position))->leaf == leaf && is_small(entry));

	wanted = run.count > 1 ? change_prefilter(leaf, &run) & (PG_UINT32_MAX >> (32 - run.count)) : 1;
	if (wanted != 0 && !pass->knows_repeats)
	{
		pass->position = start;
		return false;
	}
	change_count(leaf, run.count);
	for (; wanted != 0; wanted &= wanted - 1)
	{
		LeafChange change = read_change(entries[pg_rightmost_one_pos32(wanted)], TO_ALL);

		change_route(leaf, &change, pass->commit);
	}
	return true;
}

/*
 * Route the journal, keep it in the history if need be, and clear it.  This needs a transaction and
 * the catalog as of the commit, for which the compiled tables must have been reviewed.  It
 * allocates freely in the current memory context.
 */
void
net_effect_route(CommitPosition commit)
{
	static MemoryContext scratch;
	Pass pass = {commit, .knows_repeats = !journal_may_repeat(), .repeat = {PG_INT64_MAX}};
	int64 end = journal_end();

	Assert(HistoricSnapshotActive());
	if (unlikely(scratch == NULL))
		scratch = TOP_CONTEXT("pushidx entry");
	while (pass.position < end)
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		JournalEntry *entry = journal_read(pass.position);
		bool routed = true;

		CHECK_FOR_INTERRUPTS();
		leaf_prepare(entry->leaf);
		if (is_at_repeat(&pass))
			route_repeated(&pass, entry);
		else
			routed = route_run(&pass, entry);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);
		if (!routed)
			find_repeats(&pass, scratch);
	}
	change_report_gaps();
	history_keep_journal(commit);
	journal_clear();
	leaf_end_transaction();
}
