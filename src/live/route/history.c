/*
 * history.c
 *	  The changes that the decoder routes while the common lane runs a batch.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/local.h"
#include "live/decoder/query_schedule.h"
#include "live/route/history.h"
#include "live/subscription/registry.h"

/* No more changes are kept once they take this much memory. */
#define MAX_HISTORY_BYTES ((Size) 8 * 1024 * 1024)

/* A change, in the layout of its compiled table. */
typedef struct KeptChange
{
	Oid relid;
	EventCause cause;
	HeapTuple tuples[NUM_VERSIONS]; /* NULL for a version that does not exist */
} KeptChange;

static MemoryContext context;
static List *changes;
static Size bytes;

/* Keep a change to a table for which compiled_keeps_history() holds, or note that it is not kept.
 */
void
history_keep(const Change *change)
{
	MemoryContext caller;
	KeptChange *kept;

	if (change->is_large || change->unknown != NULL || bytes > MAX_HISTORY_BYTES)
	{
		change->table->unkept_at = database->cuts;
		return;
	}
	caller = MemoryContextSwitchTo(context);
	kept = palloc(sizeof(KeptChange));
	*kept = (KeptChange){change->table->relid, change->cause};
	for (int version = 0; version < NUM_VERSIONS; version++)
	{
		const TupleTableSlot *row = change->rows[version];

		if (row == NULL)
			continue;
		kept->tuples[version] =
			heap_form_tuple(row->tts_tupleDescriptor, row->tts_values, row->tts_isnull);
		bytes += sizeof(KeptChange) + HEAPTUPLESIZE + kept->tuples[version]->t_len;
	}
	changes = lappend(changes, kept);
	MemoryContextSwitchTo(caller);
}

/* Return a kept change's table, or NULL if its queries have been made stale without a replay. */
static CompiledTable *
find_table(const KeptChange *kept)
{
	const LiveTable *shared;
	CompiledTable *table;

	LWLockAcquire(&database->lock, LW_SHARED);
	table = (shared = registry_find_table(kept->relid)) != NULL ? shared->compiled : NULL;
	LWLockRelease(&database->lock);
	return table != NULL && compiled_keeps_history(table) ? table : NULL;
}

static void
replay_change(const KeptChange *kept, CompiledTable *table)
{
	Change change = {table, kept->cause, TO_NET_EFFECT, .is_replay = true};
	Candidates candidates;

	for (int version = 0; version < NUM_VERSIONS; version++)
	{
		TupleTableSlot *row = table->rows[version];

		if (kept->tuples[version] == NULL)
			continue;
		heap_deform_tuple(kept->tuples[version], row->tts_tupleDescriptor, row->tts_values,
						  row->tts_isnull);
		change.rows[version] = row;
	}
	candidates = match_change(&change);
	for (int i = 0; i < candidates.count; i++)
		if (match_concerns_dependency(&change, &candidates.items[i]))
			query_invalidate(candidates.items[i].sub);
}

/*
 * Make stale the queries of the batch whose dependencies match a kept change.  This needs a
 * transaction and the historic snapshot.
 */
void
history_replay(void)
{
	MemoryContext scratch = CHILD_CONTEXT("pushidx replay");
	MemoryContext caller = MemoryContextSwitchTo(scratch);

	foreach_ptr(const KeptChange, kept, changes)
	{
		CompiledTable *table = find_table(kept);

		CHECK_FOR_INTERRUPTS();
		if (table != NULL)
			replay_change(kept, table);
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

/* Forget the changes, and keep those that follow if the common lane has just been given a batch. */
void
history_restart(void)
{
	const Batch *batch = shmem_address(database->batches[LANE_COMMON]);

	if (context == NULL)
		context = TOP_CONTEXT("pushidx history");
	MemoryContextReset(context);
	changes = NIL;
	bytes = 0;
	compiled_history_cut = batch != NULL ? batch->number : 0;
}
