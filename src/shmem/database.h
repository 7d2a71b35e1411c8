/*
 * database.h
 *	  What the processes of one database share, and how they talk to its decoder.
 *
 * A backend that needs a decoder raises DecoderStatus.wanted.  The launcher then keeps a decoder
 * running, until a decoder finds nothing to do and completes that request as it exits.
 *
 * A backend that needs the decoder to catch up raises Database.round.  The decoder then routes all
 * the WAL that had been written, does its housekeeping, and completes the request.  That is how
 * sync() waits, and how a reader asks for a cut.
 */
#ifndef PUSHIDX_SHMEM_DATABASE_H
#define PUSHIDX_SHMEM_DATABASE_H

#include "access/xlogdefs.h"
#include "miscadmin.h"
#include "storage/latch.h"

#include "shmem/heap.h"
#include "shmem/intern.h"
#include "shmem/pulse.h"
#include "shmem/request.h"
#include "shmem/worker_status.h"

/* Whether a database has a decoder and should have one.  Database.mutex protects every field. */
typedef struct DecoderStatus
{
	WorkerStatus worker;
	Request wanted;			  /* unlike other requests, used only under the mutex or in a copy */
	int holds;				  /* commands that need the database to themselves; see worker/hold.h */
	bool starved;			  /* the last decoder failed for want of memory or disk */
	bool suspended;			  /* drop_slot() has stopped routing, until the next watch() */
	bool dropped;			  /* the database is gone; the launcher cleans up */
	int relapses;			  /* failures of decoders that had caught up since the failure before */
	StallCause relapse_cause; /* of the last failure */
} DecoderStatus;

/* The kinds of work that a decoder leaves to other workers; see job.h. */
typedef enum Job
{
	JOB_RECOVER, /* bring durable channels back into memory */
	JOB_LOAD,	 /* load the rows of durable channels' subscriptions */
	JOB_WRITE,	 /* store durable channels' events, and send NOTIFY */
	JOB_VACUUM,	 /* vacuum the table of durable events */
	JOB_REFRESH, /* run the queries and filters that are within their channel's boundary */
	JOB_PACE,	 /* run the paced queries */
	JOB_RULES	 /* keep rules current; rule worker i has the job JOB_RULES + i */
} Job;

#define MAX_RULE_WORKERS 8
#define NUM_JOBS (JOB_RULES + MAX_RULE_WORKERS)

/* Queries are run in two "lanes", by the workers of JOB_REFRESH and JOB_PACE. */
typedef enum Lane
{
	LANE_COMMON,
	LANE_PACED
} Lane;

#define NUM_LANES (LANE_PACED + 1)

/* Which rule a rule worker is working on; see rule/scheduler.h. */
typedef struct RuleClaim
{
	volatile int pid;		 /* zero unless the worker has claimed a rule */
	int64 channel;			 /* the durable id of the rule's channel */
	volatile bool slow;		 /* the pass has run long, so other rules go to other workers */
	volatile bool cancelled; /* a command has asked the worker to give the pass up */
	volatile float progress; /* of a rebuild, from 0 to 1; otherwise negative */
} RuleClaim;

/* Where a job is requested, and where its worker publishes its status. */
typedef struct WorkerSlot
{
	Request request;
	Latch *volatile latch; /* the worker's, or NULL */
	Pulse pulse;		   /* the worker's, while there is a latch */
	WorkerStatus status;   /* under Database.mutex */
} WorkerSlot;

/*
 * The shared state of one database.
 *
 * Lock order: Database.lock, then a Queue.lock.  No process locks two databases at once.
 */
