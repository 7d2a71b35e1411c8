/*
 * recover.h
 *	  Asking the recovery worker to bring stored channels back to shared memory, and waiting for it.
 */
#ifndef PUSHIDX_DURABLE_RECOVER_H
#define PUSHIDX_DURABLE_RECOVER_H

#include "shmem/job.h"

/* Is the restorer still to do its work?  The first to ask sets it going.  Needs a transaction. */
extern bool recover_is_due(void);

/* Has it finished a round?  Until then the decoder must not read from a slot that was kept. */
extern bool recover_has_run(void);

/* Is every stored channel in memory?  Some may be out of sight, and hold the slot back. */
extern bool recover_is_done(void);

/* Wait for it, if so.  The second gives up soon, and the third raises an error then. */
extern bool recover_await(TimestampTz deadline);
extern void recover_await_briefly(void);
extern void recover_require(void);

/* The same, if this is the name of a stored channel.  It may be NULL. */
extern void recover_require_for(const char *name);

/* The same, before a subscription is taken not to exist. */
extern void recover_require_subscription(int64 id);

/* Call the restorer, if what it has had to leave may have come within its reach. */
extern void recover_reconsider(void);

/* Call it when this transaction commits.  Say whether that brings channels. */
extern void recover_after_commit(bool brings_channels);

/* This transaction has committed, or not. */
extern void recover_end_transaction(bool committed);

/* Is the durable channel with this id back in memory, with all its subscriptions? */
extern bool recover_has_channel(int64 id);

#endif /* PUSHIDX_DURABLE_RECOVER_H */
