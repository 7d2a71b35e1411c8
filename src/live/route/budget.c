/*
 * budget.c
 *	  Limiting the time for which one channel owner's code holds up the decoder.
 *
 * Once an owner has been charged half of pushidx.filter_timeout, each trial that adds to the charge
 * is put off.  Once it has been charged all of it, its trials are put off without being run.  The
 * last trial that runs has the timeout to itself, so the total stays below twice the timeout.
 *
 * Putting a filter off costs more than evaluating it, and only helps others.  So an owner who is
 * alone in the database may go on, unless its trials for a single row outlast the timeout, or its
 * roles keep each other from caching plans (live/sandbox/rights.c).
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/local.h"
#include "base/settings.h"
#include "live/route/budget.h"
#include "live/sandbox/rights.h"
#include "live/subscription/registry.h"

/*
 * An owner's first microseconds in each run are free, since keeping the row for a worker would cost
 * about as much.  A trial that serves several subscriptions gets as many for each.
 */
#define FREE_MICROSECONDS 20
#define MAX_FREE_SUBSCRIPTIONS 100

/*
 * One owner's charges, in microseconds.  They are summed over two periods, of which the earlier
 * began no later than waiting_since.  So the sum errs upwards.
 */
typedef struct Budget
{
	Oid owner;				  /* hash key */
	int64 earlier;			  /* charged before period_start */
	int64 recent;			  /* charged since */
	TimestampTz period_start; /* when the first of the recent trials began */
	TimestampTz charged_at;	  /* when the last trial that was charged ended */
	uint64 run;				  /* the value of "runs" for which the next field holds */
	int64 spent_in_run;		  /* with the time that is free */
} Budget;

static TimestampTz waiting_since; /* no commit that has yet to be routed is older */
static uint64 runs;				  /* counts the runs, each of which is about one row */

/* Note that all that was committed before this time has been routed. */
void
budget_advance(TimestampTz time)
{
	waiting_since = time;
}

/* Return an owner's budget, less the charges that cannot have delayed any commit that waits. */
static Budget *
find_budget(Oid owner)
{
	static HTAB *budgets;
	static Budget *budget;
	bool found = true;

	if (unlikely(budgets == NULL))
		budgets = HASH_CREATE("pushidx budgets", 16, Oid, Budget, TopMemoryContext);
	if (budget == NULL || budget->owner != owner)
		budget = hash_search(budgets, &owner, HASH_ENTER, &found);
	if (!found)
		*budget = (Budget){owner};

	if (budget->charged_at <= waiting_since)
		budget->earlier = budget->recent = 0;
	else if (budget->recent > 0 && budget->period_start <= waiting_since)
	{
		budget->earlier = budget->recent;
		budget->recent = 0;
	}
	if (budget->run != runs)
		budget->spent_in_run = 0;
	budget->run = runs;
	return budget;
}

/* True if the charges exceed a limit, and another owner may be waiting. */
static bool
delays_others(const Budget *budget, int64 limit)
{
	return budget->earlier + budget->recent > limit && registry_has_several_owners();
}

/* The callback for TrialMeter.admit. */
static bool
admit(const Trial *trial)
{
	const Budget *budget = find_budget(trial->owner);
	int64 timeout = (int64) setting_filter_timeout * 1000;

	return budget->spent_in_run <= timeout && !delays_others(budget, timeout) &&
		   !rights_are_too_costly(trial->persona.role);
}

/* The callback for TrialMeter.charge. */
static bool
charge(const Trial *trial, TimestampTz start, TimestampTz end)
{
	Budget *budget = find_budget(trial->owner);
	int64 allowance = FREE_MICROSECONDS * Min(trial->serves, MAX_FREE_SUBSCRIPTIONS);
	int64 excess;
	bool stands;

	budget->spent_in_run += Max(end - start, 0);
	excess = Min(end - start, budget->spent_in_run - allowance);
	if (likely(excess <= 0))
		return true;
	stands = !delays_others(budget, (int64) setting_filter_timeout * 1000 / 2);
	if (budget->recent == 0)
		budget->period_start = start;
	budget->recent += excess;
	budget->charged_at = end;
	return stands;
}

/* Like trial_run_all(), but put off the trials that their owners' budgets do not allow. */
void
budget_run_trials(List *trials, TrialBody body, void *arg)
{
	static const TrialMeter meter = {admit, charge};

	if (trials == NIL)
		return;
	runs++;
	trial_run_metered(trials, body, arg, &meter);
}

/*
 * Begin a run of safe code, which needs no sandbox and is timed only once commits have been kept
 * waiting.  Returns the present time if they have, and otherwise zero.
 */
TimestampTz
budget_begin_safe_run(void)
{
	TimestampTz now = GetCurrentTimestamp();

	if (!TimestampDifferenceExceeds(waiting_since, now, setting_filter_timeout / 4) ||
		!registry_has_several_owners())
		return 0;
	runs++;
	return now;
}

/*
 * In such a run, charge an owner for the time since *clock, and advance that.  Returns false if the
 * filter that has just been evaluated is to be put off.
 */
bool
budget_charge_safe(Oid owner, TimestampTz *clock)
{
	Trial trial = {.owner = owner, .serves = 1};
	TimestampTz start = *clock;

	*clock = GetCurrentTimestamp();
	return charge(&trial, start, *clock) && admit(&trial);
}
