/*
 * behind.c
 *	  The decoder's record of the filters that are behind, for which it keeps the history.
 */
#include "postgres.h"

#include "base/compat.h"
#include "live/catchup/history_file.h"
#include "live/decoder/behind.h"
#include "live/decoder/compiled.h"
#include "live/decoder/staging.h"
#include "live/load/load_plan.h"
#include "live/subscription/binding.h"
#include "live/subscription/lifecycle.h"

static LiveQuery *
node_query(const pairingheap_node *node)
{
	return pairingheap_container(LiveQuery, behind.node, unconstify(pairingheap_node *, node));
}

/* Order filters so that the one which is furthest behind is the heap's first. */
static int
compare_filters(const pairingheap_node *a, const pairingheap_node *b, void *arg)
{
	return event_compare_ids(&node_query(b)->behind.since, &node_query(a)->behind.since);
}

/* The LiveQueries whose Behind.table is set. */
static pairingheap filters = {compare_filters};

/* How many of those have Behind.undoes set. */
static int64 undoing;

/* The latest position in the history at which a filter has been outdated. */
static int64 last_outdating;

/*
 * Note that the decoder is between two transactions, and has kept all that precedes this position.
 * If a filter has been outdated by something that left no record, an empty one is added.  Otherwise
 * the next transaction would begin at the same position, and be taken for the cause.
 */
void
behind_reach(CommitPosition position)
{
	compiled_position = position.lsn;
	if (unlikely(compiled_history_wanted) && last_outdating == history_file_end())
		(void) history_file_append(
			(HistoryRecord){.commit_start = last_outdating, .commit_pos = position},
			(TupleTableSlot *[NUM_VERSIONS]){0});
}

/* Note that a filter which holds rows is behind from here on, and have that stored. */
void
behind_begin(Subscription *sub)
{
	FilterState *state = &subscription_member(sub)->state;

	state->behind_lsn = compiled_position;
	staging_add_state(subscription_channel(sub), sub->id, state,
					  (CommitPosition){compiled_position});
}

/* True for a feed that is behind only since the present commit has made or altered it. */
bool
behind_is_starting(const Subscription *sub)
{
	const QueryMember *member = subscription_member(sub);

	return sub->state == SUBSCRIPTION_STALE && !subscription_template(sub)->initial &&
		   (member->standing == PREDICATE_NEW || member->altered_for != 0) &&
		   member->state.behind_lsn == compiled_position;
}

/* Compile a filter's inert dependencies, so that their tables' changes are kept from here on. */
void
behind_admit_inert(LiveQuery *query)
{
	const DependencySet *set = shmem_address(query->dependencies);

	for (int i = 0; set != NULL && i < set->count; i++)
	{
		Subscription *dependency = shmem_address(set->items[i].sub);

		if (dependency == NULL || subscription_is_active(dependency))
			continue;
		dependency->maker = 0;
		dependency->query = query->self;
		subscription_transition(dependency, SUBSCRIPTION_STALE);
		compiled_acquire(dependency);
		if (compiled_template(dependency)->end_cause != CAUSE_NONE)
			compiled_note_unkept(compiled_template(dependency)->table);
	}
}

/* True if some filter that is behind may need to undo the changes to the tables that it reads. */
bool
behind_any_undoes(void)
{
	return undoing > 0;
}

/* Begin or stop keeping the history for a filter, as its state requires. */
void
behind_update(LiveQuery *query)
{
	const Subscription *sub = live_query_filter(query);
	CompiledTable *table = NULL;

	if (sub != NULL && sub->state == SUBSCRIPTION_STALE &&
		(query->nholders > 0 ||
		 (query->running && subscription_member(sub)->joined_at < query->behind.cut)))
		table = subscription_table(sub)->compiled;
	if (table == query->behind.table)
		return;
	if (table != NULL)
	{
		table->behind++;
		query->behind.undoes = !subscription_template(sub)->initial ||
							   subscription_member(sub)->standing == PREDICATE_LOST;
		undoing += query->behind.undoes;
		query->behind.since = history_file_end();
		pairingheap_add(&filters, &query->behind.node);
		compiled_history_wanted = true;
	}
	else
	{
		query->behind.table->behind--;
		undoing -= query->behind.undoes;
		pairingheap_remove(&filters, &query->behind.node);
	}
	query->behind.table = table;
}

