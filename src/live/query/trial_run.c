/*
 * trial_run.c
 *	  Checking a query in its subscriber's session, so that mistakes are reported at once.
 *
 * The query is parsed, planned and started, which checks its privileges and shows its tables.  Only
 * running it can show what its functions read, so a query that calls users' functions is also run,
 * for at most pushidx.filter_timeout.  Nothing relies on a trial: each refresh checks all again.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/sinval.h"
#include "utils/guc.h"

#include "base/attempt.h"
#include "base/compat.h"
#include "live/catalog/premise.h"
#include "live/filter/claims.h"
#include "live/filter/claims_assume.h"
#include "live/query/refresh.h"
#include "live/query/refuse.h"
#include "live/query/statement.h"
#include "live/query/trial_run.h"
#include "live/sandbox/sandbox.h"

/* The state of a trial. */
typedef struct TrialRun
{
	const SelectSource *source;
	List *params;
	Statement *statement;
	Execution execution;
} TrialRun;

/* Sandbox body that parses the query and reads its parameters. */
static void
prepare(void *arg)
{
	static uint64 invalidations;
	TrialRun *trial = arg;

	if (invalidations != SharedInvalidMessageCounter)
		statement_forget_all();
	invalidations = SharedInvalidMessageCounter;
	trial->statement = statement_prepare(trial->source);
	(void) statement_read_params(trial->statement, trial->params);
}

static void
start_only(void *arg)
{
	TrialRun *trial = arg;

	statement_execute(trial->statement, trial->params, true, &trial->execution);
	tuplestore_end(trial->execution.rows);
}

static void
run_whole(void *arg)
{
	TrialRun *trial = arg;

	statement_execute(trial->statement, trial->params, false, &trial->execution);
	tuplestore_end(trial->execution.rows);
}

/* The body of the subtransaction in which a query is run.  That undoes what its functions set. */
static void
run_timed(void *arg)
{
	sandbox_start_filter_clock();
	sandbox_run_inline(run_whole, arg);
	sandbox_stop_clock();
}

/*
 * Run a query that calls users' functions.  An error that depends on the rows, or on how long the
 * run takes, is left for the first refresh to report.
 */
static void
run_functions(TrialRun *trial)
{
	Attempt attempt = attempt_run(run_timed, trial);
	bool timed_out = sandbox_clear_clock();
	int code = attempt.error != NULL && !timed_out ? attempt.error->sqlerrcode : 0;

	attempt_undo(&attempt);
	if (code == ERRCODE_READ_ONLY_SQL_TRANSACTION)
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("a live query cannot write"),
				 errdetail("A function that it calls has failed: %s.", attempt.error->message),
				 errhint("Call a function that only reads.")));
	if (code == ERRCODE_FEATURE_NOT_SUPPORTED || code == ERRCODE_INSUFFICIENT_PRIVILEGE ||
		code == ERRCODE_QUERY_CANCELED)
		ReThrowError(attempt.error);
}

/*
 * Check a query under the claims that are in force, which its source has too.  Fills in the
 * premises and the settings, and returns what the query was seen to read.
 */
const Recording *
trial_run_source(SelectSource *source)
{
	TrialRun trial = {source, source->params};
	const Recording *recording = &trial.execution.recording;

	sandbox_run_inline(prepare, &trial);
	source->premises = premises_copy(trial.statement->premises);
	sandbox_run_inline(start_only, &trial);
	refuse_unrepeatable_run(recording);
	if (recording->calls.uses & USES_FUNCTIONS)
	{
		trial.execution = (Execution){.recording = {.reads = recording->reads}};
		run_functions(&trial);
		refuse_unrepeatable_run(recording);
	}
	refuse_unwatched(recording->reads);

	/* This refuses a setting that a worker could not reproduce. */
	(void) claims_add_premises(NIL, source->claims, recording->calls.settings, false);
	source->settings =
		refresh_merge_settings(NIL, list_concat(calls_list_settings(&recording->calls),
												claims_list_library_settings(source->claims)));
	return memcpy(palloc(sizeof(Recording)), recording, sizeof(Recording));
}

/* Check a new query, and fill in the premises, the settings and the claims of its source. */
void
trial_run_new(SelectSource *source)
{
	source->claims = claims_capture(true);
	(void) trial_run_source(source);
}

/* Check new parameters for a query.  The current user is its subscriber. */
void
trial_run_params(const SelectSource *source, List *params)
{
	TrialRun trial = {source, params};
	int level = claims_assume_parsing(source->claims);

	sandbox_run_inline(prepare, &trial);
	AtEOXact_GUC(false, level);
}
