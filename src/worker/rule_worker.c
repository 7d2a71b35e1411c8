/*
 * rule_worker.c
 *	  A rule worker's round: a pass over each rule that is due.
 *
 * Each pass is a transaction.  An error in a pass fails that rule alone, unless the error is
 * transient, as a lock conflict is; then the pass is retried.  A failed rule loses its channel, so
 * that no events pile up for it.  rule/scheduler.h says how workers share the rules.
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
#include "base/compat.h"
#include "live/store/worker_xact.h"
#include "rule/function_cache.h"
#include "rule/pass.h"
#include "rule/scheduler.h"
#include "rule/statements.h"
#include "shmem/spawn.h"
#include "worker/rule_worker.h"

/* A pass counts as slow after this long, and other rules then go to another worker. */
#define SLOW_MS 50

/* After a command has cancelled a pass, the worker pauses so that the command can lock the rule. */
#define CALLED_OFF_PAUSE_US 50000

static RuleClaim *me; /* this worker's entry of Database.rule_claims */
static TimeoutId slow_timer;
static volatile sig_atomic_t in_pass;

/*
 * Timeout handler: mark the pass slow, and request a round of the channel writer, which hands other
 * rules to another worker.  job_request() can take a spinlock, so a signal handler cannot call it.
 */
static void
report_slow(void)
{
	WorkerSlot *writer = &database->jobs[JOB_WRITE];
	Latch *latch = writer->latch;

	if (latch == NULL)
		latch = database->latch;
	me->slow = true;
	(void) request_raise(&writer->request);
	if (latch != NULL)
		SetLatch(latch);
}

/* SIGINT handler.  A cancel that comes just after a pass must not end the worker. */
static void
cancel_pass(SIGNAL_ARGS)
{
	if (in_pass)
		StatementCancelHandler(postgres_signal_arg);
}

/* Exit callback: let another worker claim the rule. */
static void
release_claim(int code, Datum arg)
{
	me->pid = 0;
}

/* Prepare the process, before its first round. */
static void
set_up(void)
{
	me = &database->rule_claims[spawn_task() - JOB_RULES];
	before_shmem_exit(release_claim, 0);
	slow_timer = RegisterTimeout(USER_TIMEOUT, report_slow);
	pqsignal(SIGINT, cancel_pass);

	SetConfigOption("search_path", "pg_catalog, pg_temp", PGC_USERSET, PGC_S_SESSION);
}

static void
run_pass(void *rule)
{
	in_pass = true;
	pass_run(rule, me);
}

static void
reconsider_pass(void *rule)
{
	in_pass = true;
	pass_reconsider(rule);
}

/*
 * Run run_pass() or reconsider_pass(), and return its error or NULL.  It gets a copy of the rule,
 * so that the caller's copy is unchanged after a rollback.
 */
static ErrorData *
try_in_subtransaction(void (*body)(void *rule), Rule rule)
{
	Attempt attempt = attempt_run(body, &rule);

	in_pass = false;
	QueryCancelPending = false;
	attempt_finish(&attempt);

	/*
	 * The next rule may be another role's, so clear the session state that this rule's functions
	 * may have left.
	 */
	DropAllPreparedStatements();
	LockReleaseSession(USER_LOCKMETHOD);
	ResetSequenceCaches();
	return attempt.error;
}

/*
 * True if the pass should be retried: a command cancelled it, or it met a lock conflict, a deadlock
 * or a serialization failure.  Only the server's own errors count, because a procedural language
 * can raise any SQLSTATE, and would do so on every try.
 */
static bool
is_transient(const ErrorData *error)
{
	if (me->cancelled)
		return true;
	return error != NULL && strcmp(error->domain, PG_TEXTDOMAIN("postgres")) == 0 &&
		   (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
			ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_TRANSACTION_ROLLBACK);
}

/* Record that a rule has failed, and drop its channel.  It stays failed until it is rebuilt. */
static void
fail_rule(Rule *rule, const ErrorData *error)
{
	ereport(LOG, (errmsg("pushidx rule \"%s\" has failed: %s", rule->name, error->message),
				  errhint("Mend the cause, and call pushidx.rebuild_rule().")));
	rule->last_error = error->message;
	rule_save(rule);
	rule_drop_channel(rule);
}

/*
 * Run a pass over the rule with this channel, in the caller's transaction, and fail the rule if the
 * pass has a lasting error.  Returns false if the pass is to be tried again.
 */
static bool
process_rule(int64 channel)
{
	Rule *rule = rule_find(channel);
	ErrorData *error;

	if (rule != NULL && !pass_lock(&rule))
		return false;
	if (rule == NULL || rule->last_error != NULL)
		return true;

	pgstat_report_activity(STATE_RUNNING, psprintf("keeping rule \"%s\" current", rule->name));
	if ((error = try_in_subtransaction(run_pass, *rule)) == NULL)
		return !function_cache_is_stale();
	statements_forget(rule);
	if (is_transient(error) || (error->sqlerrcode != ERRCODE_QUERY_CANCELED &&
								is_transient(try_in_subtransaction(reconsider_pass, *rule))))
		return false;

	/*
	 * A DROP of the rule's table also changes the rule's record, so block such a DROP while
	 * fail_rule() writes the record.
	 */
	if (!ConditionalLockRelationOid(rule->tbl, AccessShareLock))
		return false;
	fail_rule(rule, error);
	return true;
}

/* One round of a rule worker: claim and process each rule that is due. */
Outcome
rule_worker_round(void)
{
	Outcome outcome = OUTCOME_DONE;

	if (me == NULL)
		set_up();
	foreach_ptr(const int64, due, scheduler_list_due())
	{
		int64 channel = *due;
		uint64 request = scheduler_claim(me, channel);
		bool done;

		if (request == 0)
			continue;
		enable_timeout_after(slow_timer, SLOW_MS);
		done = !worker_xact_begin() || process_rule(channel);
		worker_xact_commit();
		disable_timeout(slow_timer, false);
		pgstat_report_activity(STATE_IDLE, NULL);
		scheduler_release(me, done ? request : 0);

		if (function_cache_is_stale())
			return OUTCOME_NEEDS_NEW_PROCESS;
		if (me->cancelled)
			pg_usleep(CALLED_OFF_PAUSE_US);
		if (!done)
			outcome = OUTCOME_INCOMPLETE;
	}

	/*
	 * No worker is requested for a claimed rule, so a rule may have become due again during its own
	 * pass without anyone asking for a round.
	 */
	if (outcome == OUTCOME_DONE && scheduler_list_due() != NIL)
		(void) job_request((Job) spawn_task());
	return outcome;
}
