/*
 * query_deliver.c
 *	  Judging the runs of a batch, and putting their events in the channels' queues.
 *
 * This runs in the decoder, between transactions and with nothing staged, once it has routed
 * the WAL up to Batch.ran_until.  So the decoder knows of every change to the catalog that a run
 * can have seen.  live/query/README explains why the events are right.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/settings.h"
#include "live/channel/spill.h"
#include "live/decoder/backlog.h"
#include "live/decoder/behind.h"
#include "live/decoder/compiled.h"
#include "live/decoder/control_event.h"
#include "live/decoder/filter_deliver.h"
#include "live/decoder/publish.h"
#include "live/decoder/query_deliver.h"
#include "live/decoder/query_log.h"
#include "live/decoder/query_record.h"
#include "live/decoder/query_schedule.h"
#include "live/decoder/review.h"
#include "live/decoder/staging.h"
#include "live/subscription/binding.h"
#include "live/subscription/lifecycle.h"
#include "live/subscription/registry.h"

/* A slow query is paced at this many times its run. */
#define PACE_FACTOR 5

/* A failure that may have another cause is believed once it has come this often in a row. */
#define MAX_STRIKES 3

/* How soon a query that could not be run is tried again, within the boundary and outside it. */
#define RETRY_MS 10
#define LAGGING_RETRY_MS 100

static const char too_slow[] =
	"the query has outlasted pushidx.filter_timeout, and is paced from now on";
static const char filter_too_slow[] =
	"the filter has outlasted pushidx.filter_timeout, and is paced until its next ready";
static const char held_up[] =
	"the query cannot be run in time, and is outside the channel's boundary until its next ready";

/* The subscriptions to one table, or to queries, that are to get "ready". */
typedef struct Ready
{
	Oid relid;
	StringInfo ids;
} Ready;

/* What has been delivered to one channel. */
typedef struct Delivery
{
	const Batch *batch;
	Channel *channel;
	CommitPosition position; /* of the events */
	TimestampTz now;
	bool is_boundary; /* will all the channel's queries be current at that position? */
	bool is_complete; /* has every query been served that was waiting at the cut? */
	bool had_turn;	  /* has a query been tried that holds no boundary back? */
	List *readies;	  /* a Ready for each table */
	int64 loaded;	  /* bytes of the events of tasks that have newcomers */
	List *rebinding;  /* filters that get "ready" while they are owed the rows of bound values */
} Delivery;

static LiveQuery *
task_query(const Task *task)
{
	return shmem_address(task->query);
}

/* Take the dependency with this digest out of a set, and return it if there is one. */
static dsa_pointer
take_dependency(DependencySet *set, uint64 digest)
{
	for (int i = 0; set != NULL && i < set->count; i++)
	{
		dsa_pointer sub = set->items[i].sub;

		if (set->items[i].digest != digest)
			continue;
		set->items[i].sub = InvalidDsaPointer;
		return sub;
	}
	return InvalidDsaPointer;
}

/*
 * True if a table has changed since a task's cut, and the changes will not be replayed against the
 * task's new dependency.  A counter must log each change once, so nothing is replayed for it.
 */
static bool
may_have_missed(const Batch *batch, const Task *task, const CompiledTable *table)
{
	if (table->info->is_view || table->changed_at < batch->number)
		return false;
	return (batch->lane != LANE_COMMON && !task_query(task)->is_filter) ||
		   DsaPointerIsValid(task->tally) || table->unkept_at >= batch->number;
}

/*
 * Replace a query's dependencies with those of its run.  A new one has not seen the commits since
 * the cut, so the query is stale again unless those are known to have passed it by.
 */
static void
install_dependencies(const Batch *batch, Task *task)
{
	LiveQuery *query = task_query(task);
	dsa_pointer old = query->dependencies;
	DependencySet *set = shmem_address(task->dependencies);
	List *added = NIL;

	for (int i = 0; i < set->count; i++)
		if (DsaPointerIsValid(set->items[i].sub))
			added = lappend(added, shmem_address(set->items[i].sub));

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	for (int i = 0; i < set->count; i++)
		if (!DsaPointerIsValid(set->items[i].sub))
			set->items[i].sub = take_dependency(shmem_address(old), set->items[i].digest);
	query->dependencies = task->dependencies;
	task->dependencies = old;
	LWLockRelease(&database->lock);

	foreach_ptr(Subscription, dependency, added)
	{
		dependency->maker = 0;
		subscription_transition(dependency, SUBSCRIPTION_LIVE);
		compiled_acquire(dependency);
		if (!review_admit(dependency) ||
			!may_have_missed(batch, task, compiled_template(dependency)->table))
			continue;
		if (query->is_filter)
			behind_note_outdating(query, batch->history_position);
		control_invalidate(query);
	}
	query_release_dependencies(&task->dependencies);
}

