/*
 * scheduler.c
 *	  Which rules are due, and which workers see to them.
 */
#include "postgres.h"

#include <math.h>
#include <signal.h>

#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/timestamp.h"

#include "base/attempt.h"
#include "base/epoch.h"
#include "base/wait.h"
#include "live/channel/await.h"
#include "live/channel/session.h"
#include "live/subscription/enter.h"
#include "rule/rule.h"
#include "rule/scheduler.h"

/* Left for two launchers, the decoder, the applier and one more. */
#define OTHER_WORKERS 5

/* Nothing rings when a rule is dropped. */
#define WAIT_INTERVAL_MS 100

typedef struct Demand
{
	int64 channel;
	uint64 demand;
} Demand;

PG_FUNCTION_INFO_V1(pushidx_rule_activity);

static bool
serves_rule(const Channel *channel)
{
	return channel != NULL && channel->on_work_list[WORK_RULES] && !channel->closed &&
		   channel->maker == 0;
}

/* With Database.lock held. */
static RuleDesk *
find_desk(int64 channel)
{
	for (int i = 0; i < MAX_RULE_WORKERS; i++)
		if (database->desks[i].pid != 0 && database->desks[i].channel == channel)
			return &database->desks[i];
	return NULL;
}

static bool
needs_worker(const Channel *channel)
{
	return serves_rule(channel) && request_is_pending(&channel->rule_pass) &&
		   find_desk(channel->options.durable_id) == NULL;
}

static Demand *
copy_demand(const Channel *channel)
{
	Demand *demand = palloc(sizeof(Demand));

	*demand = (Demand){channel->options.durable_id, request_latest(&channel->rule_pass)};
	return demand;
}

List *
scheduler_list_due(void)
{
	List *due = NIL;

	LWLockAcquire(&database->lock, LW_SHARED);
	shared_list_foreach(pointer, channel_work_list(WORK_RULES))
	{
		if (needs_worker(shmem_address(pointer)))
			due = lappend(due, &copy_demand(shmem_address(pointer))->channel);
	}
	LWLockRelease(&database->lock);
	return due;
}

static List *
demand_all(void)
{
	List *demands = NIL;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	shared_list_foreach(pointer, channel_work_list(WORK_RULES))
	{
		Channel *channel = shmem_address(pointer);

		/* One that our own transaction has dropped is locked until that ends. */
		if (!serves_rule(channel) || !session_sees(channel))
			continue;
		(void) request_raise(&channel->rule_pass);
		demands = lappend(demands, copy_demand(channel));
	}
	LWLockRelease(&database->lock);
	return demands;
}

/* If the whole pool is slow, the first to finish finds what is due. */
void
scheduler_tend(void)
{
	int pool = Min(Max(max_worker_processes - OTHER_WORKERS, 2), MAX_RULE_WORKERS);

	if (scheduler_list_due() == NIL)
		return;
	for (int i = 0; i < pool; i++)
	{
		if (database->desks[i].pid != 0 && database->desks[i].slow)
			continue;
		(void) job_request(JOB_RULES + i);
		return;
	}
}

/* An applier would miss the changes between its turns, and so have to assume some at each start. */
void
scheduler_review(void)
{
	static uint64 changes_seen;
	uint64 changes = epoch_current() + pg_atomic_read_u64(&database->arrivals);

	if (changes != changes_seen && demand_all() != NIL)
		(void) job_request(JOB_WRITE);
	changes_seen = changes;
}

static bool
is_met(const Demand *demand)
{
	Channel *channel;
	bool met;

	LWLockAcquire(&database->lock, LW_SHARED);
	channel = channel_find_durable(demand->channel);
	met = !serves_rule(channel) || request_is_complete(&channel->rule_pass, demand->demand);
	LWLockRelease(&database->lock);
	return met;
}

static bool
await_demands(List *demands, TimestampTz deadline)
{
	int next = 0;

	ConditionVariablePrepareToSleep(&database->progress);
	while (next < list_length(demands))
	{
		if (is_met(list_nth(demands, next)))
			next++;
		else if (!wait_on(&database->progress, deadline, WAIT_INTERVAL_MS, WAIT_SYNC))
			break;
	}
	ConditionVariableCancelSleep();
	return next == list_length(demands);
}

static void
find_longest_chain(void *arg)
{
	int *longest = arg;
	ListCell *cell;

	foreach(cell, rule_list())
		*longest = Max(*longest, ((Rule *) lfirst(cell))->depth);
}

/* The rollback releases the locks on the table of rules, which must not be held during a wait. */
static int
longest_chain(void)
{
	int longest = 0;
	Attempt attempt = attempt_run(find_longest_chain, &longest);

	attempt_undo(&attempt);
	if (attempt.error != NULL)
		ReThrowError(attempt.error);
	return longest;
}

/* Each turn takes the changes one rule further, so writers cannot keep us here. */
bool
scheduler_await(TimestampTz deadline, Job *late)
{
	List *demands = demand_all();

	for (int turns = demands != NIL ? longest_chain() : 0; turns > 0; turns--)
	{
		*late = JOB_RULES;
		scheduler_tend();
		if (!await_demands(demands, deadline) || !database_catch_up(deadline) ||
			!await_jobs(deadline, late))
			return false;
		if (turns > 1)
			demands = demand_all();
	}
	return true;
}

uint64
scheduler_claim(RuleDesk *desk, int64 id)
{
	Channel *channel;
	uint64 demand = 0;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if (needs_worker(channel = channel_find_durable(id)))
	{
		*desk = (RuleDesk){.pid = MyProcPid, .channel = id, .progress = -1};
		demand = request_latest(&channel->rule_pass);
	}
	LWLockRelease(&database->lock);
	return demand;
}

void
scheduler_release(RuleDesk *desk, uint64 met)
{
	Channel *channel;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((channel = channel_find_durable(desk->channel)) != NULL)
		request_complete(&channel->rule_pass, met);
	desk->pid = 0;
	LWLockRelease(&database->lock);
	ConditionVariableBroadcast(&database->progress);
}

void
scheduler_call_off(int64 channel)
{
	RuleDesk *desk;
	int pid;

	if (!shmem_is_preloaded())
		return;
	live_enter();
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((desk = find_desk(channel)) != NULL && (pid = desk->pid) != 0)
	{
		desk->called_off = true;
		(void) kill(pid, SIGINT);
	}
	LWLockRelease(&database->lock);
}

Datum
pushidx_rule_activity(PG_FUNCTION_ARGS)
{
	bool attended = false;
	float progress = -1;
	ResultRow row = {0};

	if (shmem_is_preloaded() && !RecoveryInProgress())
	{
		Channel *channel;
		RuleDesk *desk;

		live_enter();
		LWLockAcquire(&database->lock, LW_SHARED);
		channel = channel_find_durable(PG_GETARG_INT64(0));
		attended = channel != NULL && !channel->durable.dormant &&
				   database_status(database).worker.state == WORKER_RUNNING;
		if ((desk = find_desk(PG_GETARG_INT64(0))) != NULL)
			progress = desk->progress;
		LWLockRelease(&database->lock);
	}
	result_add(&row, BoolGetDatum(attended));
	result_add_if(&row, progress >= 0, Float8GetDatum(round(progress * 1000.0) / 1000));
	return result_record(fcinfo, &row);
}
