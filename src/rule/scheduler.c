/*
 * scheduler.c
 *	  Which rules are due, and which workers see to them.
 *
 * The exported functions take Database.lock themselves.
 */
#include "postgres.h"

#include <math.h>
#include <signal.h>

#include "access/xlog.h"
#include "miscadmin.h"

#include "base/attempt.h"
#include "base/epoch.h"
#include "base/wait.h"
#include "live/channel/session.h"
#include "live/subscription/enter.h"
#include "rule/rule.h"
#include "rule/scheduler.h"

/*
 * How many of max_worker_processes the rule workers leave for others: pushidx's launcher, the
 * launcher of logical replication, the decoder, the channel writer, and one spare.
 */
#define OTHER_WORKERS 5

/* sync() looks again this often, because nothing wakes it when a rule is dropped. */
#define WAIT_INTERVAL_MS 100

/* A request for a pass over one rule.  It names the channel by id, as the channel may be freed. */
typedef struct PassRequest
{
	int64 channel;
	uint64 number;
} PassRequest;

PG_FUNCTION_INFO_V1(pushidx_rule_activity);

/* True if this is the open channel of a rule, and its creation or recovery is complete. */
static bool
serves_rule(const Channel *channel)
{
	return channel != NULL && channel->on_work_list[WORK_RULES] && !channel->closed &&
		   channel->maker == 0;
}

/* The RuleClaim of the worker that has claimed the rule with this channel, or NULL. */
static RuleClaim *
find_claim(int64 channel)
{
	AssertLocked();
	for (int i = 0; i < MAX_RULE_WORKERS; i++)
		if (database->rule_claims[i].pid != 0 && database->rule_claims[i].channel == channel)
			return &database->rule_claims[i];
	return NULL;
}

/* True if the channel's rule is due and unclaimed.  The caller holds Database.lock. */
static bool
needs_worker(const Channel *channel)
{
	return serves_rule(channel) && request_is_pending(&channel->rule_pass) &&
		   find_claim(channel->options.durable_id) == NULL;
}

static PassRequest *
latest_request(const Channel *channel)
{
	PassRequest *request = palloc(sizeof(PassRequest));

	*request = (PassRequest){channel->options.durable_id, request_latest(&channel->rule_pass)};
	return request;
}

/* The rules that are due and unclaimed, as pointers to the int64 ids of their channels. */
List *
scheduler_list_due(void)
{
	List *due = NIL;

	LWLockAcquire(&database->lock, LW_SHARED);
	shared_list_foreach(pointer, channel_work_list(WORK_RULES))
	{
		if (needs_worker(shmem_address(pointer)))
			due = lappend(due, &latest_request(shmem_address(pointer))->channel);
	}
	LWLockRelease(&database->lock);
	return due;
}

/* Request a pass over every rule, and return the PassRequests.  This wakes no worker. */
static List *
request_all_passes(void)
{
	List *requests = NIL;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	shared_list_foreach(pointer, channel_work_list(WORK_RULES))
	{
		Channel *channel = shmem_address(pointer);

		/* A rule that this transaction has dropped stays locked until the transaction ends. */
		if (!serves_rule(channel) || !session_sees(channel))
			continue;
		(void) request_raise(&channel->rule_pass);
		requests = lappend(requests, latest_request(channel));
	}
	LWLockRelease(&database->lock);
	return requests;
}

/*
 * If any rule is due and unclaimed, request a round from the first rule worker that is not in a
 * slow pass.  If all of them are, the first to finish will find what is due.  The channel writer
 * calls this after each of its rounds.
 */
void
scheduler_request_worker(void)
{
	int max_workers = Min(Max(max_worker_processes - OTHER_WORKERS, 2), MAX_RULE_WORKERS);

	if (scheduler_list_due() == NIL)
		return;
	for (int i = 0; i < max_workers; i++)
	{
		if (database->rule_claims[i].pid != 0 && database->rule_claims[i].slow)
			continue;
		(void) job_request(JOB_RULES + i);
		return;
	}
}

/*
 * Request a pass over every rule if the catalogs have changed or channels have been recovered.  The
 * decoder does this in its housekeeping.  The channel writer could not do it as well: it would miss
 * the catalog changes made while it is not running, and so would have to request all passes at each
 * start.
 */
void
scheduler_review(void)
{
	static uint64 changes_seen;
	uint64 changes = epoch_current() + pg_atomic_read_u64(&database->arrivals);

	AssertDecoder();
	if (changes != changes_seen && request_all_passes() != NIL)
		(void) job_request(JOB_WRITE);
	changes_seen = changes;
}