/*
 * True if the storage or the constraints of a table that a query reads have changed since a cut.
 * That need not change the result.  But the cut's snapshot may not see the rows of a new file, and
 * the rows that it does see may violate a new constraint.
 */
static bool
reads_altered_table(const LiveQuery *query, const Batch *batch)
{
	const DependencySet *set = shmem_address(query->dependencies);
	const Subscription *filter = query->is_filter ? live_query_filter(query) : NULL;

	for (int i = 0; set != NULL && i < set->count; i++)
		if (DsaPointerIsValid(set->items[i].sub) &&
			compiled_template(shmem_address(set->items[i].sub))->table->altered_at >= batch->number)
			return true;
	return filter != NULL && compiled_template(filter)->table->altered_at >= batch->number;
}

/*
 * Install the dependencies of the runs that have succeeded, and discard those runs that may have
 * seen a later catalog than that of the cut.  This needs a transaction and the historic snapshot.
 *
 * If the catalog has changed at all, a run is good only if the query had dependencies all along
 * that would have noticed a change which concerns it.
 */
void
query_judge(Batch *batch)
{
	for (Task *task = batch->tasks; task < batch->tasks + batch->ntasks; task++)
	{
		const DependencySet *old;
		bool was_watched;

		CHECK_FOR_INTERRUPTS();

		/*
		 * An earlier decoder has taken its history with it, so no outcome of a filter's run is
		 * believed.  The filter must also keep its inert dependencies until this one has run it.
		 */
		if (batch->number <= query_inherited_cuts &&
			(task->result == RUN_SUCCEEDED || task->result == RUN_RESHAPED ||
			 task->result == RUN_FAILED) &&
			task_query(task)->is_filter)
			task->result = RUN_DISCARDED;
		if (task->result != RUN_SUCCEEDED)
			continue;
		old = shmem_address(task_query(task)->dependencies);
		was_watched =
			!DsaPointerIsValid(task->dependencies) ||
			(old != NULL &&
			 old->inputs == ((DependencySet *) shmem_address(task->dependencies))->inputs);
		if (DsaPointerIsValid(task->dependencies))
			install_dependencies(batch, task);
		task_query(task)->is_counter = DsaPointerIsValid(task->tally);
		if (task_query(task)->redefined_at >= batch->number ||
			(query_catalog_changed_at >= batch->number &&
			 (!was_watched || reads_altered_table(task_query(task), batch))))
			task->result = RUN_DISCARDED;
		else if (task_query(task)->is_filter)
			filter_judge(batch, task);
	}
}

/* List the Subscriptions that are members of a query. */
static List *
list_members(const LiveQuery *query)
{
	List *subs = NIL;

	shared_list_foreach(pointer, &query->members)
		subs = lappend(subs, shmem_address(((QueryMember *) shmem_address(pointer))->sub));
	return subs;
}

/* Pace a query whose run has been slow, and tell the members that have rows and do not know. */
static void
slow_down(LiveQuery *query, int64 duration)
{
	query->slow = true;
	query->pace = Max(terms_pace(&query->terms), PACE_FACTOR * duration);
	foreach_ptr(Subscription, sub, list_members(query))
	{
		QueryMember *member = subscription_member(sub);

		if (member->slow || !member->holds_rows)
			continue;
		member->slow = true;
		control_paced(sub, query->is_filter ? filter_too_slow : too_slow);
	}
}

/*
 * Stop pacing a slow query, since its next runs should be quick.  It lags until the common lane has
 * served it, and its members then get "ready".
 */
static void
speed_up(LiveQuery *query)
{
	query->slow = false;
	query->pace = terms_pace(&query->terms);
	query->lagging = query->pace == 0;
	query->stale = true;
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	foreach_ptr(Subscription, sub, list_members(query))
	{
		QueryMember *member = subscription_member(sub);

		member_set_state(member, member->holds_rows, true);
		member->slow = false;
	}
	LWLockRelease(&database->lock);
}

