/*
 * shmem.c
 *	  The shared heap, and the accounts that hold it to pushidx.max_memory.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "storage/shmem.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/settings.h"
#include "base/shmem.h"

/* The heap's first segment, which is part of the server's fixed memory. */
#define FIRST_SEGMENT_SIZE ((Size) 256 * 1024)

/* DSA serves larger requests in whole pages. */
#define LARGEST_SIZE_CLASS 8192
#define HEAP_PAGE_SIZE 4096

#define SERIALS_PER_MICROSECOND 16

#define NO_ROOM "out of shared memory for subscriptions and channels"

typedef struct SharedState
{
	int tranches[NUM_TRANCHES];
	pg_atomic_uint64 usage[NUM_ACCOUNTS];
	pg_atomic_uint64 serial;
} SharedState;

static const char *const tranche_names[NUM_TRANCHES] = {
	[TRANCHE_HEAP] = "PushidxHeap",
	[TRANCHE_DATABASE] = "PushidxDatabase",
	[TRANCHE_QUEUE] = "PushidxQueue",
};

dsa_area *shmem_heap;
static SharedState *shared;

static void *
first_segment(void)
{
	return (char *) shared + MAXALIGN(sizeof(SharedState));
}

Size
shmem_size(void)
{
	return MAXALIGN(sizeof(SharedState)) + FIRST_SEGMENT_SIZE;
}

void
shmem_startup(void)
{
	bool found;

	shared = ShmemInitStruct("pushidx heap", shmem_size(), &found);
	if (!found)
	{
		dsa_area *area;

		for (int i = 0; i < NUM_TRANCHES; i++)
			shared->tranches[i] = LWLockNewTrancheId();
		for (int i = 0; i < NUM_ACCOUNTS; i++)
			pg_atomic_init_u64(&shared->usage[i], 0);
		pg_atomic_init_u64(&shared->serial, GetCurrentTimestamp() * SERIALS_PER_MICROSECOND);

		area = dsa_create_in_place(first_segment(), FIRST_SEGMENT_SIZE,
								   shared->tranches[TRANCHE_HEAP], NULL);
		dsa_pin(area);
		dsa_detach(area);
	}
	for (int i = 0; i < NUM_TRANCHES; i++)
		LWLockRegisterTranche(shared->tranches[i], tranche_names[i]);
}

bool
shmem_is_preloaded(void)
{
	return shared != NULL;
}

/* Map the heap for the rest of this process's life. */
void
shmem_attach(void)
{
	MemoryContext caller;

	if (shmem_heap != NULL)
		return;
	if (!shmem_is_preloaded())
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("live queries need pushidx in shared_preload_libraries"),
						errhint("SELECT * FROM pushidx.check_setup() says what to change.")));

	caller = MemoryContextSwitchTo(TopMemoryContext);
	shmem_heap = dsa_attach_in_place(first_segment(), NULL);
	dsa_pin_mapping(shmem_heap);
	MemoryContextSwitchTo(caller);
}

void
shmem_init_lock(LWLock *lock, Tranche tranche)
{
	LWLockInitialize(lock, shared->tranches[tranche]);
}

/* DSA has about four size classes for each doubling. */
Size
shmem_footprint(Size size)
{
	Size step;

	if (size > LARGEST_SIZE_CLASS)
		return TYPEALIGN(HEAP_PAGE_SIZE, size);
	if (size <= 64)
		return MAXALIGN(size);
	step = pg_prevpower2_size_t(size - 1) / 4;
	return TYPEALIGN(step, size);
}

dsa_pointer
shmem_alloc(Account account, Size size)
{
	dsa_pointer pointer = dsa_allocate_extended(shmem_heap, size, DSA_ALLOC_HUGE);

	shmem_charge(account, shmem_footprint(size));
	return pointer;
}

dsa_pointer
shmem_alloc0(Account account, Size size)
{
	dsa_pointer pointer = shmem_alloc(account, size);

	memset(shmem_address(pointer), 0, size);
	return pointer;
}

void
shmem_free(Account account, dsa_pointer pointer, Size size)
{
	dsa_free(shmem_heap, pointer);
	shmem_charge(account, -(int64) shmem_footprint(size));
}

Parcel
shmem_pack_parcel(const void *data, Size size)
{
	Parcel parcel = {shmem_alloc(ACCOUNT_QUEUES, size), size};

	memcpy(shmem_address(parcel.data), data, size);
	return parcel;
}

void
shmem_free_parcel(Parcel *parcel)
{
	if (DsaPointerIsValid(parcel->data))
		shmem_free(ACCOUNT_QUEUES, parcel->data, parcel->size);
	*parcel = (Parcel){InvalidDsaPointer};
}

/* Add to an account, and return its new balance. */
int64
shmem_charge(Account account, int64 bytes)
{
	return (int64) pg_atomic_add_fetch_u64(&shared->usage[account], bytes);
}

int64
shmem_usage(Account account)
{
	return (int64) pg_atomic_read_u64(&shared->usage[account]);
}

/* By how much the heap is over pushidx.max_memory; negative while it has room. */
int64
shmem_excess(void)
{
	return shmem_usage(ACCOUNT_SUBSCRIPTIONS) + shmem_usage(ACCOUNT_QUEUES) -
		   setting_bytes(setting_max_memory);
}

/* Raise an error unless ACCOUNT_SUBSCRIPTIONS may grow by this much. */
void
shmem_require_room(Size size)
{
	if (shmem_usage(ACCOUNT_SUBSCRIPTIONS) + (int64) size >
		setting_bytes(setting_max_memory) / 4 * 3)
		ereport(ERROR, (errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED), errmsg(NO_ROOM),
						errdetail("They may take three quarters of pushidx.max_memory (%d kB).",
								  setting_max_memory),
						errhint("Remove some of them, or raise pushidx.max_memory.")));
}

/* Is this the message of that error? */
bool
shmem_refused_room(const char *message)
{
	return strcmp(message, NO_ROOM) == 0;
}

uint64
shmem_next_serial(void)
{
	return pg_atomic_fetch_add_u64(&shared->serial, 1);
}
