/*
 * query_cut.c
 *	  Choosing the queries that are run next, and making their cut.
 *
 * This runs in the decoder, between transactions and with nothing staged.  In the common lane, each
 * channel of a batch gets an open placeholder in its queue.  Later events wait behind that, and
 * query_deliver.c puts the differences in its place.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/settings.h"
#include "live/catchup/history_file.h"
#include "live/decoder/backlog.h"
#include "live/decoder/behind.h"
#include "live/decoder/query_cut.h"
#include "live/decoder/query_log.h"
#include "live/decoder/query_schedule.h"
#include "shmem/job.h"

/* No further channel is added to a batch that has this many tasks. */
#define ENOUGH_TASKS 256

/* The most tasks in a batch that hold no boundary back. */
#define MAX_SPARE_TASKS 48

/* The queries of a batch that is being made. */
typedef struct Choice
{
	Lane lane;
	List *queries; /* those of one channel lie together */
	int nspare;
} Choice;

/*
 * True if the lane has no batch, and has channels on its work list.  Their queries may all be gone,
 * but sync() waits until query_cut() has found that out.
 */
bool
query_cut_is_wanted(Lane lane)
{
	bool wanted;

	LWLockAcquire(&database->lock, LW_SHARED);
	wanted = !DsaPointerIsValid(database->batches[lane]) &&
			 channel_work_list(WORK_REFRESH + lane)->count > 0;
	LWLockRelease(&database->lock);
	return wanted;
}

/*
 * May a query that holds no boundary back be run now?  A filter that is behind does not wait for
 * its reader, since the history and the slot would grow meanwhile.
 */
static bool
may_run(const LiveQuery *query)
{
	return (query->is_filter && query->nholders > 0) ||
		   backlog_admits_load(live_query_channel(query));
}

/* True if a channel has such queries for the lane. */
static bool
has_spare(Channel *channel, Lane lane)
{
	shared_list_foreach(pointer, channel_spare_list(channel, lane))
		if (may_run(shmem_address(pointer)))
			return true;
	return false;
}

/* Choose a channel's queries.  Returns false if it has none to wait for. */
static bool
choose_from(Choice *choice, Channel *channel)
{
	bool is_common = choice->lane == LANE_COMMON;
	bool any_spare = has_spare(channel, choice->lane);

	if (channel->closed)
		return false;
	if (channel->durable.parked || (is_common && channel->load.state != LOAD_IDLE))
		return true;
	if (is_common)
		shared_list_foreach(pointer, &channel->refresh.lists[RUN_HOLDING])
			choice->queries = lappend(choice->queries, shmem_address(pointer));
	shared_list_foreach(pointer, channel_spare_list(channel, choice->lane))
	{
		if (!any_spare || choice->nspare == MAX_SPARE_TASKS)
			break;
		if (!may_run(shmem_address(pointer)))
			continue;
		choice->queries = lappend(choice->queries, shmem_address(pointer));
		choice->nspare++;
	}
	return any_spare || (is_common && channel->refresh.holding > 0);
}

/* Choose the queries of the next batch, from the channels that have waited longest. */
static List *
choose_queries(Lane lane)
{
	Choice choice = {lane};

	shared_list_foreach(pointer, channel_work_list(WORK_REFRESH + lane))
	{
		if (!choose_from(&choice, shmem_address(pointer)))
			channel_set_pending(shmem_address(pointer), lane, 0);
		if (list_length(choice.queries) >= ENOUGH_TASKS ||
			(lane == LANE_PACED && choice.nspare == MAX_SPARE_TASKS))
			break;
	}
	return choice.queries;
}

/* Append the ids of a query's members that hold rows, or of the others, and return their number. */
static int
list_members(const LiveQuery *query, bool holds_rows, StringInfo ids)
{
	int start = ids->len;
	int count;

	shared_list_foreach(pointer, &query->members)
	{
		const QueryMember *member = shmem_address(pointer);

		if (member->holds_rows == holds_rows)
			appendBinaryStringInfo(ids, (char *) &((Subscription *) shmem_address(member->sub))->id,
								   sizeof(int64));
	}
	count = (ids->len - start) / (int) sizeof(int64);
	qsort(ids->data + start, count, sizeof(int64), event_compare_ids);
	return count;
}