/* Take a query out of its channel's boundary until it has caught up, and tell its members. */
static void
let_lag(LiveQuery *query)
{
	if (query->lagging || query->pace > 0)
		return;

	/* Only a run ends the lag, so one must follow even if the newcomers that wanted it leave. */
	query->lagging = query->stale = true;
	foreach_ptr(Subscription, sub, list_members(query))
	{
		if (!subscription_member(sub)->holds_rows)
			continue;
		control_paced(sub, held_up);
		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		member_set_state(subscription_member(sub), true, true);
		LWLockRelease(&database->lock);
	}
}

/*
 * Have a query run again that has been run in vain.  It waits a moment first, unless this is the
 * first time and it has not been blocked.  Outside the boundary, a costly run waits longer.
 */
static void
try_again(const Task *task, TimestampTz now)
{
	LiveQuery *query = task_query(task);
	bool is_first = query->blocked_since == 0;

	if (is_first)
		query->blocked_since = now;
	if (TimestampDifferenceExceeds(query->blocked_since, now, setting_filter_timeout))
		let_lag(query);

	if (is_first && task->result != RUN_BLOCKED)
		query->not_before = 0;
	else if (query->lagging || query->pace > 0)
		query->not_before = now + Max((int64) LAGGING_RETRY_MS * 1000, task->duration);
	else
		query->not_before = TimestampTzPlusMilliseconds(now, RETRY_MS);
}

/* End a query's members after a failure, unless something else may be the cause. */
static void
handle_failure(const Delivery *delivery, const Task *task)
{
	LiveQuery *query = task_query(task);

	if ((task->result == RUN_ABORTED || query_catalog_changed_at >= delivery->batch->number) &&
		++query->strikes < MAX_STRIKES)
		try_again(task, delivery->now);
	else if (task->result == RUN_ABORTED)
		control_end_all(list_members(query), CAUSE_ERROR,
						"the worker has stopped again and again while it ran the query");
	else
		control_end_all(list_members(query), task->cause, shmem_address(task->detail.data));
}

/* Act on a task that has no events to deliver. */
static void
handle_unserved(Delivery *delivery, const Task *task)
{
	LiveQuery *query = task_query(task);

	query->stale |= task->was_stale || task->result == RUN_DISCARDED;
	delivery->is_boundary &= !task->holds;
	delivery->is_complete = false;

	/* The tally stays as of its old cut, so it needs the task's rows again. */
	if (task->from_tally && task->result != RUN_UNCOUNTED && task->result != RUN_READS_MORE)
		query_log_take_back(query, task);
	else if (DsaPointerIsValid(query->tally))
		query_log_stop(query);

	if (query->is_filter)
		filter_take_back(task);

	switch (task->result)
	{
		case RUN_BLOCKED:
		case RUN_DISCARDED:
			try_again(task, delivery->now);
			break;
		case RUN_PUT_OFF:
			let_lag(query);
			break;
		case RUN_TOO_SLOW:
			slow_down(query, Max(task->duration, task->from_tally ? 0 : query->seed_duration));
			if (!task->from_tally && query->seed_duration > 0)
				query->not_before = query->seeded_at + query->pace;
			break;
		case RUN_UNCOUNTED:
			query->uncountable = !task->from_tally;
			if (query->uncountable && query->slow)
				speed_up(query);
			break;
		case RUN_RESHAPED:
			control_reset_all(list_members(query), CAUSE_SCHEMA,
							  query->is_filter
								  ? "its rows cannot be compared with those that it held"
								  : "the query's columns, key or order have changed");
			break;
		case RUN_ABORTED:
		case RUN_FAILED:
			handle_failure(delivery, task);
			break;
		default:
			break;
	}
}

/* Have end_events() send "ready" to a subscription. */
static void
add_ready(Delivery *delivery, Subscription *sub)
{
	const Binding *binding = shmem_address(sub->bindings.head);
	Ready *ready = NULL;

	foreach_ptr(Ready, known, delivery->readies)
		ready = known->relid == subscription_template(sub)->relid ? known : ready;
	if (ready == NULL)
	{
		delivery->readies = lappend(delivery->readies, ready = palloc(sizeof(Ready)));
		*ready = (Ready){subscription_template(sub)->relid, makeStringInfo()};
	}
	event_add_ids(ready->ids, &sub->id, 1);
	if (binding != NULL && binding->changed && subscription_template(sub)->initial)
		delivery->rebinding = lappend(delivery->rebinding, sub);
}

