/*
 * fault.c
 *	  Fault points, which tests switch on through pushidx.faults.
 */
#include "postgres.h"

#include <signal.h>

#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/latch.h"
#include "utils/guc.h"
#include "utils/wait_event.h"

#include "base/fault.h"

bool fault_armed;
static char *fault_list;

/* How often this process has reached a fail_ or crash_ point since the setting changed. */
static long visits;

static void
assign_faults(const char *value, void *extra)
{
	fault_armed = value[0] != '\0';
	visits = 0;
}

/* Define the setting. */
void
fault_init(void)
{
	DefineCustomStringVariable("pushidx.faults", "Breaks pushidx on purpose, for its tests.", NULL,
							   &fault_list, "", PGC_SIGHUP, GUC_NOT_IN_SAMPLE | GUC_SUPERUSER_ONLY,
							   NULL, assign_faults, NULL);
}

/*
 * Look in the setting for the word made of an action and a point's name.  Returns 0 if it is not
 * there, and otherwise the N of its ":N", or 1 if it has none.  This allocates nothing, so it may
 * be called in a critical section.
 */
static long
find_word(const char *action, const char *point)
{
	char word[NAMEDATALEN];
	size_t length = snprintf(word, sizeof(word), "%s%s", action, point);

	for (const char *next = fault_list; *next != '\0'; next += strcspn(next, ", "))
	{
		next += strspn(next, ", ");
		if (strcspn(next, ":, ") == length && strncmp(next, word, length) == 0)
			return next[length] == ':' ? strtol(next + length + 1, NULL, 10) : 1;
	}
	return 0;
}

bool
fault_is_listed(const char *word)
{
	return find_word("", word) > 0;
}

/* Is the point listed with this action, and has it been reached often enough?  Counts the visit. */
static bool
is_due(const char *action, const char *point)
{
	long nth = find_word(action, point);

	return nth > 0 && ++visits >= nth;
}

/* Crash, fail or pause, if the setting says so for this point.  Call it through fault_point(). */
void
fault_reach(const char *point)
{
	if (is_due("crash_", point))
		(void) kill(MyProcPid, SIGKILL);
	if (is_due("fail_", point))
		elog(ERROR, "fault point \"%s\" was reached", point);

	while (find_word("pause_", point) > 0)
	{
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, 1000,
						 WAIT_EVENT_PG_SLEEP);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
		}
	}
}
