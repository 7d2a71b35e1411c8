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
static long visits; /* to points that fail or crash, since the setting changed */

static void
assign_faults(const char *value, void *extra)
{
	fault_armed = value[0] != '\0';
	visits = 0;
}

void
fault_init(void)
{
	DefineCustomStringVariable("pushidx.faults", "Breaks pushidx on purpose, for its tests.", NULL,
							   &fault_list, "", PGC_SIGHUP, GUC_NOT_IN_SAMPLE | GUC_SUPERUSER_ONLY,
							   NULL, assign_faults, NULL);
}

/* The N of a listed word, which is 1 if it has none; or 0.  May be called in a critical section. */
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

static bool
is_due(const char *action, const char *point)
{
	long nth = find_word(action, point);

	return nth > 0 && ++visits >= nth;
}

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