/*
 * Note that the members which were there at the cut now hold the run's rows.  Returns a Removal for
 * the task's other subscriptions, which have left or been reset since.
 */
static Removal
serve_members(Delivery *delivery, const Task *task)
{
	const int64 *ids = shmem_address(task->ids.data);
	StringInfo gone = makeStringInfo();
	int count;

	for (int i = 0; i < task->nholders + task->nnewcomers; i++)
	{
		Subscription *sub = registry_find(ids[i]);
		QueryMember *member = sub != NULL ? subscription_member(sub) : NULL;

		if (member == NULL || member->query != task->query ||
			member->joined_at >= delivery->batch->number)
			event_add_ids(gone, &ids[i], 1);
		else if (!member->holds_rows || task->filter.has_rebound ||
				 (member->owes_ready && member->altered_for <= delivery->batch->number))
		{
			add_ready(delivery, sub);
			if (subscription_is_query(sub))
				subscription_transition(sub, SUBSCRIPTION_LIVE);

			/* A filter that has been altered since the cut is owed another "ready". */
			member_set_state(member, true,
							 member->altered_for > delivery->batch->number &&
								 subscription_template(sub)->initial);

			/* "ready" revokes "paced", which must be sent again if it still holds. */
			member->slow = false;
		}
	}
	count = event_sort_ids(gone);
	return (Removal){(int64 *) gone->data, count};
}

/* Take a task's events out of it, as a list of Events or as the one placeholder of its spool. */
static List *
take_events(const Delivery *delivery, Task *task)
{
	List *events = NIL;

	for (Size offset = 0; offset < task->records.size;)
	{
		EventRecord *record = (EventRecord *) ((char *) shmem_address(task->records.data) + offset);
		Event *event = palloc(sizeof(Event));

		*event = event_read(record);
		if (!FullTransactionIdIsValid(event->commit_pos.xid))
			event->commit_pos = delivery->position;
		event->commit_pos.lsn = delivery->position.lsn;
		events = lappend(events, event);
		offset += record->size;
	}
	if (task->spool.id != 0)
	{
		Event *placeholder = palloc(sizeof(Event));

		*placeholder = (Event){EVENT_LOAD, .commit_pos = delivery->position,
							   .nids = task->nholders + task->nnewcomers,
							   .ids = shmem_address(task->ids.data)};
		placeholder->ids = memcpy(palloc(task->ids.size), placeholder->ids, task->ids.size);
		qsort(placeholder->ids, placeholder->nids, sizeof(int64), event_compare_ids);
		placeholder->texts[FIELD_DATA] =
			(EventText){memcpy(palloc(sizeof(Spool)), &task->spool, sizeof(Spool)), sizeof(Spool)};
		events = list_make1(placeholder);
		task->spool = (Spool){0};
	}
	return events;
}

/*
 * Make a good run's tally, if it has one, the query's.  Returns true if the next run can be
 * expected to start from it, and to be quick.
 */
static bool
accept_tally(LiveQuery *query, Task *task)
{
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	live_query_set_tally(query, task->tally);
	task->tally = InvalidDsaPointer;
	LWLockRelease(&database->lock);
	if (!task->from_tally)
	{
		query->seed_duration = query->is_counter ? task->duration : 0;
		query->seeded_at = task->started_at;
	}

	/* If nothing has concerned the query since the cut, an empty log is complete. */
	query->logging |= !query->stale;
	if (!query->is_counter)
		query_log_stop(query);
	return query->logging && (!task->from_tally || PACE_FACTOR * task->duration <=
													   (int64) setting_filter_timeout * 1000);
}

/*
 * Return the cost by which a filter is paced, and stop pacing it if it need not be.  Its rows are
 * sent once, so it stays paced only if resolving it is slow, or while it is put off and behind.
 * This needs Database.lock exclusively.
 */
