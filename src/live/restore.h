/*
 * restore.h
 *	  Bringing stored channels back to shared memory, after a start or a restore.
 */
#ifndef PUSHIDX_RESTORE_H
#define PUSHIDX_RESTORE_H

#include "base/job.h"

/* Is the restorer still to do its work?  The first to ask sets it going.  Needs a transaction. */
extern bool restore_is_due(void);
extern bool restore_is_done(void);

/* Wait for it, if so.  The second gives up soon, and the third raises an error then. */
extern bool restore_await(TimestampTz deadline);
extern void restore_await_briefly(void);
extern void restore_require(void);

/* The same, if this is the name of a stored channel.  It may be NULL. */
extern void restore_require_for(const char *name);

/* This transaction has committed, or not. */
extern void restore_end_transaction(bool committed);

/* For the restorer.  The slot's position is invalid unless it can be resumed. */
extern Outcome restore_round(XLogRecPtr slot_position);

#endif /* PUSHIDX_RESTORE_H */
