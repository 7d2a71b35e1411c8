/*
 * refit_shmem.h
 *	  What backends, the launcher and the refit workers tell each other.
 *
 * A gauge is an upper bound on the inserts that count towards one index's drift.  It only says
 * when a look is worthwhile: a worker sets it from the index's pages, and inserters add to it
 * without waiting.  An index that has none is looked at if it could be due.
 *
 * A post stands for a database that wants a worker, has one, or has an error to show.  Anyone may
 * claim one, and only the launcher gives it up.  Nothing here outlives the server, or needs to.
 */
#ifndef PUSHIDX_AM_REFIT_SHMEM_H
#define PUSHIDX_AM_REFIT_SHMEM_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"
#include "utils/relcache.h"

#include "shmem/worker_status.h"

typedef struct RefitSlot
{
	Oid database; /* invalid in a free post */
	WorkerStatus status;
	TimestampTz due_at; /* of the next worker, or DT_NOEND */
	int delays;			/* workers in a row that left something to the next */
	int holds;			/* commands that need the database to themselves */
	bool dropped;
} RefitSlot;

/* All that can be known of an index without reading it. */
typedef struct GaugeReading
{
	int64 inserted; /* negative if it is unknown */
	int failures;	/* of refits, in a row */
	TimestampTz failed_at;
} GaugeReading;

extern void refit_board_request(void);
extern void refit_board_startup(void);
extern bool refit_board_exists(void);

/* Adds to the gauge, if there is one. */
extern GaugeReading gauge_read(Relation index, int64 added);

/* Start the gauge from zero; then count, and add what was counted. */
extern void gauge_reset(Relation index);
extern void gauge_note_outcome(Oid index, bool failed);

/* Forget a database's gauges, but for those of the listed indexes. */
extern void gauge_forget(Oid database_oid, List *kept);

/* Have this database's indexes looked at, when this transaction has ended. */
extern void refit_demand(void);

/* Posts are read and written between these two calls. */
extern void refit_slots_lock(void);
extern void refit_slots_unlock(void);
extern RefitSlot *refit_slot_at(int index);

/* NULL if it has none, and none is free or to be claimed. */
extern RefitSlot *refit_slot_find(Oid database_oid, bool claim);

/* Has a demand found no post, and is there one now?  It says so once. */
extern bool refit_slots_overflowed(void);

#endif /* PUSHIDX_AM_REFIT_SHMEM_H */