/* Fill in the task for a query, and append its members' ids to a buffer. */
static void
fill_task(const Batch *batch, Task *task, LiveQuery *query, StringInfo ids)
{
	DependencySet *set = shmem_address(query->dependencies);
	int start = ids->len;

	task->nholders = list_members(query, true, ids);
	task->nnewcomers = list_members(query, false, ids);
	task->ids = shmem_copy_bytes(ids->data + start, ids->len - start);
	task->owner = live_query_channel(query)->owner;
	task->was_stale = query->stale;
	task->holds = query->holds;

	/* A dependency that has stopped working must be replaced, and vouches for no run. */
	for (int i = 0; set != NULL && i < set->count; i++)
	{
		if (DsaPointerIsValid(set->items[i].sub) &&
			((Subscription *) shmem_address(set->items[i].sub))->state == SUBSCRIPTION_LIVE)
			continue;
		set->items[i].digest = set->inputs = 0;
		query_log_stop(query);
	}

	if (!query->logging)
		live_query_set_tally(query, InvalidDsaPointer);
	task->may_count = !query->uncountable;
	task->may_seed = query->slow || query->seed_duration <= (int64) setting_filter_timeout * 1000;
	task->from_tally = DsaPointerIsValid(query->tally);
	query_log_hand_over(query, task);
	if (query->is_filter)
		behind_fill_task(task, query, batch);
}

/* Put a channel's queries in a batch, from the task with this index on.  Returns the next index. */
static int
add_channel(Batch *batch, List *queries, int first)
{
	Channel *channel = live_query_channel(list_nth(queries, first));
	ChannelRefresh *refresh = &channel->refresh;
	StringInfo ids = makeStringInfo();
	int end = first;

	for (; end < batch->ntasks && live_query_channel(list_nth(queries, end)) == channel; end++)
		fill_task(batch, &batch->tasks[end], list_nth(queries, end), ids);

	/*
	 * An overflow of a durable channel leaves the placeholder where it is, and will discard the
	 * differences with the stored events.  So it must find whom to reset.
	 */
	if (batch->lane == LANE_COMMON)
	{
		queue_open_load(&channel->queue, batch->cut,
						channel_is_durable(channel) ? ids : makeStringInfo());
		if (channel_is_durable(channel))
			channel_set_work_list(channel, WORK_WRITE, true);
		batch->tasks[first].boundary_owed = refresh->boundary_owed;
		refresh->boundary_owed = false;
		refresh->open = true;
		refresh->cut = batch->cut.lsn;
	}

	for (int i = first; i < end; i++)
	{
		LiveQuery *query = list_nth(queries, i);

		batch->tasks[i].query = query->self;
		query->running = true;
		query->stale = false;
		query_schedule(query);
	}
	batch->tasks[first].lacks_holding = batch->lane == LANE_COMMON && refresh->holding > 0;
	batch->tasks[first].lacks_spare = has_spare(channel, batch->lane);
	channel->pins++;

	/* Channels that have not fitted into this batch come first in the next. */
	channel_set_work_list(channel, WORK_REFRESH + batch->lane, false);
	channel_set_work_list(channel, WORK_REFRESH + batch->lane, true);
	return end;
}

/*
 * Write out the history, if a filter of the batch has to read it.  If that fails, so will the
 * reading, and the filter is reset.
 */
static void
share_history(const Batch *batch)
{
	for (const Task *task = batch->tasks; task < batch->tasks + batch->ntasks; task++)
	{
		if (task->filter.plan.size == 0 || task->filter.since == batch->history_position)
			continue;
		(void) history_file_flush();
		break;
	}
}

/*
 * Free the lane's batch if it has been delivered, make the next one at this position if there are
 * queries to run, and call the worker.  The two steps are one to a worker that waits for a later
 * cut.
 */
void
query_cut(Lane lane, CommitPosition commit_pos)
{
	List *queries;
	Batch *batch = NULL;

	AssertDecoder();
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	batch_free(lane);
	if ((queries = choose_queries(lane)) != NIL)
	{
		database->batches[lane] = shmem_alloc0(ACCOUNT_QUEUES, batch_size(list_length(queries)));
		batch = shmem_address(database->batches[lane]);
		*batch = (Batch){BATCH_DONE,		 lane,
						 ++database->cuts,	 commit_pos,
						 history_file_end(), query_redefinitions,
						 PgReloadTime,		 .ntasks = list_length(queries)};
		for (int next = 0; next < batch->ntasks;)
			next = add_channel(batch, queries, next);
		share_history(batch);
		batch->state = BATCH_CUT;
	}
	LWLockRelease(&database->lock);
	if (batch != NULL)
		(void) job_request(lane_job(lane));
	ConditionVariableBroadcast(&database->progress);
}