typedef struct Database
{
	Oid oid; /* invalid in a free entry */

	LWLock lock;		  /* protects all that "channels" and "registry" lead to, except queues */
	dsa_pointer channels; /* ChannelDirectory, made on first use */
	dsa_pointer registry; /* Registry, made on first use */

	slock_t mutex; /* protects the next two */
	DecoderStatus status;
	Stall sandbox_stall; /* of sessions that find no worker for a sandbox */

	Latch *volatile latch;		 /* the decoder's, or NULL */
	pg_atomic_uint64 commit_lsn; /* end of the last commit in this database */
	Request round;				 /* for the decoder to catch up and do its housekeeping */
	ConditionVariable progress;	 /* a request was completed, or the decoder came or went */
	WorkerSlot jobs[NUM_JOBS];
	RuleClaim rule_claims[MAX_RULE_WORKERS]; /* one for each rule worker; claimed under "lock" */

	/* For queries, under "lock"; see live/query/batch.h. */
	dsa_pointer batches[NUM_LANES]; /* the Batch that each lane is working on, if any */
	SharedMap queries;				/* LiveQueries, by a hash of their channel and terms */
	uint64 histories;		 /* how many decoders have begun a history; only they change this */
	InternTable query_terms; /* see live/subscription/terms.h */
	uint64 cuts;			 /* how many batches the decoders have made */

	/* For durable channels. */
	ConditionVariable reader_cvs[32]; /* readers sleep on one, chosen by channel id */
	pg_atomic_uint64 stored_lsn;	  /* the LSN in durable_progress, if it is resumable */
	pg_atomic_uint64 arrivals;		  /* rises when the set of recovered channels changes */
	pg_atomic_uint64 purged;		  /* events deleted since their table was vacuumed */
	volatile bool purge_wanted;		  /* the channel writer should purge at once */
	volatile int restoring_pid;		  /* the last session to copy in channels from a dump */

	/* For the recovery worker; see live/durable/recover.c. */
	volatile uint64 recover_needed; /* the last request that added channels; set under "mutex" */
	volatile TimestampTz catalog_changed_at; /* kept while any subscription is dormant */
	volatile bool recover_unfinished;		 /* the last round had to skip something */
	volatile bool any_dormant;				 /* see live/durable/dormant.h */
	bool rewind_wanted;						 /* under "lock"; see live/decoder/takeover.c */

	/*
	 * The queues and subscriptions are as the WAL up to published_lsn has left them, so the next
	 * decoder can resume there.  If needs_reset is set, it must reset every subscription instead.
	 */
	pg_atomic_uint64 published_lsn;
	volatile bool needs_reset;

	/* Written by the decoder alone. */
	Pulse pulse;				 /* valid once the decoder is routing */
	pg_atomic_uint64 routed_lsn; /* end of the last WAL record that it has read */
	pg_atomic_uint64 changes;	 /* this and the next two are counters for the workers view */
	pg_atomic_uint64 candidates;
	pg_atomic_uint64 events;
} Database;

/* How a wait for a round of the decoder has ended. */
typedef enum RoundResult
{
	ROUND_DONE,
	ROUND_NO_DECODER,		 /* none is coming: there is nothing to route, or routing is stopped */
	ROUND_HELD_UP_BY_CALLER, /* to make its slot, the decoder waits for the caller's transaction */
	ROUND_LATE				 /* the deadline has passed, or the caller has given way to DDL */
} RoundResult;

/* The database this process works on.  Once set, it stays the same, except in the launcher. */
extern Database *database;

/* The caller holds Database.lock: in any mode, exclusively, or not at all. */
#define AssertLocked() Assert(LWLockHeldByMe(&database->lock))
#define AssertLockedExclusively() Assert(LWLockHeldByMeInMode(&database->lock, LW_EXCLUSIVE))
#define AssertUnlocked() Assert(database == NULL || !LWLockHeldByMe(&database->lock))

/* The caller is the decoder, or the launcher while it stands in for one; or a job's worker. */
#define AssertDecoder() Assert(database->status.worker.pid == MyProcPid)
#define AssertWorker(job) Assert(database->jobs[job].status.pid == MyProcPid)

extern Size database_shmem_size(void);
extern void database_shmem_startup(void);

extern void database_attach(void);
extern void database_require_decoding(void);
extern Database *database_find(Oid oid);
extern int database_count(void);
extern Database *database_at(int index);
extern void database_free(Database *db);

extern DecoderStatus database_status(Database *db);
extern bool database_has_decoder(void);
extern void database_set_error(StallCause cause, const char *message);
extern void database_note_sandbox(bool started);
extern Stall database_sandbox_stall(void);

extern void database_set_launcher(Latch *latch);
extern bool database_has_launcher(void);
extern void database_wake_launcher(void);
extern void database_request_decoder(void);
extern void database_wake_decoder(void);
extern void database_note_commit(XLogRecPtr end);
extern uint64 database_request_round(Database *db);
extern RoundResult database_await(uint64 request, TimestampTz deadline);
extern bool database_catch_up(TimestampTz deadline);

/* True if a decoder should be running, whether or not one is. */
static inline bool
database_wants_decoder(const DecoderStatus *status)
{
	return request_is_pending(&status->wanted) && !status->suspended && !status->dropped;
}

/* True if there is a decoder, or one is going to be started. */
static inline bool
database_expects_decoder(const DecoderStatus *status)
{
	return status->worker.state != WORKER_ABSENT || database_wants_decoder(status);
}

/*
 * The decoder calls this before it changes a queue or a subscription.  Staging rows needs no call,
 * since a decoder that resumes discards staged rows and routes them again.
 */
static inline void
database_begin_change(void)
{
	AssertDecoder();
	database->needs_reset = true;
}

/* The decoder has published all its changes, so another decoder could resume from here. */
static inline void
database_finish_change(void)
{
	AssertDecoder();
	database->needs_reset = false;
}

/* The WAL after published_lsn is lost or cannot be decoded, so the next decoder must not resume. */
static inline void
database_give_up_resuming(void)
{
	database->needs_reset = true;
}

/* Add to one of the decoder's counters.  There is one writer, so no atomic addition is needed. */
static inline void
database_add_to_counter(pg_atomic_uint64 *counter, uint64 amount)
{
	pg_atomic_write_u64(counter, pg_atomic_read_u64(counter) + amount);
}

#endif /* PUSHIDX_SHMEM_DATABASE_H */
