/*
 * behind.c
 *	  The decoder's record of the filters that are behind, for which it keeps the history.
 */
#include "postgres.h"

#include "base/compat.h"
#include "live/catchup/history_file.h"
#include "live/decoder/behind.h"
#include "live/decoder/compiled.h"
#include "live/load/load_plan.h"
#include "live/subscription/binding.h"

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

/* Begin or stop keeping the history for a filter, as its state requires. */
void
behind_update(LiveQuery *query)
{
	const Subscription *sub = live_query_filter(query);
	CompiledTable *table = NULL;

	if (sub != NULL && sub->state == SUBSCRIPTION_STALE && (query->nholders > 0 || query->running))
		table = subscription_table(sub)->compiled;
	if (table == query->behind.table)
		return;
	if (table != NULL)
	{
		table->behind++;
		query->behind.since = history_file_end();
		pairingheap_add(&filters, &query->behind.node);
		compiled_history_wanted = true;
	}
	else
	{
		query->behind.table->behind--;
		pairingheap_remove(&filters, &query->behind.node);
	}
	query->behind.table = table;
}

/* Note that a filter's predicate may have changed with the transaction that begins at a position.
 */
void
behind_note_outdating(LiveQuery *query, int64 position)
{
	outdating_merge(&query->behind.outdating, (Outdating){true, position, position});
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

/* Fill in Task.filter at a cut. */
void
behind_fill_task(Task *task, LiveQuery *query, const Batch *batch)
{
	Subscription *sub = live_query_filter(query);
	Behind *behind = &query->behind;

	Assert(sub->state == SUBSCRIPTION_STALE);
	if (query->nholders == 0)
		binding_accept_changes(sub);
	if (query->nholders == 0 || query->due_at <= batch->cut.time)
		behind_note_outdating(query, batch->history_position);

	task->filter.plan = load_plan_write(list_make1(sub), template_digest_of);
	task->filter.outdating = behind->outdating;
	behind->outdating = (Outdating){0};

	/* Most often the table has not changed, and the history need not be written or read. */
	task->filter.since = query->nholders > 0 && behind->table->kept_until > behind->since
							 ? behind->since
							 : batch->history_position;
}
