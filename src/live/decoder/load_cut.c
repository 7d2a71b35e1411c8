/*
 * load_cut.c
 *	  The decoder's side of a load; load.c tells the whole story.
 */
#include "postgres.h"

#include "miscadmin.h"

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

/* These bound one call of receive(), and what is lost if it is cancelled. */
#define MAX_CUT_SUBSCRIPTIONS 10000
#define MAX_CUT_CONSTANTS (16 * 1024 * 1024)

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

/* Stage the placeholder of the channel's load, which names the subscriptions of its order. */
static void
stage_placeholder(Channel *channel, const Spool *spool)
{
	StringInfoData ids;
	ListCell *cell;

	initStringInfo(&ids);
	foreach(cell, load_plan_read(channel->load.order))
		event_add_ids(&ids, ((LoadItem *) lfirst(cell))->ids, ((LoadItem *) lfirst(cell))->nids);
	queue_stage_load(&channel->queue, channel->load.cut, spool, &ids);
}

static uint64
template_digest_of(const Subscription *sub)
{
	return compiled_template(sub)->digest;
}

/* With the lock held, so that the reader cannot withdraw half way. */
static void
cut(Channel *channel, CommitPosition commit_pos)
{
	List *subs = choose_due(channel);
	ListCell *cell;

	if (subs == NIL)
	{
		channel->load.state = LOAD_IDLE;
		return;
	}
	channel->load.order = load_plan_write(subs, template_digest_of);
	if (channel_is_durable(channel))
		channel_set_work_list(channel, WORK_WRITE, true);
	channel->load.cut = commit_pos;
	stage_placeholder(channel, &(Spool){0});
	queue_publish(&channel->queue);
	channel->load.state = LOAD_CUT;

	foreach(cell, subs)
	{
		Subscription *sub = lfirst(cell);

		subscription_transition(sub, SUBSCRIPTION_LIVE);
		binding_settle_all(sub);
		subscription_move(sub, PLACE_SETTLED);
	}
}

/* The events that say what became of those that were not loaded. */
static List *
read_failures(const ChannelLoad *load)
{
	List *events = NIL;
	ListCell *cell;

	for (Size offset = 0; offset < load->failures.size;)
	{
		EventRecord *record =
			(EventRecord *) ((char *) shmem_address(load->failures.data) + offset);

		events = lappend(events, event_copy(record));
		offset += record->size;
	}
	if (events != NIL)
		return events;

	foreach(cell, load_plan_read(load->order))
	{
		const LoadItem *item = lfirst(cell);
		Event *event = palloc(sizeof(Event));

		*event = (Event){EVENT_RESET, CAUSE_ERROR, false,	 item->template->relid,
						 load->cut,	  item->nids,  item->ids};
		event->texts[FIELD_DETAIL] = event_text("the load was interrupted");
		events = lappend(events, event);
	}
	return events;
}

/* Give up on the subscriptions that failed in one way, and strike them from later events. */
static List *
give_up(List *failures, EventOp op, List *later)
{
	StringInfoData buffer;
	ListCell *cell;
	int64 *ids;
	int nids;

	initStringInfo(&buffer);
	foreach(cell, failures)
	{
		const Event *event = lfirst(cell);

		if (event->op == op)
			event_add_ids(&buffer, event->ids, event->nids);
	}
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

static void
recover_load(Channel *channel)
{
	ChannelLoad *load = &channel->load;
	List *failures = read_failures(load);
	List *later;
	ListCell *cell;

	/* If the channel has overflowed since the cut, they have all been reset anyway. */
	if (queue_take_from_load(&channel->queue, &later))
	{
		later = give_up(failures, EVENT_END, give_up(failures, EVENT_RESET, later));
		foreach(cell, failures)
			channel->resets += ((Event *) lfirst(cell))->op == EVENT_RESET;

		queue_stage_all(&channel->queue, failures);
		if (load->spool.nevents > 0)
		{
			stage_placeholder(channel, &load->spool);
			load->spool = (Spool){0};
		}
		queue_publish(&channel->queue);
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

void
load_cut_serve(uint64 request, CommitPosition commit_pos)
{
	List *failed = NIL;
	ListCell *cell;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	shared_list_foreach(pointer, channel_work_list(WORK_CUT))
	{
		Channel *channel = shmem_address(pointer);

		if (channel->load.state == LOAD_REQUESTED && channel->load.request <= request)
			cut(channel, commit_pos);
		else if (channel->load.state == LOAD_FAILED)
			failed = lappend(failed, channel);
		channel_set_work_list(channel, WORK_CUT, channel->load.state != LOAD_IDLE);
	}
	LWLockRelease(&database->lock);

	HOLD_INTERRUPTS();
	foreach(cell, failed)
		recover_load(lfirst(cell));
	publish_all(commit_pos);
	RESUME_INTERRUPTS();
}
