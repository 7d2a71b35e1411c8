/*
 * control_event.h
 *	  The decoder's changes to a subscription's state, and the events that tell of them.
 *
 * A change takes effect at once, so that the rest of the transaction is not routed to a
 * subscription that is reset or over.  Its notice goes out with publish_all(), which
 * also withdraws the rows that the transaction had staged for it.
 */
#ifndef PUSHIDX_DECODER_CONTROL_EVENT_H
#define PUSHIDX_DECODER_CONTROL_EVENT_H

#include "live/subscription/registry.h"

extern void control_ready(Subscription *sub);
extern void control_reset(Subscription *sub, EventCause cause, const char *detail);
extern void control_end(Subscription *sub, EventCause cause, const char *detail);

/*
 * A renewable subscription's constants may no longer hold; it is reset if it has any rows.  To
 * reset or end a sentinel is to do this to its owner.
 */
extern void control_stale(Subscription *sub, EventCause cause, const char *detail);

/* Its code has failed on a row.  It ends, unless the rest of the transaction hides the row. */
extern void control_fail(Subscription *sub, Failure failure);

/* Those that hold no rows yet are not told of a reset. */
extern void control_reset_all(List *subs, EventCause cause, const char *detail);
extern void control_end_all(List *subs, EventCause cause, const char *detail);

/* The same changes of state, with no event. */
extern void control_await_load(Subscription *sub);
extern void control_retire(Subscription *sub);

/* For publish.c, which calls these in this order. */
extern bool control_judge_failures(void);
extern void control_stage(CommitPosition commit_pos);
extern void control_finish(void);

#endif /* PUSHIDX_DECODER_CONTROL_EVENT_H */
