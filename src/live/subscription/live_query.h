/*
 * live_query.h
 *	  A query that is being kept current, and the subscriptions that are its members.
 *
 * Subscriptions of one channel that have the same terms and hold the same rows are the "members" of
 * one LiveQuery, and share its runs, its baseline and its events.  The decoder puts a subscription
 * into a LiveQuery when it begins to serve it, and alone changes a LiveQuery afterwards.  While a
 * query is in a batch, its terms, baseline, tally and dependencies stay as they are, so that a
 * refresher can read them without a lock.  The functions here need Database.lock exclusively.
 *
 * A filter whose predicate can change is a member too, and has a LiveQuery to itself.  That has no
 * baseline, and is run to catch the filter up; see live/catchup/README.
 *
 * A "stamp" is a value of Database.cuts.  Something happened after the cut with the number n if its
 * stamp is at least n.
 */
#ifndef PUSHIDX_SUBSCRIPTION_LIVE_QUERY_H
#define PUSHIDX_SUBSCRIPTION_LIVE_QUERY_H

#include "lib/pairingheap.h"

#include "live/subscription/baseline.h"
#include "live/subscription/subscription.h"
#include "live/subscription/terms.h"

/* One of a query's dependencies: a hidden subscription to rows that could change its result. */
typedef struct QueryDependency
{
	dsa_pointer sub; /* in a run's outcome, invalid if the query has one with this digest */
	uint64 digest;	 /* of its template and constants; zero once it has stopped working */
	Oid relid;
} QueryDependency;

/* All the dependencies that one run has shown. */
typedef struct DependencySet
{
	int count;
	uint64 inputs; /* a digest of what they watch in the catalog; zero once that has changed */
	QueryDependency items[FLEXIBLE_ARRAY_MEMBER];
} DependencySet;

/* What a counter's result follows from, as of one cut; see live/query/counter.h.  Rows follow. */
typedef struct Tally
{
	Size size;		  /* with its rows */
	uint64 signature; /* see Counter.signature */
} Tally;

/* How often a query has been run, and for how many microseconds in all. */
typedef struct RunTotals
{
	int64 runs;
	int64 time;
} RunTotals;

/*
 * Whether and where a filter's predicate may have changed.  The positions are those of the history
 * (live/catchup/history_file.h) at which the first and the last such transaction begin.
 */
typedef struct Outdating
{
	bool any;
	int64 first;
	int64 last;
	int64 redefined; /* the last at which the catalog or its terms have changed for it, or zero */
} Outdating;

/* How far a filter has been sent the history. */
typedef struct HistoryPoint
{
	int64 position;
	XLogRecPtr lsn; /* of the last commit that lies wholly before it */
} HistoryPoint;

/* What is known of the predicate that was in force where a filter fell behind. */
typedef enum PredicateStanding
{
	PREDICATE_KNOWN, /* it is the subscription's */
	PREDICATE_NEW,	 /* a new feed's is that of its subscriber's snapshot, which may be older */
	PREDICATE_LOST	 /* it may not be the subscription's, but QueryMember.state has its digest */
} PredicateStanding;

/* How far a filter is behind.  This is the decoder's; see live/decoder/behind.h. */
typedef struct Behind
{
	struct CompiledTable *table; /* the filter's, while the history is kept for it; else NULL */
	int64 since;				 /* the position up to which its changes have been sent */
	pairingheap_node node;		 /* among those that the history is kept for */
	Outdating outdating;		 /* since its last cut */
	uint64 cut;					 /* the number of that cut */
	bool undoes;				 /* may its run resolve it as of earlier commits? */
	bool is_put_off;			 /* the decoder does not evaluate it; see live/route/budget.h */
	int64 resolve_time;			 /* of the last run that has resolved it, in microseconds */
} Behind;

typedef struct LiveQuery
{
	SharedLink in_list; /* must be at CHANNEL_LINK_OFFSET */
	dsa_pointer self;
	dsa_pointer channel;
	bool is_filter;
	QueryTerms terms;	/* with only the claims that it can read */
	SharedList members; /* QueryMembers */
	uint32 nholders;	/* how many of them hold the baseline; the others wait for their rows */
	dsa_pointer baseline;
	dsa_pointer dependencies; /* a DependencySet, once it has run */
	dsa_pointer tally;		  /* a counter's Tally, as of the last run that was accepted */
	RunTotals totals;
	int64 pace; /* in microseconds: the subscriber's, or more if the query is slow */

	/* The rest is the decoder's; see live/decoder/query_schedule.c. */
	uint8 list;			 /* the RunList that it is in */
	bool stale;			 /* its result may have changed since its last cut */
	bool running;		 /* it is in a batch */
	bool holds;			 /* it is counted in ChannelRefresh.holding */
	bool slow;			 /* a run has outlasted pushidx.filter_timeout */
	bool lagging;		 /* it has left the common boundary until it has caught up */
	bool coarse;		 /* a dependency's filter has failed, so only safe clauses are used */
	bool abandoned;		 /* it has lost its last member, and is on the list of those to free */
	uint8 strikes;		 /* how many runs in a row have failed, but were not believed */
	uint64 redefined_at; /* stamp of the last change to the catalog that concerned it */
	uint64 disturbed_at; /* stamp of the last member that was reset, altered or ended */
	TimestampTz blocked_since; /* when its runs began to be in vain, or zero */
	TimestampTz not_before;	   /* the earliest time for its next run */
	TimestampTz due_at;		   /* when the clock may change its result */
	TimestampTz wake_at;	   /* its place among the timers; DT_NOEND if it has none */
	pairingheap_node timer;

	/* For counters. */
	bool is_counter;	   /* its last run has made a tally */
	bool uncountable;	   /* seeding a tally has failed, so it is run like any other query */
	bool logging;		   /* see live/decoder/query_log.h */
	struct QueryLog *log;  /* in the decoder's memory; NULL if it is empty */
	int64 seed_duration;   /* of the last run that has made a tally from the table */
	TimestampTz seeded_at; /* when that run began */

	Behind behind; /* for a filter */
} LiveQuery;

