/*
 * refit_shmem.h
 *	  The shared memory through which backends, the launcher and refit workers talk.
 *
 * An index's insert counter is an upper bound on the inserts that count towards its drift.  It only
 * says when the index is worth examining: a refit worker sets it from the index's pages, and
 * inserters add to it under a shared lock.  An index that has no counter is examined if its size
 * alone could make it due.
 *
 * A RefitSlot stands for a database that wants a refit worker, has one, or has an error to show.
 * Any process may claim a slot, and only the launcher frees it.  Nothing here survives a server
 * restart, or needs to.
 */
#ifndef PUSHIDX_AM_REFIT_SHMEM_H
#define PUSHIDX_AM_REFIT_SHMEM_H

#include "nodes/pg_list.h"
#include "utils/relcache.h"

#include "shmem/worker_status.h"

/* One database's refits.  Read and write it between refit_slots_lock() and refit_slots_unlock(). */
typedef struct RefitSlot
{
	Oid database;		 /* invalid in a free slot */
	WorkerStatus status; /* only pid, state and last_error are used */
	TimestampTz due_at;	 /* when to start the next worker, or DT_NOEND */
	int delays;			 /* workers in a row that left something to the next */
	int holds;			 /* commands that need the database to themselves */
	bool dropped;		 /* the database is gone */
} RefitSlot;

/* A copy of an index's insert counter, and of the record of its failed refits. */
typedef struct InsertCount
{
	int64 inserted;		   /* negative if it is unknown */
	int failures;		   /* of refits, in a row */
	TimestampTz failed_at; /* of the last of those failures */
} InsertCount;

extern void refit_shmem_request(void);
extern void refit_shmem_startup(void);
extern bool refit_shmem_exists(void);

extern InsertCount insert_counter_add(Relation index, int64 added);
extern void insert_counter_reset(Relation index);
extern void refit_note_outcome(Oid index, bool failed);
extern void insert_counters_forget(Oid database_oid, List *kept);

extern void refit_request(void);
extern void refit_slots_lock(void);
extern void refit_slots_unlock(void);
extern RefitSlot *refit_slot_at(int index);
extern RefitSlot *refit_slot_find(Oid database_oid, bool claim);
extern bool refit_slots_overflowed(void);

#endif /* PUSHIDX_AM_REFIT_SHMEM_H */
