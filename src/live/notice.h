/*
 * notice.h
 *	  The decoder's changes to a subscription's state, and the events that tell of them.
 *
 * A change takes effect at once, so that the rest of the transaction is not routed to a
 * subscription that is reset or over.  Its notice goes out with notice_flush(), which
 * also withdraws the rows that the transaction had staged for it.
 */
#ifndef PUSHIDX_NOTICE_H
#define PUSHIDX_NOTICE_H

#include "live/registry.h"

extern void notice_ready(Subscription *sub);
extern void notice_reset(Subscription *sub, EventCause cause, const char *detail);
extern void notice_end(Subscription *sub, EventCause cause, const char *detail);

/*
 * A renewable subscription's constants may no longer hold; it is reset if it has any rows.  To
 * reset or end a sentinel is to do this to its owner.
 */
extern void notice_stale(Subscription *sub, EventCause cause, const char *detail);

/* Its code has failed on a row.  It ends, unless the rest of the transaction hides the row. */
extern void notice_fail(Subscription *sub, Failure failure);

/* Those that hold no rows yet are not told of a reset. */
extern void notice_reset_all(List *subs, EventCause cause, const char *detail);
extern void notice_end_all(List *subs, EventCause cause, const char *detail);

/* The same changes of state, with no event. */
extern void notice_await_load(Subscription *sub);
extern void notice_retire(Subscription *sub);

/* Publish all that is staged, notices last, and free the subscriptions that are over. */
extern void notice_flush(Moment moment);

extern EventCause notice_failure_cause(Failure failure);
extern EventCause notice_resolving_cause(Failure failure);
extern const char *notice_clip(const char *detail);

#endif /* PUSHIDX_NOTICE_H */
