/*
 * hold.h
 *	  Keeping the workers out of a database that a command needs to itself.
 */
#ifndef PUSHIDX_WORKER_HOLD_H
#define PUSHIDX_WORKER_HOLD_H

extern void hold_init(void);

/* Stop them, and start none until this transaction ends. */
extern void hold_workers(Oid database_oid, bool to_drop);

#endif /* PUSHIDX_WORKER_HOLD_H */