/* True if the pass has been done, or the rule is gone. */
static bool
is_complete(const PassRequest *request)
{
	Channel *channel;
	bool complete;

	LWLockAcquire(&database->lock, LW_SHARED);
	channel = channel_find_durable(request->channel);
	complete = !serves_rule(channel) || request_is_complete(&channel->rule_pass, request->number);
	LWLockRelease(&database->lock);
	return complete;
}

/*
 * Have a pass run over every rule, so that each reflects the events that are stored by now, and
 * wait for those passes.  Returns false at the deadline, or once drop_slot() has stopped routing,
 * since there is then no decoder to start a worker.
 */
bool
scheduler_await_passes(TimestampTz deadline)
{
	List *requests = request_all_passes();
	int next = 0;

	scheduler_request_worker();
	ConditionVariablePrepareToSleep(&database->progress);
	while (next < list_length(requests))
	{
		if (is_complete(list_nth(requests, next)))
			next++;
		else if (database_status(database).suspended ||
				 !wait_on(&database->progress, deadline, WAIT_INTERVAL_MS, WAIT_SYNC))
			break;
	}
	ConditionVariableCancelSleep();
	return next == list_length(requests);
}

/* True if this session sees a rule in shared memory. */
static bool
any_rule_is_served(void)
{
	bool found = false;

	LWLockAcquire(&database->lock, LW_SHARED);
	shared_list_foreach(pointer, channel_work_list(WORK_RULES))
	{
		if ((found = serves_rule(shmem_address(pointer)) && session_sees(shmem_address(pointer))))
			break;
	}
	LWLockRelease(&database->lock);
	return found;
}

static void
find_longest_chain(void *arg)
{
	int *longest = arg;

	foreach_ptr(const Rule, rule, rule_list())
		*longest = Max(*longest, rule->depth);
}

/*
 * The length of the longest chain of rules that read one another's tables, or zero if there is no
 * rule.  It is read in a subtransaction whose rollback releases the lock on the table of rules,
 * because the caller must not hold that lock while it waits.
 */
int
scheduler_longest_chain(void)
{
	int longest = 0;
	Attempt attempt;

	if (!any_rule_is_served())
		return 0;
	attempt = attempt_run(find_longest_chain, &longest);
	attempt_undo(&attempt);
	if (attempt.error != NULL)
		ReThrowError(attempt.error);
	return longest;
}

/*
 * Claim the rule with this channel for the calling worker.  Returns the number of the request that
 * the pass will complete, or zero if the rule is not due or another worker has claimed it.
 */
uint64
scheduler_claim(RuleClaim *worker, int64 id)
{
	Channel *channel;
	uint64 request = 0;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if (needs_worker(channel = channel_find_durable(id)))
	{
		*worker = (RuleClaim){.pid = MyProcPid, .channel = id, .progress = -1};
		request = request_latest(&channel->rule_pass);
	}
	LWLockRelease(&database->lock);
	return request;
}

/*
 * Give up the worker's claim, and complete the rule's requests up to the number "completed", which
 * is zero if the pass was not done.
 */
void
scheduler_release(RuleClaim *worker, uint64 completed)
{
	Channel *channel;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((channel = channel_find_durable(worker->channel)) != NULL)
		request_complete(&channel->rule_pass, completed);
	worker->pid = 0;
	LWLockRelease(&database->lock);
	ConditionVariableBroadcast(&database->progress);
}

/*
 * Cancel the pass over this channel's rule, if there is one, so that a command can lock the rule.
 */
void
scheduler_cancel_pass(int64 channel)
{
	RuleClaim *worker;
	int pid;

	if (!shmem_is_preloaded())
		return;
	live_enter();
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((worker = find_claim(channel)) != NULL && (pid = worker->pid) != 0)
	{
		worker->cancelled = true;
		(void) kill(pid, SIGINT);
	}
	LWLockRelease(&database->lock);
}

/*
 * SQL function behind the rules view.  Given a rule's channel, it returns whether changes are being
 * routed to the rule, and the progress of its rebuild if one is running.
 */
Datum
pushidx_rule_activity(PG_FUNCTION_ARGS)
{
	bool attended = false;
	float progress = -1;
	ResultRow row = {0};

	if (shmem_is_preloaded() && !RecoveryInProgress())
	{
		Channel *channel;
		RuleClaim *worker;

		live_enter();
		LWLockAcquire(&database->lock, LW_SHARED);
		channel = channel_find_durable(PG_GETARG_INT64(0));
		attended = channel != NULL && !channel->durable.parked &&
				   database_status(database).worker.state == WORKER_RUNNING;
		if ((worker = find_claim(PG_GETARG_INT64(0))) != NULL)
			progress = worker->progress;
		LWLockRelease(&database->lock);
	}
	result_add(&row, BoolGetDatum(attended));
	result_add_if(&row, progress >= 0, Float8GetDatum(round(progress * 1000.0) / 1000));
	return result_record(fcinfo, &row);
}
