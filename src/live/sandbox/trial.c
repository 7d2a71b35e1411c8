/*
 * trial.c
 *	  Running many small pieces of subscribers' code for one changed row.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "live/sandbox/trial.h"

/* The state of trial_run_metered(), which outlasts each sandbox. */
typedef struct TrialRun
{
	List *trials;
	int next; /* the index of the trial that is running or due */
	TrialBody body;
	void *arg;
	const TrialMeter *meter; /* or NULL */
	TimestampTz started_at;	 /* of the trial that is running, if the meter is to be told; or zero */
} TrialRun;

/* Append a trial to the list, which is returned. */
List *
trial_add(List *trials, void *subject, Persona persona, Oid owner)
{
	Trial *trial = palloc(sizeof(Trial));

	*trial = (Trial){.subject = subject, .persona = persona, .owner = owner, .serves = 1};
	return lappend(trials, trial);
}

/* Tell the meter, if there is one, that a trial has ended.  Returns false if it is put off. */
static bool
charge(TrialRun *run, const Trial *trial)
{
	TimestampTz start = run->started_at;

	run->started_at = 0;
	return start == 0 || run->meter->charge(trial, start, GetCurrentTimestamp());
}

/* Run a trial under the clock. */
static void
run_timed(TrialRun *run, Trial *trial)
{
	if (run->meter != NULL)
		run->started_at = GetCurrentTimestamp();
	sandbox_start_filter_clock();
	run->body(trial->subject, run->arg);
	sandbox_stop_clock();
	trial->is_put_off = !charge(run, trial);
}

/*
 * Could the trial have left state behind that the next trial must not find?  A filter that runs
 * users' code can be recognized by its search path.  A user's cast to json, run for a payload, has
 * no search path, so we also tidy whenever the role changes.
 */
static bool
needs_tidying(const Trial *trial, const Trial *next)
{
	return trial->persona.search_path != NULL || trial->persona.role != next->persona.role;
}

/*
 * Sandbox body that runs the remaining trials.  After an error, run->next is the index of the trial
 * that raised the error.
 */
static void
run_until_failure(void *arg)
{
	TrialRun *run = arg;
	const Trial *last = NULL;

	for (; run->next < list_length(run->trials); run->next++)
	{
		Trial *trial = list_nth(run->trials, run->next);

		if (run->meter != NULL && OidIsValid(trial->owner) && !run->meter->admit(trial))
		{
			trial->is_put_off = true;
			continue;
		}
		if (last != NULL && needs_tidying(last, trial))
			sandbox_tidy();
		last = trial;

		sandbox_become(trial->persona);
		if (OidIsValid(trial->owner))
			run_timed(run, trial);
		else
			run->body(trial->subject, run->arg);
	}
}

/*
 * Call the body in the sandbox for each trial's subject, and set the failure of each trial that
 * fails.  The caller must meet the conditions of sandbox_run().
 */
void
trial_run_all(List *trials, TrialBody body, void *arg)
{
	trial_run_metered(trials, body, arg, NULL);
}

/* Likewise, under a meter. */
void
trial_run_metered(List *trials, TrialBody body, void *arg, const TrialMeter *meter)
{
	TrialRun run = {.trials = trials, .body = body, .arg = arg, .meter = meter};

	while (run.next < list_length(trials))
	{
		Failure failure = sandbox_run((Persona){SANDBOX_NOBODY}, run_until_failure, &run);

		if (failure.message != NULL)
		{
			Trial *trial = list_nth(trials, Min(run.next, list_length(trials) - 1));

			trial->failure = failure;
			trial->is_put_off = false;
			(void) charge(&run, trial);
			run.next++;
		}
		CHECK_FOR_INTERRUPTS();
	}
}
