/*
 * step.h
 *	  The decoder's taking of the steps that a transaction has filed.
 *
 * These need a transaction and the historic snapshot.
 */
#ifndef PUSHIDX_STEP_H
#define PUSHIDX_STEP_H

#include "live/batch.h"

/* Frees the batch. */
extern void step_apply_batch(Batch *batch, Moment moment);
extern void step_unwatch(Oid relid);

/* Begin to route for a subscription.  False if it has ended or gone stale instead. */
extern bool step_take_over(Subscription *sub);

#endif /* PUSHIDX_STEP_H */
