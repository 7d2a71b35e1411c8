/*
 * load_cut.c
 *	  The decoder's side of a load: making cuts, and cleaning up after loads that fail.
 *
 * live/load/load.c describes the whole protocol.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/compat.h"
#include "live/channel/spill.h"
#include "live/decoder/compiled.h"
#include "live/decoder/control_event.h"
#include "live/decoder/load_cut.h"
#include "live/decoder/publish.h"
#include "live/decoder/staging.h"
#include "live/load/load_plan.h"
#include "live/subscription/binding.h"
#include "live/subscription/lifecycle.h"
#include "shmem/job.h"

/*
 * The most subscriptions, and bytes of their constants, that one cut serves.  These limits bound
 * the work of one call of receive(), and the work that is lost if the call is cancelled.
 */
#define MAX_CUT_SUBSCRIPTIONS 10000
#define MAX_CUT_CONSTANTS (16 * 1024 * 1024)

/* List the channel's due subscriptions on the tables that the reader has locked, up to a limit. */
static List *
choose_due(Channel *channel)
{
	const ChannelLoad *load = &channel->load;
	int64 max_bytes = Min((int64) MAX_CUT_CONSTANTS, shmem_limit() / 64);
	List *subs = NIL;
	int64 bytes = 0;

	shared_list_foreach(pointer, &channel->due)
	{
		Subscription *sub = shmem_address(pointer);
		int i = 0;

		while (i < load->ntables && load->tables[i] != subscription_template(sub)->relid)
			i++;
		if (i == load->ntables)
			continue;
		subs = lappend(subs, sub);
		bytes += sub->constants_size;
		if (list_length(subs) == MAX_CUT_SUBSCRIPTIONS || bytes > max_bytes)
			break;
	}
	return subs;
}

/* Return a buffer with the ids of the subscriptions of the channel's load plan. */
static StringInfo
list_planned_ids(const Channel *channel)
{
	StringInfo ids = makeStringInfo();

	foreach_ptr(LoadItem, item, load_plan_read(channel->load.plan))
		event_add_ids(ids, item->ids, item->nids);
	return ids;
}

/* The storage counts too, since the cut's snapshot may not see the rows of a later file. */
static uint64
template_digest_of(const Subscription *sub)
{
	const CompiledTemplate *template = compiled_template(sub);

	return template->digest + template->table->info->storage_digest;
}

/*
 * Make the cut that a channel's reader has asked for: write the load plan, publish a placeholder
 * for the rows, and start routing to the subscriptions.  The caller holds Database.lock, so that
 * the reader cannot withdraw its request half way.
 */
static void
make_cut(Channel *channel, CommitPosition commit_pos)
{
	List *subs = choose_due(channel);

	AssertLockedExclusively();
	if (subs == NIL)
	{
		channel->load.state = LOAD_IDLE;
		return;
	}
	channel->load.plan = load_plan_write(subs, template_digest_of);
	if (channel_is_durable(channel))
		channel_set_work_list(channel, WORK_WRITE, true);
	channel->load.cut = commit_pos;
	channel->load.is_boundary = channel_is_settled(channel);
	channel->refresh.boundary_owed |= !channel->load.is_boundary;
	queue_open_load(&channel->queue, commit_pos, list_planned_ids(channel));
	channel->load.state = LOAD_CUT;

	foreach_ptr(Subscription, sub, subs)
	{
		subscription_transition(sub, SUBSCRIPTION_LIVE);
		binding_accept_changes(sub);
		subscription_move(sub, PLACE_SETTLED);
	}
}

/*
 * Return the "reset" and "end" Events for the subscriptions that were not loaded.  If the reader
 * has left none, it was interrupted, and all the subscriptions of the load plan are reset.
 */
