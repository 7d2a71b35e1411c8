/*
 * worker_xact.h
 *	  Beginning and committing the transactions of background workers.
 */
#ifndef PUSHIDX_STORE_WORKER_XACT_H
#define PUSHIDX_STORE_WORKER_XACT_H

extern bool worker_xact_begin(void);
extern void worker_xact_commit(void);

#endif /* PUSHIDX_STORE_WORKER_XACT_H */
