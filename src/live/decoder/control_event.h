/*
 * control_event.h
 *	  The decoder's changes to a subscription's state, and the control events that report them.
 *
 * A change takes effect at once, so that the rest of the transaction is not routed to a
 * subscription that has been reset or ended.  Its event, a "reset", "ready" or "end", goes out with
 * publish_all(), which also withdraws the rows that the transaction had staged for the
 * subscription.  The decoder calls these functions without Database.lock.
 */
#ifndef PUSHIDX_DECODER_CONTROL_EVENT_H
#define PUSHIDX_DECODER_CONTROL_EVENT_H

#include "live/subscription/live_query.h"
#include "live/subscription/registry.h"

extern void control_ready(Subscription *sub);
extern void control_paced(Subscription *sub, const char *detail);
extern void control_reset(Subscription *sub, EventCause cause, const char *detail);
extern void control_end(Subscription *sub, EventCause cause, const char *detail);
extern void control_fail(Subscription *sub, Failure failure);
extern void control_put_off(Subscription *sub);
extern void control_reset_all(List *subs, EventCause cause, const char *detail);
extern void control_replace_code(List *subs, const char *detail);
extern void control_end_all(List *subs, EventCause cause, const char *detail);

/* These change the state, and send no event. */
extern void control_await_load(Subscription *sub);
extern void control_retire(Subscription *sub);
extern void control_stale(LiveQuery *query);
extern void control_alter(Subscription *sub, const QueryTerms *changes);
extern void control_confirm(Subscription *sub);
extern void control_invalidate(LiveQuery *query);
extern void control_redefine(Subscription *sub);
extern bool control_renew(Subscription *sub);
extern void control_withdraw_stale(CommitPosition commit_pos);

/* For publish.c, which calls these in this order. */
extern bool control_judge_failures(void);
extern void control_stage(CommitPosition commit_pos);
extern void control_finish(void);

#endif /* PUSHIDX_DECODER_CONTROL_EVENT_H */
