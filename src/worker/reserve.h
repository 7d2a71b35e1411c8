/*
 * reserve.h
 *	  The reserve worker, which keeps one process away from parallel queries.
 */
#ifndef PUSHIDX_WORKER_RESERVE_H
#define PUSHIDX_WORKER_RESERVE_H

extern void reserve_schedule(void);

#endif /* PUSHIDX_WORKER_RESERVE_H */
