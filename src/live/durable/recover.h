/*
 * recover.h
 *	  Asking the recovery worker to bring stored channels back to shared memory, and waiting for it.
 *
 * Shared memory starts without durable channels, and a restore adds channels only to the tables.
 * So a session must wait for the recovery worker before it concludes that a channel or a
 * subscription does not exist.  recover_channels.c has the worker's side.  Callers do not hold
 * Database.lock, and those that may request or await a round are in a transaction.
 */
#ifndef PUSHIDX_DURABLE_RECOVER_H
#define PUSHIDX_DURABLE_RECOVER_H

#include "shmem/job.h"

extern bool recover_is_due(void);
extern bool recover_has_run(void);
extern bool recover_is_done(void);
extern bool recover_await(TimestampTz deadline);
extern void recover_await_briefly(void);
extern void recover_require(void);
extern void recover_require_for(const char *name);
extern void recover_require_subscription(int64 id);
extern void recover_reconsider(void);
extern void recover_after_commit(bool brings_channels);
extern void recover_end_transaction(bool committed);
extern bool recover_has_channel(int64 id);

#endif /* PUSHIDX_DURABLE_RECOVER_H */
