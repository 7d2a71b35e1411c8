/*
 * scout.h
 *	  Finding the databases that need workers, when the server starts.
 */
#ifndef PUSHIDX_WORKER_SCOUT_H
#define PUSHIDX_WORKER_SCOUT_H

extern bool scout_schedule(void);

#endif /* PUSHIDX_WORKER_SCOUT_H */
