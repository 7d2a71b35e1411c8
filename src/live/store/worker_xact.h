/*
 * worker_xact.h
 *	  The transactions of background workers.
 */
#ifndef PUSHIDX_STORE_WORKER_XACT_H
#define PUSHIDX_STORE_WORKER_XACT_H

/*
 * Neither changes the current memory context.  The first returns false if the extension has been
 * dropped; the transaction must be committed even then.
 */
extern bool worker_xact_begin(void);
extern void worker_xact_commit(void);

#endif /* PUSHIDX_STORE_WORKER_XACT_H */
