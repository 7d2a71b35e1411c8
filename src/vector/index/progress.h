/*
 * progress.h
 *	  What pg_stat_progress_create_index shows of a build.
 */
#ifndef PUSHIDX_INDEX_PROGRESS_H
#define PUSHIDX_INDEX_PROGRESS_H

/* Phase 1 is the server's own. */
typedef enum BuildPhase
{
	PHASE_SCANNING = 2,
	PHASE_FITTING,
	PHASE_STORING,
	PHASE_LINKING,
	PHASE_WRITING
} BuildPhase;

/* Report a phase with so many steps, or progress within it. */
extern void progress_enter_phase(BuildPhase phase, int64 steps);
extern void progress_report(int64 steps);

extern char *progress_phase_name(int64 phase);

#endif /* PUSHIDX_INDEX_PROGRESS_H */