static int64
review_filter_pace(LiveQuery *query, const Task *task)
{
	Behind *behind = &query->behind;

	if (task->filter.resolve_time > 0)
		behind->resolve_time = task->filter.resolve_time;
	if (query->slow && behind->resolve_time <= (int64) setting_filter_timeout * 500 &&
		!(behind->is_put_off && query->stale))
	{
		query->slow = false;
		query->pace = 0;
		member_set_state(subscription_member(live_query_filter(query)), query->nholders > 0, true);
	}
	return Max(behind->resolve_time, 1);
}

/* Stage the events of a run that is good, and make its result the query's baseline. */
static void
accept_run(Delivery *delivery, Task *task)
{
	LiveQuery *query = task_query(task);
	int64 size = (int64) task->records.size + task->spool.size;
	List *events = take_events(delivery, task);
	int64 cost;
	Removal gone;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	cost = query->is_filter ? review_filter_pace(query, task) : task->duration;
	if (DsaPointerIsValid(task->baseline))
		live_query_set_baseline(query, task->baseline);
	gone = serve_members(delivery, task);
	LWLockRelease(&database->lock);

	if (query->is_filter)
		filter_record(delivery->batch, task, delivery->position);
	else
		query_record_loading(task, &gone, delivery->position);
	queue_stage_all(&delivery->channel->queue,
					gone.nids > 0 ? spill_remove(events, &gone) : events);
	database_add_to_counter(&database->events, list_length(events));
	delivery->channel->durable.fresh_bytes += size;
	delivery->loaded += task->nnewcomers > 0 ? size : 0;

	delivery->is_boundary &= query->disturbed_at < delivery->batch->number;
	query->lagging = false;
	query->blocked_since = 0;
	query->strikes = 0;
	query->due_at = task->due_at;
	if (query->is_filter)
		filter_accept(delivery->batch, task);
	if (cost > 0 && (query->slow || cost > (int64) setting_filter_timeout * 1000))
		slow_down(query, cost);
	if (accept_tally(query, task) && query->slow)
		speed_up(query);
	query->not_before = query->pace > 0 ? task->started_at + query->pace : 0;
}

/* Stage "ready" for the subscriptions that have got their rows, and then the boundary. */
static void
end_events(Delivery *delivery, bool boundary_owed)
{
	Channel *channel = delivery->channel;
	bool later_owed = channel->refresh.boundary_owed;

	foreach_ptr(const Ready, ready, delivery->readies)
		staging_add_control(channel, &(Event){EVENT_READY, .relid = ready->relid,
											  .commit_pos = delivery->position,
											  .nids = event_sort_ids(ready->ids),
											  .ids = (int64 *) ready->ids->data});
	foreach_ptr(const Subscription, sub, delivery->rebinding)
		staging_add_record(channel, EVENT_REBINDING, sub->id, delivery->position);
	channel->refresh.boundary_owed = boundary_owed || staging_lacks_boundary(channel);
	if (delivery->is_boundary)
		staging_add_boundary(channel, delivery->position);
	channel->refresh.boundary_owed |= later_owed;
}

/* Let go of a task, and schedule its query again.  This needs Database.lock exclusively. */
static void
finish_task(Task *task)
{
	LiveQuery *query = task_query(task);

	if (task->result == RUN_SUCCEEDED || task->result == RUN_READS_MORE)
		live_query_update_terms(query, &task->changes);

	/* The outcome refers to the channel, which the batch is about to stop pinning. */
	batch_clear_outcome(task);
	query->running = false;
	task->query = InvalidDsaPointer;
	query_schedule(query);
	if (query->is_filter)
		query_take_member_back(query);
	else if (task->result == RUN_READS_MORE)
		query_regroup(query);
	else if (task->result == RUN_SUCCEEDED)
		query_merge(query);
}

/* Let go of a channel's tasks and of the channel, and schedule the queries again. */
static void
finish_tasks(Delivery *delivery, Task *first, const Task *end)
{
	Channel *channel = delivery->channel;

	/* Those that have had their turn go behind the others, which could otherwise wait for ever. */
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	for (Task *task = first; task < end; task++)
		if (task->result == RUN_SKIPPED)
			finish_task(task);
	for (Task *task = first; task < end; task++)
	{
		if (task->result == RUN_SKIPPED)
			continue;
		finish_task(task);
		delivery->had_turn |= !task->holds;
	}
	channel->refresh.open &= delivery->batch->lane != LANE_COMMON;
	channel->refresh.wanted &= queue_last_staged(&channel->queue) == NULL;
	channel->pins--;
	LWLockRelease(&database->lock);
}

