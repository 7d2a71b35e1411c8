/*
 * filter_deliver.c
 *	  What the decoder does for a filter's task, beyond what it does for a query's.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/settings.h"
#include "live/catchup/history_file.h"
#include "live/decoder/behind.h"
#include "live/decoder/compiled.h"
#include "live/decoder/control_event.h"
#include "live/decoder/expiry.h"
#include "live/decoder/filter_deliver.h"
#include "live/decoder/query_schedule.h"
#include "live/decoder/staging.h"
#include "live/subscription/binding.h"
#include "live/subscription/failure.h"
#include "live/subscription/lifecycle.h"

/* A run is quick if it takes no more than this fraction of pushidx.filter_timeout. */
#define QUICK_RUN_DIVISOR 10

/*
 * Put a compiled successor in its filter's place, and free the old subscription.  If the decoder
 * stops before the run is delivered, the next one's run has to find the old predicate again.
 */
static void
swap(Subscription *sub, Subscription *successor)
{
	HOLD_INTERRUPTS();
	if (subscription_member(sub)->standing == PREDICATE_KNOWN)
		subscription_member(sub)->standing = PREDICATE_LOST;
	expiry_forget(sub);
	compiled_release(sub);
	subscription_transition(successor, SUBSCRIPTION_STALE);
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	registry_replace(sub, successor);
	registry_remove(sub);
	LWLockRelease(&database->lock);
	expiry_remember(successor);
	RESUME_INTERRUPTS();
}

/* Turn a task into a failure, because the decoder cannot serve the predicate that it has made. */
static void
refuse_predicate(Task *task, const CompiledTemplate *template)
{
	const char *detail = template->outdated ? "a name or a policy that it depends on has changed"
											: failure_clip_detail(template->end_detail);

	task->result = RUN_FAILED;
	task->cause = template->outdated ? CAUSE_SCHEMA : template->end_cause;
	task->detail = shmem_copy_bytes(detail, strlen(detail) + 1);
}

/*
 * Give a filter the predicate of a run that is good, so that the changes since the cut can be
 * replayed against it.  This needs a transaction and the historic snapshot.
 */
void
filter_judge(const Batch *batch, Task *task)
{
	LiveQuery *query = shmem_address(task->query);
	Subscription *sub = live_query_filter(query);
	Subscription *successor = shmem_address(task->filter.successor);
	const CompiledTemplate *template;
	bool stays_put_off;

	/*
	 * The paced lane's events would follow an alteration that has come since the cut.  The common
	 * lane's need their placeholder, which an overflow takes even if it costs this filter no event.
	 */
	if (sub == NULL || subscription_member(sub)->joined_at >= batch->number ||
		(batch->lane == LANE_PACED ? subscription_member(sub)->altered_for > batch->number
								   : !queue_has_open_load(&live_query_channel(query)->queue)))
	{
		task->result = RUN_DISCARDED;
		return;
	}
	if (successor != NULL)
	{
		binding_reserve_move(sub, successor);
		compiled_acquire(successor);
	}
	template = compiled_template(successor != NULL ? successor : sub);
	if (template->outdated || template->end_cause != CAUSE_NONE)
	{
		refuse_predicate(task, template);
		if (successor != NULL)
			compiled_release(successor);
		return;
	}

	/* After a quick run the replay may try a filter that was put off, so a busy table frees it. */
	stays_put_off = query->behind.is_put_off &&
					task->duration > (int64) setting_filter_timeout * 1000 / QUICK_RUN_DIVISOR;
	behind_set_put_off(query, false);
	if (successor != NULL)
	{
		task->filter.successor = InvalidDsaPointer;
		swap(sub, successor);
	}
	behind_set_put_off(query, stays_put_off);

	/*
	 * Changes are not replayed against a filter that is put off.  The replay cannot judge them all
	 * if the table has been described anew, or if they may have come after the new predicate's
	 * timer.
	 */
	if (task->filter.until.position < batch->history_position ||
		(template->table->kept_until > batch->history_position &&
		 (stays_put_off || template->table->unkept_at >= batch->number ||
		  task->due_at <= GetCurrentTimestamp())))
		query_make_stale(query);
}

/* Undo the handing over of a task whose events are not delivered. */
void
filter_take_back(const Task *task)
{
	LiveQuery *query = shmem_address(task->query);

	outdating_merge(&query->behind.outdating, task->filter.outdating);

	/* The run's dependencies may be installed, and have not seen the commits before its cut. */
	if (task->result == RUN_DISCARDED && task->filter.outdating.any)
		behind_note_outdating(query, history_file_end());
	if (task->result != RUN_RESHAPED || live_query_filter(query) == NULL)
		return;
	if (task->cause == CAUSE_OVERFLOW)
		control_reset_all(list_make1(live_query_filter(query)), CAUSE_OVERFLOW,
						  "too many rows have changed while the subscription was catching up");
	else if (task->filter.standing == PREDICATE_LOST)
		control_reset_all(list_make1(live_query_filter(query)), CAUSE_RESTART,
						  "routing was interrupted, and what it could see until then is not known");
}

/* Set the state that a filter has after a good run, and have it stored with the run's events. */
void
filter_record(const Batch *batch, const Task *task, CommitPosition position)
{
	const LiveQuery *query = shmem_address(task->query);
	const Subscription *sub = live_query_filter(query);
	QueryMember *member = subscription_member(sub);

	if (task->filter.outdating.any)
		member->state = (FilterState){task->filter.digest, batch->cut.time};
	member->state.behind_lsn = query->stale ? task->filter.until.lsn : InvalidXLogRecPtr;
	member->standing = PREDICATE_KNOWN;
	staging_add_state(subscription_channel(sub), sub->id, &member->state, position);
}

/*
 * Note that a filter has been sent all up to the cut, and route to it again unless a later change
 * concerns it.  Values that were bound or unbound since the cut take effect then.
 */
void
filter_accept(const Batch *batch, const Task *task)
{
	LiveQuery *query = shmem_address(task->query);
	Subscription *sub = live_query_filter(query);
	QueryMember *member = subscription_member(sub);
	const Binding *binding;

	member->needs_run = false;
	member->settings = compiled_template(sub)->settings;
	if (member->altered_for <= batch->number)
		member->altered_for = 0;
	behind_advance(query, task->filter.until.position);

	/* A dependency has failed in the replay, and so has not seen all the commits since the cut. */
	if (query->redefined_at >= batch->number)
		behind_note_outdating(query, batch->history_position);
	if (task->filter.has_rebound)
	{
		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		binding_accept_cut(sub);
		LWLockRelease(&database->lock);
	}
	if (query->stale)
		return;
	behind_set_put_off(query, false);

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	subscription_transition(sub, SUBSCRIPTION_LIVE);
	binding = shmem_address(sub->bindings.head);
	if (binding != NULL && binding->changed && subscription_template(sub)->initial)
		subscription_move(sub, PLACE_DUE);
	else if (binding != NULL && binding->changed)
	{
		binding_accept_changes(sub);
		control_ready(sub);
	}
	LWLockRelease(&database->lock);
}
