/*
 * fault.c
 *	  Fault points, which tests switch on through pushidx.faults.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/latch.h"
#include "utils/guc.h"
#include "utils/wait_event.h"

#include "base/fault.h"

static const char *const fault_names[] = {
	[FAULT_SKIP_GATE] = "skip_gate",		 [FAULT_SKIP_CUT] = "skip_cut",
	[FAULT_SLOW_CUT] = "slow_cut",			 [FAULT_PAUSE_LOAD] = "pause_load",
	[FAULT_PAUSE_DECODER] = "pause_decoder",
};

int fault_mask;
static char *fault_list;

/* The mask for a list of names, or -1.  An assign hook may not allocate. */
static int
parse_faults(const char *list)
{
	int mask = 0;

	for (list += strspn(list, ", "); *list != '\0'; list += strspn(list, ", "))
	{
		size_t length = strcspn(list, ", ");
		size_t i = 0;

		while (strlen(fault_names[i]) != length || strncmp(fault_names[i], list, length) != 0)
			if (++i == lengthof(fault_names))
				return -1;
		mask |= 1 << i;
		list += length;
	}
	return mask;
}

static bool
check_faults(char **value, void **extra, GucSource source)
{
	return parse_faults(*value) >= 0;
}

static void
assign_faults(const char *value, void *extra)
{
	fault_mask = parse_faults(value);
}

void
fault_init(void)
{
	DefineCustomStringVariable("pushidx.faults", "Breaks pushidx on purpose, for its tests.", NULL,
							   &fault_list, "", PGC_SIGHUP, GUC_NOT_IN_SAMPLE | GUC_SUPERUSER_ONLY,
							   check_faults, assign_faults, NULL);
}

/* Wait for as long as the fault is set. */
void
fault_pause(Fault fault)
{
	while (fault_is_set(fault))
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
