/*
 * trial.c
 *	  Running many small pieces of subscribers' code for one changed row.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/settings.h"
#include "live/sandbox/trial.h"

/*
 * Each overrun halves the time that the owner's next trial may take, up to this many times.  A
 * thousand endless loops then cost only seconds, while a cheap filter that comes after them still
 * passes.
 */
#define MAX_HALVINGS 6

/* The time that one owner's trials have used in this run. */
typedef struct Budget
{
	Oid owner;
	int64 spent; /* microseconds, by the trials that have not failed */
	int overruns;
} Budget;

/* The state of trial_run_all(), which outlasts each sandbox. */
typedef struct TrialRun
{
	List *trials;
	int next; /* the index of the trial that is running or due */
	void (*body)(void *subject, void *arg);
	void *arg;
	List *budgets;
} TrialRun;

/* Append a trial to the list, which is returned. */
List *
trial_add(List *trials, void *subject, Persona persona, Oid owner)
{
	Trial *trial = palloc(sizeof(Trial));

	*trial = (Trial){.subject = subject, .persona = persona, .owner = owner};
	return lappend(trials, trial);
}

/* Return the owner's budget, after adding an unused one if need be. */
static Budget *
find_budget(TrialRun *run, Oid owner)
{
	Budget *budget;

	foreach_ptr(Budget, known, run->budgets)
		if (known->owner == owner)
			return known;
	budget = palloc0(sizeof(Budget));
	budget->owner = owner;
	run->budgets = lappend(run->budgets, budget);
	return budget;
}

/*
 * Fail the costliest of the owner's trials so far, counting the current one, and refund its time.
 */
static void
fail_costliest(TrialRun *run, Budget *budget)
{
	Trial *costliest = list_nth(run->trials, run->next);

	for (int i = 0; i < run->next; i++)
	{
		Trial *trial = list_nth(run->trials, i);

		if (trial->owner == budget->owner && trial->cost > costliest->cost)
			costliest = trial;
	}
	costliest->failure = (Failure){"its owner's filters together passed pushidx.filter_timeout",
								   ERRCODE_QUERY_CANCELED, true};
	budget->spent -= costliest->cost;
	budget->overruns++;
	costliest->cost = 0;
}

/* Run a trial under the clock, and charge the time to its owner. */
static void
run_timed(TrialRun *run, Trial *trial)
{
	Budget *budget = find_budget(run, trial->owner);
	TimestampTz start = GetCurrentTimestamp();

	sandbox_start_clock(Max(setting_filter_timeout >> Min(budget->overruns, MAX_HALVINGS), 1));
	run->body(trial->subject, run->arg);
	sandbox_stop_clock();

	trial->cost = Max(GetCurrentTimestamp() - start, 0);
	budget->spent += trial->cost;
	while (budget->spent > (int64) setting_filter_timeout * 1000)
		fail_costliest(run, budget);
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

	for (; run->next < list_length(run->trials); run->next++)
	{
		Trial *trial = list_nth(run->trials, run->next);

		sandbox_become(trial->persona);
		if (OidIsValid(trial->owner))
			run_timed(run, trial);
		else
			run->body(trial->subject, run->arg);
		if (run->next + 1 < list_length(run->trials) &&
			needs_tidying(trial, list_nth(run->trials, run->next + 1)))
			sandbox_tidy();
	}
}

/*
 * Call the body in the sandbox for each trial's subject, and set the failure of each trial that
 * fails.  The caller must meet the conditions of sandbox_run().
 */
void
trial_run_all(List *trials, void (*body)(void *subject, void *arg), void *arg)
{
	TrialRun run = {.trials = trials, .body = body, .arg = arg};

	while (run.next < list_length(trials))
	{
		Failure failure = sandbox_run((Persona){SANDBOX_NOBODY}, run_until_failure, &run);

		if (failure.message != NULL)
		{
			Trial *trial = list_nth(trials, Min(run.next, list_length(trials) - 1));

			trial->failure = failure;
			if (failure.timed_out)
				find_budget(&run, trial->owner)->overruns++;
			run.next++;
		}
		CHECK_FOR_INTERRUPTS();
	}
}