/* What a subscription that workers run has beyond its Subscription. */
typedef struct QueryMember
{
	SharedLink link; /* in LiveQuery.members */
	dsa_pointer sub;
	dsa_pointer query;	  /* invalid until the decoder serves the subscription */
	dsa_pointer baseline; /* the rows that it holds, if any, while it is in no LiveQuery */
	QueryTerms terms;	  /* with all its claims */
	int64 weight;		  /* what it adds to its channel's weight */
	uint64 joined_at;	  /* stamp of when it joined its LiveQuery, or was last reset */
	bool holds_rows;	  /* is it past needing its first rows from a run? */
	bool owes_ready;	  /* is the next refresh to send it "ready"? */
	bool slow;			  /* has its query been found slow? */
	RunTotals totals;	  /* while it holds rows, its LiveQuery's are to be added */

	/* For a filter. */
	bool needs_run;	 /* does its predicate rest on rows or a clock that nothing is watching? */
	uint64 settings; /* premises_settings_digest() of those that its predicate holds under */
	FilterState state;
	PredicateStanding standing;
	dsa_pointer inert;	/* a DependencySet from resolve_add_inert(), until it has a LiveQuery */
	bool is_lent;		/* is the filter plain, and to give the member up when it is live again? */
	uint64 altered_for; /* the first cut that has its last alteration, until that is served; or 0 */
} QueryMember;

/* Return a subscription's QueryMember, or NULL if it has none. */
static inline QueryMember *
subscription_member(const Subscription *sub)
{
	return shmem_address(sub->member);
}

/* Return the LiveQuery that a subscription is a member of, or NULL. */
static inline LiveQuery *
subscription_query(const Subscription *sub)
{
	const QueryMember *member = subscription_member(sub);

	return member != NULL ? shmem_address(member->query) : NULL;
}

/* Return the one subscription of a filter's LiveQuery, or NULL if that has ended. */
static inline Subscription *
live_query_filter(const LiveQuery *query)
{
	const QueryMember *member = shmem_address(query->members.head);

	Assert(query->is_filter);
	return member != NULL ? shmem_address(member->sub) : NULL;
}

/* Add to one Outdating what another says. */
static inline void
outdating_merge(Outdating *into, Outdating more)
{
	if (more.any)
		*into = into->any
					? (Outdating){true, Min(into->first, more.first), Max(into->last, more.last),
								  Max(into->redefined, more.redefined)}
					: more;
}

static inline Channel *
live_query_channel(const LiveQuery *query)
{
	return shmem_address(query->channel);
}

static inline Size
dependency_set_size(int count)
{
	return offsetof(DependencySet, items) + count * sizeof(QueryDependency);
}

extern void member_attach(Subscription *sub, const SelectSource *source);
extern void member_lend(Subscription *sub);
extern SelectSource member_read_source(const Subscription *sub);
extern void member_weigh(QueryMember *member);
extern void member_set_state(QueryMember *member, bool holds_rows, bool owes_ready);
extern void member_join(QueryMember *member, LiveQuery *query);
extern void member_leave(QueryMember *member);
extern void member_free(Subscription *sub);
extern RunTotals member_totals(const QueryMember *member);

extern List *live_query_find(dsa_pointer channel, const QueryTerms *terms);
extern LiveQuery *live_query_make(dsa_pointer channel, const QueryTerms *terms, bool is_filter);
extern void live_query_update_terms(LiveQuery *query, const QueryTerms *changes);
extern void live_query_set_baseline(LiveQuery *query, dsa_pointer baseline);
extern void live_query_set_tally(LiveQuery *query, dsa_pointer tally);
extern void tally_free(dsa_pointer *tally);
extern void live_query_set_list(LiveQuery *query, RunList list, bool holds);
extern void live_query_free(LiveQuery *query);

#endif /* PUSHIDX_SUBSCRIPTION_LIVE_QUERY_H */
