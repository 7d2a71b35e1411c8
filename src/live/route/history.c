/*
 * history.c
 *	  Keeping the changes that the decoder routes while a worker is behind it, and replaying them.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/local.h"
#include "live/catchup/history_file.h"
#include "live/decoder/behind.h"
#include "live/decoder/control_event.h"
#include "live/decoder/query_schedule.h"
#include "live/route/change.h"
#include "live/route/history.h"
#include "live/route/journal.h"

/*
 * The history may be as large as spool_limit().  A filter is reset once it is behind by half of
 * that, which leaves the other half for the next transaction.  Changes to tables that have no
 * filter behind are only replayed or undone, and must not bring that about, so they stop at a
 * quarter.
 */
#define RESET_FRACTION 2
#define OPTIONAL_FRACTION 4

/* Changes that would only be replayed are not kept once a transaction has this many bytes there. */
#define MAX_REPLAYED_BYTES (INT64CONST(8) * 1024 * 1024)

static const char lost[] =
	"the changes that it had yet to catch up with outgrew pushidx.max_spool, or could not be written";

/* The position before which no record is needed. */
static int64 needed_from;

/* Reset a table's filters that are behind, since one of its changes is not in the history. */
static void
reset_behind(CompiledTable *table)
{
	List *stale = NIL;

	foreach_ptr(Subscription, sub, compiled_table_subscriptions(table))
		if (sub->state == SUBSCRIPTION_STALE)
			stale = lappend(stale, sub);
	control_reset_all(stale, CAUSE_OVERFLOW, lost);
}

/* The state of history_keep_journal(). */
typedef struct Keeping
{
	HistoryRecord header;
	List *failed; /* the CompiledTables of which a change could not be kept */
	MemoryContext context;
} Keeping;

/* Is there room for a change of the transaction whose records begin at a position? */
static bool
has_room(const Change *change, int64 commit_start)
{
	int64 end = history_file_end();

	if (change->table->behind > 0)
		return end - needed_from <= spool_limit();
	return end - needed_from <= spool_limit() / OPTIONAL_FRACTION &&
		   (behind_any_undoes() || (!change->is_large && end - commit_start <= MAX_REPLAYED_BYTES));
}

/* The ChangeKeeper. */
static void
keep_change(const Change *change, void *arg)
{
	Keeping *keeping = arg;
	CompiledTable *table = change->table;
	MemoryContext caller;

	if (list_member_ptr(keeping->failed, table))
		return;
	keeping->header.relid = table->relid;
	keeping->header.cause = change->cause;
	if (has_room(change, keeping->header.commit_start) &&
		history_file_append(keeping->header, change->rows))
	{
		table->kept_until = history_file_end();
		return;
	}
	compiled_note_unkept(table);
	caller = MemoryContextSwitchTo(keeping->context);
	keeping->failed = lappend(keeping->failed, table);
	MemoryContextSwitchTo(caller);
}

/* Keep a transaction that has been routed, as far as it is wanted.  See net_effect_route(). */
void
history_keep_journal(CommitPosition commit_pos)
{
	Keeping keeping = {.context = CurrentMemoryContext};
	MemoryContext scratch;
	LiveQuery *oldest;

	if (likely(!compiled_history_wanted))
		return;
	control_withdraw_stale(commit_pos);
	history_trim();
	keeping.header = (HistoryRecord){.commit_start = history_file_end(), .commit_pos = commit_pos};

	scratch = CHILD_CONTEXT("pushidx history");
	for (int64 position = 0, end = journal_end(); position < end;)
	{
		JournalEntry *entry;
		HeapTuple old;

		CHECK_FOR_INTERRUPTS();
		MemoryContextSwitchTo(scratch);
		entry = journal_read(position);
		old = journal_tuple(entry, VERSION_OLD);
		position += (int64) entry->size;
		change_keep(
			entry->leaf,
			&(LeafChange){entry->cause, TO_ALL, {old, journal_tuple(entry, VERSION_NEW)}, old},
			keep_change, &keeping);
		MemoryContextSwitchTo(keeping.context);
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);

	foreach_ptr(CompiledTable, table, keeping.failed)
		if (table->behind > 0)
			reset_behind(table);

	/* A filter whose table is locked, or whose run is long, must not fill the history for all. */
	while ((oldest = behind_oldest()) != NULL &&
		   oldest->behind.since < keeping.header.commit_start &&
		   history_file_end() - oldest->behind.since > spool_limit() / RESET_FRACTION)
		control_reset_all(list_make1(live_query_filter(oldest)), CAUSE_OVERFLOW, lost);
}