/*
 * Deliver the tasks of one channel.  In the common lane, their events take the place of the
 * channel's placeholder.  In the paced lane they go at the end of the queue, as of the present
 * position, and get a boundary like any transaction's.
 */
static Delivery
deliver_channel(const Batch *batch, Task *first, const Task *end, CommitPosition commit_pos)
{
	Channel *channel = live_query_channel(task_query(first));
	bool is_common = batch->lane == LANE_COMMON;
	Delivery delivery = {batch,
						 channel,
						 is_common ? batch->cut : commit_pos,
						 commit_pos.time,
						 is_common && !first->lacks_holding,
						 !first->lacks_holding && !first->lacks_spare};
	List *later = NIL;

	/* The placeholder is gone if the channel has overflowed. */
	bool has_place = !is_common || queue_take_from_load(&channel->queue, &later);

	staging_touch(channel);
	channel->refresh.announcing = channel->refresh.unready > 0;
	for (Task *task = first; task < end; task++)
	{
		task_query(task)->totals.runs +=
			task->duration > 0 && task->result != RUN_BLOCKED && !task->from_tally;
		task_query(task)->totals.time += task->duration;

		/* The replay ends a filter whose guard's expression times out. */
		if (task->result == RUN_SUCCEEDED &&
			(!has_place || (task_query(task)->is_filter && task_query(task)->members.count == 0)))
			task->result = RUN_DISCARDED;
		if (task->result == RUN_SUCCEEDED)
			accept_run(&delivery, task);
		else
			handle_unserved(&delivery, task);
	}
	delivery.is_boundary &= has_place && !channel->durable.parked;
	end_events(&delivery, first->boundary_owed);
	for (const Task *task = first; task < end; task++)
		query_record_names(task, delivery.position);
	queue_stage_all(&channel->queue, later);
	finish_tasks(&delivery, first, end);
	backlog_limit_rows(channel, delivery.loaded, commit_pos);
	return delivery;
}

/*
 * Note what a channel still has to run in the lane.  sync() and receive() stop waiting on the
 * strength of this, so it must follow the publishing of the delivery.
 */
static void
note_progress(const Delivery *delivery)
{
	Channel *channel = delivery->channel;
	ChannelRefresh *refresh = &channel->refresh;
	Lane lane = delivery->batch->lane;
	bool is_awaited = refresh->announcing || refresh->unready > 0;
	uint64 since;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	since = delivery->is_complete ? delivery->batch->number + 1 : refresh->pending_since[lane];
	if (channel_spare_list(channel, lane)->count == 0 &&
		(lane != LANE_COMMON || refresh->holding == 0))
		since = 0;

	/* A batch has time for few spare tasks, so the other channels' come first in the next. */
	if (delivery->had_turn)
		channel_set_pending(channel, lane, 0);
	channel_set_pending(channel, lane, since);
	refresh->announcing = false;
	LWLockRelease(&database->lock);
	if (is_awaited)
		ConditionVariableBroadcast(&channel->queue.changed);
}

/*
 * Publish the events of a batch that query_judge() has been through.  The caller then has
 * query_cut() free the batch.
 */
void
query_deliver(Batch *batch, CommitPosition commit_pos)
{
	Delivery *deliveries = palloc(batch->ntasks * sizeof(Delivery));
	int count = 0;
	Task *end = batch->tasks;

	/* The events behind a placeholder are in local memory for a moment. */
	HOLD_INTERRUPTS();
	database_begin_change();
	for (Task *first = batch->tasks; first < batch->tasks + batch->ntasks; first = end)
	{
		/* An earlier decoder may have finished with the channel. */
		if (task_query(end++) == NULL)
			continue;
		while (end < batch->tasks + batch->ntasks && task_query(end) != NULL &&
			   task_query(end)->channel == task_query(first)->channel)
			end++;
		deliveries[count++] = deliver_channel(batch, first, end, commit_pos);
	}
	publish_all(commit_pos);
	for (int i = 0; i < count; i++)
		note_progress(&deliveries[i]);
	RESUME_INTERRUPTS();
}
