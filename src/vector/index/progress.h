/*
 * progress.h
 *	  What pg_stat_progress_create_index shows of a build.
 */
#ifndef PUSHIDX_INDEX_PROGRESS_H
#define PUSHIDX_INDEX_PROGRESS_H

/* The subphases of a build.  Phase 1 is the server's own, "initializing". */
typedef enum BuildPhase
{
	PHASE_SCANNING = 2,
	PHASE_FITTING,
	PHASE_STORING,
	PHASE_LINKING,
	PHASE_WRITING
} BuildPhase;

extern void progress_enter_phase(BuildPhase phase, int64 steps);
extern void progress_report(int64 steps);

extern char *progress_phase_name(int64 phase);

#endif /* PUSHIDX_INDEX_PROGRESS_H */
