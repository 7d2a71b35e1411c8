/*
 * heap.h
 *	  The shared heap, and the accounts that hold it to its limit.
 *
 * The limit is pushidx.max_memory, or less if the operating system has no room for that much.
 * shmem_alloc() counts memory but does not enforce the limit, because some things, such as queueing
 * a reset, must not fail for want of room.  Callers that can be refused check first (see
 * live/channel/room.h) or use shmem_try_alloc().  Decoders discard backlogs while shmem_excess() is
 * positive.  Nothing here needs a lock from the caller.
 */
#ifndef PUSHIDX_SHMEM_HEAP_H
#define PUSHIDX_SHMEM_HEAP_H

#include "storage/lwlock.h"
#include "utils/dsa.h"

/* What bytes are counted under.  The first two accounts together are held to the heap's limit. */
typedef enum Account
{
	ACCOUNT_SUBSCRIPTIONS, /* subscriptions, guards and channels */
	ACCOUNT_QUEUES,		   /* what is in transit: events, command lists, load plans */
	ACCOUNT_SPOOL		   /* files on disk */
} Account;

#define NUM_ACCOUNTS (ACCOUNT_SPOOL + 1)

/* The tranches of our LWLocks, which name their wait events. */
typedef enum Tranche
{
	TRANCHE_HEAP,
	TRANCHE_DATABASE,
	TRANCHE_QUEUE
} Tranche;

#define NUM_TRANCHES (TRANCHE_QUEUE + 1)

/* NULL until this process has called shmem_attach(). */
extern dsa_area *shmem_heap;

extern Size shmem_size(void);
extern void shmem_startup(void);
extern bool shmem_is_preloaded(void);
extern void shmem_attach(void);
extern void shmem_init_lock(LWLock *lock, Tranche tranche);

static inline void *
shmem_address(dsa_pointer pointer)
{
	return dsa_get_address(shmem_heap, pointer);
}

extern dsa_pointer shmem_try_alloc(Account account, Size size);
extern dsa_pointer shmem_alloc(Account account, Size size);
extern dsa_pointer shmem_alloc0(Account account, Size size);
extern void shmem_free(Account account, dsa_pointer pointer, Size size);

/* Bytes on their way from one process to another, under ACCOUNT_QUEUES. */
typedef struct SharedBytes
{
	dsa_pointer data; /* invalid if there are none */
	Size size;
} SharedBytes;

extern SharedBytes shmem_copy_bytes(const void *data, Size size);
extern void shmem_free_bytes(SharedBytes *bytes);

extern Size shmem_footprint(Size size);

extern void shmem_charge(Account account, int64 bytes);
extern int64 shmem_usage(Account account);
extern int64 shmem_limit(void);
extern int64 shmem_excess(void);
extern void shmem_update_limit(void);
extern void shmem_require_heap(Size size);
extern void shmem_refuse_room(void);
extern bool shmem_refused_room(const char *message);

extern uint64 shmem_next_serial(void);

#endif /* PUSHIDX_SHMEM_HEAP_H */
