/*
 * database.h
 *	  What the processes of one database share, and how they talk to its decoder.
 *
 * A backend that needs a decoder raises DecoderStatus.wanted.  The launcher keeps one running until
 * a decoder finds nothing to watch, and completes that request on its way out.
 *
 * A backend that needs the decoder to catch up raises Database.round.  The decoder then routes all
 * the WAL that had been written, does its housekeeping, and completes the request.  That is how
 * sync() waits, and how a reader asks for a cut.
 */
#ifndef PUSHIDX_SHMEM_DATABASE_H
#define PUSHIDX_SHMEM_DATABASE_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"
#include "miscadmin.h"
#include "storage/condition_variable.h"
#include "storage/latch.h"

#include "shmem/heap.h"
#include "shmem/pulse.h"
#include "shmem/request.h"
#include "shmem/worker_status.h"

typedef struct DecoderStatus
{
	WorkerStatus worker;
	Request wanted; /* unlike other requests, this one is used only under Database.mutex */
	int holds;		/* commands that need the database to themselves */
	bool starved;	/* the last decoder failed for want of memory or disk */
	bool suspended; /* by drop_slot() */
	bool dropped;	/* the database is gone; the launcher cleans up */
	int relapses;	/* those of the failures that came after a decoder had caught up */
	StallCause relapse_cause;
} DecoderStatus;

/* See job.h. */
typedef enum Job
{
	JOB_RECOVER,
	JOB_RENEW,
	JOB_LOAD,
	JOB_WRITE,
	JOB_VACUUM,
	JOB_RULES /* the first of a pool */
} Job;

#define MAX_RULE_WORKERS 8
#define NUM_JOBS (JOB_RULES + MAX_RULE_WORKERS)

/* What a rule worker is doing; see rule/scheduler.h. */
typedef struct RuleDesk
{
	volatile int pid; /* zero unless it has claimed a rule */
	int64 channel;	  /* the rule's */
	volatile bool slow;
	volatile bool called_off;
	volatile float progress; /* of a rebuild; else negative */
} RuleDesk;

/* Where a job is asked for, and where its worker shows itself. */
typedef struct WorkerSlot
{
	Request request;
	Latch *volatile latch; /* the worker's, or NULL */
	Pulse pulse;		   /* the worker's, while there is a latch */
	WorkerStatus status;   /* under Database.mutex */
} WorkerSlot;

/* Lock order: Database.lock, then a Queue.lock.  Never two databases at once. */
typedef struct Database
{
	Oid oid; /* invalid in a free entry */

	LWLock lock;		  /* protects all that the next two lead to, but for queues */
	dsa_pointer channels; /* ChannelDirectory, made on first use */
	dsa_pointer registry; /* Registry, likewise */

	slock_t mutex; /* protects the next two */
	DecoderStatus status;
	Stall sandbox_stall; /* of sessions that find no worker for a sandbox */

	Latch *volatile latch;		 /* the decoder's, or NULL */
	pg_atomic_uint64 commit_lsn; /* end of the last commit here */
	Request round;				 /* for the decoder to catch up and do its housekeeping */
	ConditionVariable progress;	 /* a request was completed, or the decoder came or went */
	WorkerSlot jobs[NUM_JOBS];
	RuleDesk desks[MAX_RULE_WORKERS]; /* claimed under "lock" */
	int64 renew_first;				  /* a subscription that the last renewer had to leave */

	/* For durable channels. */
	ConditionVariable reader_cvs[32]; /* each for some of their readers */
	pg_atomic_uint64 stored_lsn;	  /* what durable_progress says, if that can be resumed from */
	pg_atomic_uint64 arrivals;		  /* of restored channels */
	pg_atomic_uint64 purged;		  /* rows, since they were last vacuumed */
	volatile bool purge_wanted;
	volatile int restoring_pid; /* of the session that last copied their rows in */

	/* For the restorer; see live/durable/recover.c. */
	volatile uint64 recover_needed; /* the last demand that brought channels; set under "mutex" */
	volatile TimestampTz catalog_changed_at; /* while any subscription was dormant */
	volatile bool recover_unfinished;		 /* it has left something that was locked */
	volatile bool any_dormant;				 /* see live/durable/dormant.h */
	bool rewind_wanted;						 /* under "lock"; see live/decoder/takeover.c */

	/*
	 * The queues and subscriptions are as the WAL up to published_lsn has left them, so the next
	 * decoder can resume there.  If needs_reset is set, it must reset every subscription instead.
	 */
	pg_atomic_uint64 published_lsn;
	volatile bool needs_reset;

	/* Written by the decoder alone. */
	Pulse pulse; /* once it is routing */
	pg_atomic_uint64 routed_lsn;
	pg_atomic_uint64 changes;
	pg_atomic_uint64 candidates;
	pg_atomic_uint64 events;
} Database;

/* The database this process works on.  Only the launcher ever changes it. */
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
extern void database_set_error(Database *db, StallCause cause, const char *message);
extern void database_note_sandbox(bool started);
extern Stall database_sandbox_stall(void);

extern void database_set_launcher(Latch *latch);
extern bool database_has_launcher(void);
extern void database_wake_launcher(void);
extern void database_request_decoder(void);
extern void database_note_commit(XLogRecPtr end);
extern uint64 database_request_round(Database *db);
extern bool database_await(uint64 request, TimestampTz deadline);
extern bool database_catch_up(TimestampTz deadline);

extern bool database_has_decoder(void);

static inline bool
database_wants_decoder(const DecoderStatus *status)
{
	return request_is_pending(&status->wanted) && !status->suspended && !status->dropped;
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

/* Add to one of the decoder's counters. */
static inline void
database_tally(pg_atomic_uint64 *counter, uint64 amount)
{
	pg_atomic_write_u64(counter, pg_atomic_read_u64(counter) + amount);
}

#endif /* PUSHIDX_SHMEM_DATABASE_H */