static List *
read_failures(const ChannelLoad *load)
{
	List *events = NIL;

	for (Size offset = 0; offset < load->failures.size;)
	{
		EventRecord *record =
			(EventRecord *) ((char *) shmem_address(load->failures.data) + offset);

		events = lappend(events, event_copy(record));
		offset += record->size;
	}
	if (events != NIL)
		return events;

	foreach_ptr(const LoadItem, item, load_plan_read(load->plan))
	{
		Event *event = palloc(sizeof(Event));

		*event = (Event){EVENT_RESET, CAUSE_ERROR, false,	 item->template->relid,
						 load->cut,	  item->nids,  item->ids};
		event->texts[FIELD_DETAIL] = event_text("the load was interrupted");
		events = lappend(events, event);
	}
	return events;
}

/*
 * Act on the events in "failures" that have this op: end their subscriptions for EVENT_END, or have
 * them loaded again for EVENT_RESET.  "later" has the events that were queued behind the load.
 * Returns that list without the rows of those subscriptions and, if they end, without their other
 * events too.
 */
static List *
give_up(List *failures, EventOp op, List *later)
{
	StringInfoData buffer;
	int64 *ids;
	int nids;

	initStringInfo(&buffer);
	foreach_ptr(const Event, event, failures)
		if (event->op == op)
			event_add_ids(&buffer, event->ids, event->nids);
	nids = event_sort_ids(&buffer);
	ids = (int64 *) buffer.data;

	for (int i = 0; i < nids; i++)
	{
		Subscription *sub = registry_find_locking(ids[i]);

		if (sub != NULL && op == EVENT_END)
			control_retire(sub);
		else if (sub != NULL)
			control_await_load(sub);
	}
	return nids > 0 ? spill_remove(later, &(Removal){ids, nids, op != EVENT_END}) : later;
}

/*
 * Put the failures in the place of a failed load's placeholder, followed by the rows that were
 * loaded, and then by what is left of the events that had queued behind it.
 */
static void
clean_up_failed_load(Channel *channel)
{
	ChannelLoad *load = &channel->load;
	List *failures = read_failures(load);
	List *later;

	/* The placeholder is gone if the channel has overflowed, which has reset the subscriptions. */
	if (queue_take_from_load(&channel->queue, &later))
	{
		later = give_up(failures, EVENT_END, give_up(failures, EVENT_RESET, later));
		foreach_ptr(Event, failure, failures)
			channel->resets += failure->op == EVENT_RESET;

		queue_stage_all(&channel->queue, failures);
		if (load->spool.nevents > 0)
		{
			queue_stage_load(&channel->queue, load->cut, &load->spool, list_planned_ids(channel));
			load->spool = (Spool){0};
		}
		if (load->is_boundary)
			queue_seal(&channel->queue);
		else
			channel->refresh.boundary_owed = true;
		queue_stage_all(&channel->queue, later);
		queue_publish(&channel->queue);
	}

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	channel_clear_load(channel);
	LWLockRelease(&database->lock);
	staging_touch(channel);
	if (channel_is_durable(channel))
		(void) job_request(JOB_WRITE);
}

/*
 * Make the cuts that were asked for up to this request, and clean up after failed loads.  The
 * decoder calls this between transactions, with nothing staged and without Database.lock.
 */
void
load_cut_serve(uint64 request, CommitPosition commit_pos)
{
	List *failed = NIL;

	AssertDecoder();
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	shared_list_foreach(pointer, channel_work_list(WORK_CUT))
	{
		Channel *channel = shmem_address(pointer);

		/* A queue has only one open placeholder at a time. */
		channel->load.deferred = channel->load.state == LOAD_REQUESTED && channel->refresh.open;
		if (channel->load.deferred)
			continue;
		if (channel->load.state == LOAD_REQUESTED && channel->load.request <= request)
		{
			make_cut(channel, commit_pos);
			ConditionVariableBroadcast(&channel->queue.changed);
		}
		else if (channel->load.state == LOAD_FAILED)
			failed = lappend(failed, channel);
		channel_set_work_list(channel, WORK_CUT, channel->load.state != LOAD_IDLE);
	}
	LWLockRelease(&database->lock);

	HOLD_INTERRUPTS();
	foreach_ptr(Channel, channel, failed)
		clean_up_failed_load(channel);
	publish_all(commit_pos);
	RESUME_INTERRUPTS();
}
