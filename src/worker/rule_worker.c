/*
 * rule_worker.c
 *	  A rule worker's round: a pass over each rule that is due.
 *
 * Each pass is a transaction.  An error in it fails that rule alone, unless it says only that
 * something was in the way.  A failed rule loses its channel, so nothing piles up for it.
 */
#include "postgres.h"

#include "commands/prepare.h"
#include "commands/sequence.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/timeout.h"

#include "base/attempt.h"
#include "live/store/worker_xact.h"
#include "rule/function_cache.h"
#include "rule/pass.h"
#include "rule/scheduler.h"
#include "rule/statements.h"
#include "shmem/spawn.h"
#include "worker/rule_worker.h"

/* For how long a pass can keep other rules waiting. */
#define SLOW_MS 50

/* Whoever has called us off needs a moment to take the lock. */
#define CALLED_OFF_PAUSE_US 50000

static RuleDesk *desk;
static TimeoutId slow_timer;
static volatile sig_atomic_t in_pass;

/* The applier hands other rules on.  We are in a signal handler, and cannot call job_request(). */
static void
report_slow(void)
{
	WorkerSlot *applier = &database->jobs[JOB_WRITE];
	Latch *latch = applier->latch;

	if (latch == NULL)
		latch = database->latch;
	desk->slow = true;
	(void) request_raise(&applier->request);
	if (latch != NULL)
		SetLatch(latch);
}

/* It must not end the worker by coming a moment late. */
static void
cancel_pass(SIGNAL_ARGS)
{
	if (in_pass)
		StatementCancelHandler(postgres_signal_arg);
}

static void
leave_desk(int code, Datum arg)
{
	desk->pid = 0;
}

static void
set_up(void)
{
	desk = &database->desks[spawn_task() - JOB_RULES];
	before_shmem_exit(leave_desk, 0);
	slow_timer = RegisterTimeout(USER_TIMEOUT, report_slow);
	pqsignal(SIGINT, cancel_pass);

	SetConfigOption("search_path", "pg_catalog, pg_temp", PGC_USERSET, PGC_S_SESSION);
}

static void
run_pass(void *rule)
{
	in_pass = true;
	pass_run(rule, desk);
}

static void
reconsider_pass(void *rule)
{
	in_pass = true;
	pass_reconsider(rule);
}

static ErrorData *
try_step(void (*step)(void *rule), Rule rule)
{
	Attempt attempt = attempt_run(step, &rule);

	in_pass = false;
	QueryCancelPending = false;
	attempt_finish(&attempt);

	/* The next rule may be another role's. */
	DropAllPreparedStatements();
	LockReleaseSession(USER_LOCKMETHOD);
	ResetSequenceCaches();
	return attempt.error;
}

/* A procedural language can raise any SQLSTATE, and would raise it on every try. */
static bool
is_passing(const ErrorData *error)
{
	if (desk->called_off)
		return true;
	return error != NULL && strcmp(error->domain, PG_TEXTDOMAIN("postgres")) == 0 &&
		   (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
			ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_TRANSACTION_ROLLBACK);
}

static void
fail(Rule *rule, const ErrorData *error)
{
	ereport(LOG, (errmsg("pushidx rule \"%s\" has failed: %s", rule->name, error->message),
				  errhint("Mend the cause, and call pushidx.rebuild_rule().")));
	rule->last_error = error->message;
	rule_save(rule);
	rule_drop_channel(rule);
}

/* False if it is to be tried again. */
static bool
visit(int64 channel)
{
	Rule *rule = rule_find(channel);
	ErrorData *error;

	if (rule != NULL && !pass_lock(&rule))
		return false;
	if (rule == NULL || rule->last_error != NULL)
		return true;

	pgstat_report_activity(STATE_RUNNING, psprintf("keeping rule \"%s\" current", rule->name));
	if ((error = try_step(run_pass, *rule)) == NULL)
		return !function_cache_is_stale();
	statements_forget(rule);
	if (is_passing(error) || (error->sqlerrcode != ERRCODE_QUERY_CANCELED &&
							  is_passing(try_step(reconsider_pass, *rule))))
		return false;

	/* Dropping its table changes its record too. */
	if (!ConditionalLockRelationOid(rule->tbl, AccessShareLock))
		return false;
	fail(rule, error);
	return true;
}

Outcome
rule_worker_round(void)
{
	Outcome outcome = OUTCOME_DONE;
	ListCell *cell;

	if (desk == NULL)
		set_up();
	foreach(cell, scheduler_list_due())
	{
		int64 channel = *(int64 *) lfirst(cell);
		uint64 request = scheduler_claim(desk, channel);
		bool done;

		if (request == 0)
			continue;
		enable_timeout_after(slow_timer, SLOW_MS);
		done = !worker_xact_begin() || visit(channel);
		worker_xact_commit();
		disable_timeout(slow_timer, false);
		pgstat_report_activity(STATE_IDLE, NULL);
		scheduler_release(desk, done ? request : 0);

		if (function_cache_is_stale())
			return OUTCOME_NEEDS_NEW_PROCESS;
		if (desk->called_off)
			pg_usleep(CALLED_OFF_PAUSE_US);
		if (!done)
			outcome = OUTCOME_UNMET;
	}

	/* Nobody is called for a rule while it has a worker. */
	if (outcome == OUTCOME_DONE && scheduler_list_due() != NIL)
		(void) job_request((Job) spawn_task());
	return outcome;
}
