/*
 * batch.h
 *	  What a transaction does to subscriptions, on its way to the decoder.
 *
 * Just before it commits, a backend files its steps in shared memory under its XID.
 * The decoder finds them there when it reads the commit record, so they take effect
 * at exactly that point of the WAL, and there is no message that anyone could forge.
 */
#ifndef PUSHIDX_BATCH_H
#define PUSHIDX_BATCH_H

#include "channel/stored.h"
#include "live/registry.h"

typedef enum StepKind
{
	STEP_STORE, /* the subject is a durable channel that has rows in durable_steps */
	STEP_WATCH,
	STEP_UNWATCH, /* of every table, if the OID is invalid */

	/* The rest are on a subscription.  All but the first are stored, if that is durable. */
	STEP_ABANDON,					 /* it could not be renewed */
	STEP_SUBSCRIBE = CALL_SUBSCRIBE, /* or renew, if the id is negative */
	STEP_UNSUBSCRIBE = CALL_UNSUBSCRIBE,
	STEP_BIND = CALL_BIND,
	STEP_UNBIND = CALL_UNBIND,
	STEP_RESEND = CALL_RESEND
} StepKind;

StaticAssertDecl(Min(Min(Min(CALL_SUBSCRIBE, CALL_UNSUBSCRIBE), Min(CALL_BIND, CALL_UNBIND)),
					 CALL_RESEND) > STEP_ABANDON,
				 "stored steps must come last");

typedef struct Step
{
	StepKind kind;
	SubTransactionId subid;
	int64 subject; /* a subscription's id, or a table's OID */
	uint64 object; /* a Binding, good while the subscription is there; or the XID to store */
} Step;

static inline bool
step_is_on_subscription(const Step *step)
{
	return step->kind > STEP_UNWATCH;
}

typedef struct Batch
{
	dsa_pointer self;
	TransactionId xid;
	uint64 serial; /* batches that depend on each other are in this order */
	int64 nsteps;
	int64 applied;			/* by the decoder, which may be stopped half way */
	TimestampTz adopted_at; /* when the last decoder to adopt it started */
	Step steps[FLEXIBLE_ARRAY_MEMBER];
} Batch;

typedef struct RefiledStep
{
	TransactionId xid;
	uint64 serial;
	Step step;
	int index; /* batch_refile()'s, to keep its sort stable */
} RefiledStep;

/* For a backend.  After reserving, one step can be added with a lock held. */
extern void batch_reserve(void);
extern void batch_add(StepKind kind, int64 subject, uint64 object);
extern void batch_add_store(int64 channel, int64 xid);
extern bool batch_forbids_prepare(void);
extern void batch_file(void);
extern bool batch_commit(void);
extern void batch_abort(SubTransactionId subid);

/* For the restorer: let the transaction's own steps stand, and file these of earlier ones. */
extern void batch_refile(List *refiled);

/* For the decoder, or whoever cleans up after a database.  They take the lock. */
extern Batch *batch_find(TransactionId xid);
extern List *batch_list_xids(void);
extern void batch_free(Batch *batch);

#endif /* PUSHIDX_BATCH_H */
