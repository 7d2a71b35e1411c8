/*
 * progress.c
 *	  What pg_stat_progress_create_index shows of a build.
 */
#include "postgres.h"

#include "commands/progress.h"
#include "utils/backend_progress.h"

#include "vector/index/progress.h"

/* Report the start of a phase that has this many steps. */
void
progress_enter_phase(BuildPhase phase, int64 steps)
{
	const int which[] = {PROGRESS_CREATEIDX_SUBPHASE, PROGRESS_CREATEIDX_TUPLES_TOTAL,
						 PROGRESS_CREATEIDX_TUPLES_DONE};
	const int64 values[] = {phase, steps, 0};

	pgstat_progress_update_multi_param(lengthof(which), which, values);
}

/* Report how many steps of the current phase are done. */
void
progress_report(int64 steps)
{
	pgstat_progress_update_param(PROGRESS_CREATEIDX_TUPLES_DONE, steps);
}

/* The access method's ambuildphasename. */
char *
progress_phase_name(int64 phase)
{
	static char *const names[] = {"scanning table", "fitting centroids", "storing vectors",
								  "linking graph", "writing pages"};

	return phase >= PHASE_SCANNING && phase <= PHASE_WRITING ? names[phase - PHASE_SCANNING]
															 : "initializing";
}