/*
 * Note that a filter's predicate may have changed with the transaction that begins at a position.
 */
void
behind_note_outdating(LiveQuery *query, int64 position)
{
	outdating_merge(&query->behind.outdating, (Outdating){true, position, position});
	last_outdating = Max(last_outdating, position);
}

/* Likewise, where the cause is a change to the catalog or to its terms at the present commit. */
void
behind_note_redefinition(LiveQuery *query)
{
	Outdating *outdating = &query->behind.outdating;

	behind_note_outdating(query, history_file_end());
	outdating->redefined = Max(outdating->redefined, history_file_end());
}

/* Set Behind.is_put_off.  It must be cleared before the filter's subscription is released. */
void
behind_set_put_off(LiveQuery *query, bool is_put_off)
{
	if (query->behind.is_put_off != is_put_off)
		compiled_count_served(live_query_filter(query), is_put_off ? -1 : 1);
	query->behind.is_put_off = is_put_off;
}

/* Note that a filter has been sent the history up to a position. */
void
behind_advance(LiveQuery *query, int64 position)
{
	pairingheap_remove(&filters, &query->behind.node);
	query->behind.since = position;
	pairingheap_add(&filters, &query->behind.node);
}

/* Return the filter that is furthest behind, or NULL if the history is kept for none. */
LiveQuery *
behind_oldest(void)
{
	return pairingheap_is_empty(&filters) ? NULL : node_query(pairingheap_first(&filters));
}

static uint64
template_digest_of(const Subscription *sub)
{
	return compiled_template(sub)->digest;
}

/* Return FilterTask.kept. */
static SharedBytes
list_kept_tables(const Behind *behind, XLogRecPtr since)
{
	StringInfo relids = makeStringInfo();
	dlist_iter iter;

	dlist_foreach(iter, &compiled_tables)
	{
		const CompiledTable *table = dlist_container(CompiledTable, node, iter.cur);

		if ((table == behind->table || table->dependencies > 0) && table->kept_from <= since)
			appendBinaryStringInfo(relids, (const char *) &table->relid, sizeof(Oid));
	}
	return relids->len > 0 ? shmem_copy_bytes(relids->data, relids->len) : (SharedBytes){0};
}

/* Fill in Task.filter at a cut. */
void
behind_fill_task(Task *task, LiveQuery *query, const Batch *batch)
{
	Subscription *sub = live_query_filter(query);
	const QueryMember *member = subscription_member(sub);
	Behind *behind = &query->behind;

	Assert(sub->state == SUBSCRIPTION_STALE);
	if (query->nholders == 0)
		binding_accept_changes(sub);
	if (query->nholders == 0 || query->due_at <= batch->cut.time)
		behind_note_outdating(query, batch->history_position);

	/* No timer fires for a stale filter, so its time may have come before any missed commit. */
	if (query->nholders > 0 && query->due_at <= batch->cut.time)
		behind_note_outdating(query, behind->since);

	/*
	 * An alteration has left the query's terms alone, since a worker may have been reading them.
	 * Only that and the catalog can change a plain filter's predicate.
	 */
	if ((task->filter.is_altered = member->altered_for != 0))
		terms_update(&query->terms, &member->terms);
	else if (subscription_template(sub)->kind == TEMPLATE_FIXED &&
			 behind->outdating.redefined == 0 && member->standing != PREDICATE_LOST)
		behind->outdating = (Outdating){0};

	task->filter.is_put_off = behind->is_put_off;
	task->filter.until = (HistoryPoint){batch->history_position, batch->cut.lsn};
	task->filter.must_rebind = binding_note_cut(sub);
	task->filter.plan = load_plan_write(list_make1(sub), template_digest_of);
	task->filter.outdating = behind->outdating;
	behind->outdating = (Outdating){0};
	behind->cut = batch->number;

	task->filter.state = member->state;
	task->filter.standing = member->standing;

	/* Most often the table has not changed, and the history need not be written or read. */
	task->filter.since = batch->history_position;
	if (query->nholders == 0 ||
		(behind->table->kept_until <= behind->since && member->standing != PREDICATE_LOST))
		return;
	task->filter.since = behind->since;
	if (behind->undoes)
		task->filter.kept = list_kept_tables(behind, member->state.behind_lsn);
}
