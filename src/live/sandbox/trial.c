/*
 * trial.c
 *	  Running many small pieces of subscribers' code for one change.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "base/settings.h"
#include "live/sandbox/trial.h"

/*
 * Each overrun halves what an owner's next trial may take, this many times.  A
 * thousand loops then cost seconds, while a cheap filter behind them still passes.
 */
#define MAX_HALVINGS 6

typedef struct Budget
{
	Oid owner;
	int64 spent; /* by the trials that have passed */
	int overruns;
} Budget;

typedef struct TrialRun
{
	List *trials;
	int next;
	void (*body)(void *subject, void *arg);
	void *arg;
	List *budgets;
} TrialRun;

List *
trial_add(List *trials, void *subject, Persona persona, Oid owner)
{
	Trial *trial = palloc(sizeof(Trial));

	*trial = (Trial){.subject = subject, .persona = persona, .owner = owner};
	return lappend(trials, trial);
}

static Budget *
find_budget(TrialRun *run, Oid owner)
{
	Budget *budget;
	ListCell *cell;

	foreach(cell, run->budgets)
		if (((Budget *) lfirst(cell))->owner == owner)
			return lfirst(cell);
	budget = palloc0(sizeof(Budget));
	budget->owner = owner;
	run->budgets = lappend(run->budgets, budget);
	return budget;
}

/* Fail the owner's costliest trial so far, which must include the current one. */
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

/* A filter that runs users' code has a search path.  A payload's cast has only a role of its own.
 */
static bool
needs_tidying(const Trial *trial, const Trial *next)
{
	return trial->persona.search_path != NULL || trial->persona.role != next->persona.role;
}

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

/* Call the body for each trial's subject, and set the failure of those that fail. */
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
