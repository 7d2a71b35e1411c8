/*
 * batch.h
 *	  The queries that are to be run at one cut, and the outcomes of their runs.
 *
 * The decoder makes a batch and a lane's worker runs it, after which the decoder delivers and frees
 * it.  Each lane has one batch at most, in Database.batches.  Whoever's turn it is may use
 * the batch without a lock.  A batch outlasts the processes that work on it, and keeps its channels
 * pinned.
 */
#ifndef PUSHIDX_QUERY_BATCH_H
#define PUSHIDX_QUERY_BATCH_H

#include "live/channel/event.h"
#include "live/channel/spool.h"
#include "live/subscription/candidate.h"
#include "live/subscription/live_query.h"
#include "shmem/database.h"

/* Whose turn it is.  The state changes under Database.lock. */
typedef enum BatchState
{
	BATCH_CUT,	   /* the worker is to run it */
	BATCH_RUNNING, /* the worker has begun */
	BATCH_DONE	   /* the decoder is to deliver it */
} BatchState;

/* What has come of a task. */
typedef enum RunResult
{
	RUN_SKIPPED,	/* it was not tried, and goes into the next batch */
	RUN_ABORTED,	/* the worker has stopped during the run */
	RUN_BLOCKED,	/* it lacked a lock, a process or disk space */
	RUN_PUT_OFF,	/* its channel's owner has used up its time while others wait */
	RUN_TOO_SLOW,	/* it has outlasted pushidx.filter_timeout in the common lane, or would have */
	RUN_UNCOUNTED,	/* it has failed as a counter, which says nothing about the query itself */
	RUN_READS_MORE, /* it has read settings that it was not given the claims for */
	RUN_RESHAPED,	/* its result cannot be compared with what its members hold */
	RUN_FAILED,
	RUN_SUCCEEDED,
	RUN_DISCARDED /* it succeeded, but the decoder has found that the catalog changed meanwhile */
} RunResult;

/* What a task has if it catches a filter up; see live/catchup/README. */
typedef struct FilterTask
{
	/* The decoder sets these. */
	SharedBytes plan;	/* a load plan with the old predicate */
	int64 since;		/* the history from here to the cut has yet to be sent */
	HistoryPoint until; /* the cut, unless the worker has sent only a part */
	Outdating outdating;
	bool must_rebind;  /* have values been bound or unbound? */
	FilterState state; /* its member's, as is the next */
	PredicateStanding standing;
	SharedBytes kept; /* OIDs of the tables whose changes since then are all in the history */
	bool is_altered;  /* has alter_subscription() given it new terms? */
	bool is_put_off;  /* see Behind */

	/* The worker sets these, if it has resolved the filter again. */
	dsa_pointer successor; /* a pending Subscription, unless nothing about the predicate is new */
	uint64 digest;		   /* the new predicate's Resolving.digest */
	int64 resolve_time;	   /* in microseconds */

	bool has_rebound; /* has the worker sent the rows of those values? */
} FilterTask;

/* One query or filter of a batch. */
typedef struct Task
{
	/* The decoder sets these. */
	dsa_pointer query; /* invalid once the decoder has finished with the task */
	Oid owner;		   /* of the channel */
	bool was_stale;
	bool holds; /* does it hold the channel's boundary back? */
	int nholders;
	int nnewcomers;
	SharedBytes ids; /* of the members that hold rows, and then of the others, each ascending */

	/* It also sets these, for counters. */
	bool may_count;	 /* may a tally be made? */
	bool may_seed;	 /* if not, reading the table has been slow, and must wait for its pace */
	bool from_tally; /* is the query's tally to be used?  The worker clears this if it cannot be */
	SharedBytes rows[NUM_VERSIONS]; /* that have left and entered since the tally's cut, packed */

	FilterTask filter;

	/* In the first task of each channel, the decoder also notes these about the channel. */
	bool lacks_holding; /* it has queries that hold its boundary back, and are not in the batch */
	bool lacks_spare;	/* likewise for other queries that wait for this lane */
	bool boundary_owed; /* ChannelRefresh.boundary_owed at the cut */

	/* The worker sets the rest.  The decoder frees whatever is there, even after RUN_ABORTED. */
	RunResult result;
	TimestampTz started_at;
	int64 duration;			  /* in microseconds */
	TimestampTz due_at;		  /* see LiveQuery.due_at */
	QueryTerms changes;		  /* the premises or the settings, if the run has found others */
	dsa_pointer dependencies; /* invalid if the query has not been run or resolved */
	dsa_pointer tally;		  /* a counter's, as of this cut */
	dsa_pointer baseline;	  /* invalid if it is the same as before */
	SharedBytes records;	  /* the events, unless they are in the spool */
	Spool spool;
	EventCause cause; /* after RUN_FAILED, or if an overflow has brought RUN_RESHAPED */
	SharedBytes detail;
} Task;

/* The tasks of one channel lie together. */
typedef struct Batch
{
	BatchState state;
	Lane lane;
	uint64 number; /* Database.cuts, counting this one */
	CommitPosition cut;
	int64 history_position;	 /* of the cut */
	uint64 redefinitions;	 /* changes whenever cached plans may have come to be wrong */
	TimestampTz reloaded_at; /* when the decoder last read the configuration */
	XLogRecPtr ran_until;	 /* set by the worker: no commit after this can have affected a run */
	int ntasks;
	Task tasks[FLEXIBLE_ARRAY_MEMBER];
} Batch;

static inline Job
lane_job(Lane lane)
{
	return JOB_REFRESH + lane;
}

static inline Size
batch_size(int ntasks)
{
	return offsetof(Batch, tasks) + ntasks * sizeof(Task);
}

/* For the worker.  These take Database.lock themselves. */
extern Batch *batch_begin(Lane lane);
extern void batch_finish(Batch *batch);
extern Batch *batch_if_done(Lane lane);

/* These need Database.lock exclusively. */
extern void batch_clear_outcome(Task *task);
extern void batch_free(Lane lane);

#endif /* PUSHIDX_QUERY_BATCH_H */
