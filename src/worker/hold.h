/*
 * hold.h
 *	  Keeping the workers out of a database that a command needs to itself.
 *
 * A hold stops the database's workers, and keeps the launcher from starting others until the
 * command's transaction ends.
 */
#ifndef PUSHIDX_WORKER_HOLD_H
#define PUSHIDX_WORKER_HOLD_H

extern void hold_init(void);
extern void hold_workers(Oid database_oid, bool to_drop);

#endif /* PUSHIDX_WORKER_HOLD_H */