/* Return a record's table, or NULL if the record cannot be replayed. */
static CompiledTable *
find_table(const HistoryRecord *record)
{
	const LiveTable *shared;
	CompiledTable *table;

	LWLockAcquire(&database->lock, LW_SHARED);
	table = (shared = registry_find_table(record->relid)) != NULL ? shared->compiled : NULL;
	LWLockRelease(&database->lock);
	return table != NULL && table->info->problem.message == NULL &&
				   history_file_fits(record, table->info->desc)
			   ? table
			   : NULL;
}

/* Make stale the queries and filters that are being run, and that a record concerns. */
static void
replay_record(HistoryRecord *record, CompiledTable *table)
{
	Change change = {table, record->cause, TO_ALL, .is_replay = true};
	Candidates candidates;

	for (Version version = 0; version < NUM_VERSIONS; version++)
		change.rows[version] = history_file_row(record, version, table->rows[version]);
	candidates = match_change(&change);
	for (const Candidate *candidate = candidates.items;
		 candidate < candidates.items + candidates.count; candidate++)
	{
		const Subscription *sub = candidate->sub;
		LiveQuery *query =
			subscription_is_dependency(sub) ? shmem_address(sub->query) : subscription_query(sub);

		if (!subscription_is_dependency(sub))
		{
			if (candidate->accepts[VERSION_OLD] || candidate->accepts[VERSION_NEW])
				query_make_stale(query);
		}
		else if (sub->state == SUBSCRIPTION_LIVE && !match_concerns_dependency(&change, candidate))
			continue;
		else if (query->is_filter)
		{
			/* A dependency that has just failed or been put off may have missed this record. */
			behind_note_outdating(query, record->commit_start);
			query_make_stale(query);
		}
		else
			control_invalidate(query);
	}
}

/*
 * Replay the history since a batch's cut, after query_judge().  This needs a transaction and the
 * historic snapshot.
 */
void
history_replay(const Batch *batch)
{
	bool is_wanted = batch->lane == LANE_COMMON;
	MemoryContext scratch;
	MemoryContext caller;
	HistoryReader *reader;

	for (const Task *task = batch->tasks; task < batch->tasks + batch->ntasks; task++)
		is_wanted |= task->result == RUN_SUCCEEDED && task->filter.plan.size > 0;

	/* The batch of an earlier decoder has no run that is believed. */
	if (!is_wanted || batch->history_position >= history_file_end() ||
		batch->number <= query_inherited_cuts)
		return;
	reader = history_file_open();
	scratch = CHILD_CONTEXT("pushidx replay");
	caller = MemoryContextSwitchTo(scratch);
	for (int64 position = batch->history_position; position < history_file_end();)
	{
		HistoryRecord *record = history_file_read(reader, position, InvalidOid, &position);
		CompiledTable *table = OidIsValid(record->relid) ? find_table(record) : NULL;

		CHECK_FOR_INTERRUPTS();
		if (table != NULL)
			replay_record(record, table);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
	pfree(reader);
}

/* Let go of the changes that no filter or batch needs, and decide whether to keep the next. */
void
history_trim(void)
{
	const Batch *batch = shmem_address(database->batches[LANE_COMMON]);
	const LiveQuery *oldest = behind_oldest();

	needed_from = oldest != NULL ? oldest->behind.since : history_file_end();
	if (batch != NULL && batch->number > query_inherited_cuts)
		needed_from = Min(needed_from, batch->history_position);
	history_file_trim(needed_from);
	compiled_history_wanted = oldest != NULL || batch != NULL;
}
