/*
 * refit_scheduler.h
 *	  The launcher's part in refits: starting refit workers, and making them give way.
 */
#ifndef PUSHIDX_WORKER_REFIT_SCHEDULER_H
#define PUSHIDX_WORKER_REFIT_SCHEDULER_H

extern long refit_schedule(void);

#endif /* PUSHIDX_WORKER_REFIT_SCHEDULER_H */
