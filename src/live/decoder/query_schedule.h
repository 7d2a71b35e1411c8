/*
 * query_schedule.h
 *	  The decoder's record of which queries share a run, and of when each is to be run.
 *
 * A query that may have changed is "stale".  While a stale query is within its channel's
 * boundary, it "holds" that boundary back: the channel's events go out without last_in_xact.  The
 * decoder calls these functions without Database.lock, except where a comment says otherwise.
 */
#ifndef PUSHIDX_DECODER_QUERY_SCHEDULE_H
#define PUSHIDX_DECODER_QUERY_SCHEDULE_H

#include "live/query/batch.h"

/* Rises whenever a change to the catalog has concerned some query; see Batch.redefinitions. */
extern uint64 query_redefinitions;

/* The stamp of the last change to the catalog or the configuration, whomever it concerned. */
extern uint64 query_catalog_changed_at;

/* Database.cuts when this decoder started.  A batch up to that number is an earlier one's. */
extern uint64 query_inherited_cuts;

extern void query_start(void);

/* For subscriptions that have a QueryMember. */
extern void query_admit(Subscription *sub);
extern void query_await_load(Subscription *sub);
extern void query_alter(Subscription *sub, const QueryTerms *changes);
extern void query_dismiss(Subscription *sub);

/* For whole queries.  The first four need Database.lock exclusively. */
extern void query_schedule(LiveQuery *query);
extern void query_take_member_back(LiveQuery *query);
extern void query_regroup(LiveQuery *query);
extern void query_merge(LiveQuery *query);
extern void query_make_stale(LiveQuery *query);
extern void query_note_redefinition(LiveQuery *query, bool has_failed);
extern void query_release_dependencies(dsa_pointer *set);
extern void query_free_abandoned(void);

extern TimestampTz query_next_timer(void);
extern List *query_fire_timers(TimestampTz now);

#endif /* PUSHIDX_DECODER_QUERY_SCHEDULE_H */
