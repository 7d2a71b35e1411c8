/*
 * heap.c
 *	  The shared heap, and the accounts that hold it to its limit.
 *
 * The heap is a DSA, which grows by dynamic shared memory segments.  If the operating system
 * refuses a segment, DSA raises an error with its locks held, whatever the flags.  So this file
 * checks the system's free space ahead of time.  While another segment might not fit, or would
 * leave too little for the server's own use, the heap is "sealed": DSA is told not to grow it, and
 * an allocation that finds no place fails cleanly.  The "ceiling" is how large a heap the system
 * has room for, and it caps the heap's limit.  A failed allocation lowers the ceiling to somewhat
 * below what is in use, until the system has room again.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "storage/shmem.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/settings.h"
#include "base/space.h"
#include "shmem/heap.h"

#define MB (INT64CONST(1024) * 1024)

/* The heap's first segment is part of the server's fixed memory, so the system cannot refuse it. */
#define FIRST_SEGMENT_SIZE (8 * MB)
#define LOWEST_CEILING (FIRST_SEGMENT_SIZE / 2)

/*
 * This much of the heap is set aside, so that work that has begun can finish when the heap is full.
 */
#define RESERVE_SIZE MB

/* The heap leaves a quarter of the system's room free, but need not leave more than this. */
#define MAX_SERVER_ROOM (64 * MB)

/*
 * The ceiling is two thirds of the system's total room for segments, or half if that room is less
 * than this.
 */
#define SMALL_SYSTEM_SIZE (256 * MB)

/* A process checks the system's free space again whenever it has allocated this much. */
#define CHECK_INTERVAL (MB / 4)

/* DSA serves larger requests in whole pages. */
#define LARGEST_SIZE_CLASS 8192
#define HEAP_PAGE_SIZE 4096

/* Serial numbers start from the clock, scaled so that no run of the server can overtake it. */
#define SERIALS_PER_MICROSECOND 16

#define NO_ROOM "out of shared memory for subscriptions and channels"

/* In fixed shared memory, followed by the heap's first segment. */
typedef struct SharedState
{
	int tranches[NUM_TRANCHES];
	pg_atomic_uint64 usage[NUM_ACCOUNTS]; /* bytes */
	pg_atomic_uint64 ceiling;			  /* how much the system has room for */
	dsa_pointer_atomic reserve;			  /* RESERVE_SIZE bytes, or invalid while given up */
	pg_atomic_uint64 serial;			  /* the next result of shmem_next_serial() */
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

/* Create or find the heap, and register the tranches.  The caller holds AddinShmemInitLock. */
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
		pg_atomic_init_u64(&shared->ceiling, PG_INT64_MAX);
		dsa_pointer_atomic_init(&shared->reserve, InvalidDsaPointer);
		pg_atomic_init_u64(&shared->serial, GetCurrentTimestamp() * SERIALS_PER_MICROSECOND);

		area = dsa_create_in_place(first_segment(), FIRST_SEGMENT_SIZE,
								   shared->tranches[TRANCHE_HEAP], NULL);
		dsa_pin(area);
		dsa_detach(area);
	}
	for (int i = 0; i < NUM_TRANCHES; i++)
		LWLockRegisterTranche(shared->tranches[i], tranche_names[i]);
}

/* True if the library is in shared_preload_libraries.  Otherwise there is no shared memory. */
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
	shmem_update_limit();
}

void
shmem_init_lock(LWLock *lock, Tranche tranche)
{
	LWLockInitialize(lock, shared->tranches[tranche]);
}

/* Estimate what an allocation really takes.  DSA has about four size classes for each doubling. */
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

static int64
heap_usage(void)
{
	return shmem_usage(ACCOUNT_SUBSCRIPTIONS) + shmem_usage(ACCOUNT_QUEUES);
}

/* Lower the ceiling to this many bytes, but not below LOWEST_CEILING. */
static void
lower_ceiling(int64 bytes)
{
	if (bytes < (int64) pg_atomic_read_u64(&shared->ceiling))
		pg_atomic_write_u64(&shared->ceiling, Max(bytes, LOWEST_CEILING));
}

/*
 * Seal or unseal the heap, according to whether the system has room for the next segment, and
 * update the ceiling.  "size" is the allocation that is about to be made.  Returns whether the heap
 * may grow.  When the heap is full, DSA's next segment is at most two thirds of the heap's size.
 */
static bool
adjust_seal(Size size)
{
	Space space = space_for_segments();
	int64 share = space.size < SMALL_SYSTEM_SIZE ? space.size / 2 : space.size / 3 * 2;
	int64 segment = Max(heap_usage() / 3 * 2, (int64) size) + MB;
	bool may_grow = space.free >= segment + Min(space.size / 4, MAX_SERVER_ROOM);

	dsa_set_size_limit(shmem_heap, may_grow ? SIZE_MAX : 0);
	if (may_grow)
		pg_atomic_write_u64(&shared->ceiling, Max(share, LOWEST_CEILING));
	else
		lower_ceiling(share);
	return may_grow;
}

/*
 * Allocate without charging an account.  Returns an invalid pointer, and lowers the ceiling, if the
 * heap has no place for the allocation and may not grow.
 */
static dsa_pointer
allocate(Size size)
{
	static Size since_check;
	dsa_pointer pointer;

	if ((since_check += size) >= CHECK_INTERVAL)
	{
		since_check = 0;
		(void) adjust_seal(size);
	}
	pointer = dsa_allocate_extended(shmem_heap, size, DSA_ALLOC_HUGE | DSA_ALLOC_NO_OOM);

	/* The heap may have been sealed a while ago, or for a larger allocation. */
	if (!DsaPointerIsValid(pointer) && adjust_seal(size))
		pointer = dsa_allocate_extended(shmem_heap, size, DSA_ALLOC_HUGE | DSA_ALLOC_NO_OOM);
	if (!DsaPointerIsValid(pointer))
		lower_ceiling((heap_usage() + (int64) size) / 8 * 7);
	return pointer;
}

/* Set the reserve aside, unless that has been done.  Returns false if there is no room for it. */
static bool
take_reserve(void)
{
	dsa_pointer none = InvalidDsaPointer;
	dsa_pointer pointer;

	if (DsaPointerIsValid(dsa_pointer_atomic_read(&shared->reserve)))
		return true;
	if (!DsaPointerIsValid(pointer = allocate(RESERVE_SIZE)))
		return false;
	if (!dsa_pointer_atomic_compare_exchange(&shared->reserve, &none, pointer))
		dsa_free(shmem_heap, pointer);
	return true;
}

/* Return the reserve to the heap, unless another process has done so. */
static void
give_up_reserve(void)
{
	dsa_pointer pointer = dsa_pointer_atomic_read(&shared->reserve);

	if (DsaPointerIsValid(pointer) &&
		dsa_pointer_atomic_compare_exchange(&shared->reserve, &pointer, InvalidDsaPointer))
		dsa_free(shmem_heap, pointer);
}

/* Bring the limit up to date with the system's free space, which other programs use too. */
void
shmem_update_limit(void)
{
	(void) adjust_seal(0);
	(void) take_reserve();
}

/* Allocate and charge an account.  Returns an invalid pointer if the system has no room. */
dsa_pointer
shmem_try_alloc(Account account, Size size)
{
	dsa_pointer pointer = allocate(size);

	if (DsaPointerIsValid(pointer))
		shmem_charge(account, shmem_footprint(size));
	return pointer;
}

/*
 * Allocate and charge an account.  If the heap is full and sealed, this uses the reserve, and then
 * the space that was left for the server.  It raises an error only if the system refuses that too.
 */
dsa_pointer
shmem_alloc(Account account, Size size)
{
	dsa_pointer pointer = allocate(size);

	if (!DsaPointerIsValid(pointer))
	{
		give_up_reserve();
		pointer = allocate(size);
	}
	if (!DsaPointerIsValid(pointer))
	{
		dsa_set_size_limit(shmem_heap, SIZE_MAX);
		pointer = dsa_allocate_extended(shmem_heap, size, DSA_ALLOC_HUGE);
		(void) adjust_seal(0);
	}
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

/* Free an allocation.  The account and the size must be those that it was made with. */
void
shmem_free(Account account, dsa_pointer pointer, Size size)
{
	dsa_free(shmem_heap, pointer);
	shmem_charge(account, -(int64) shmem_footprint(size));
}

/* Copy bytes into the heap, for another process to read. */
SharedBytes
shmem_copy_bytes(const void *data, Size size)
{
	SharedBytes bytes = {shmem_alloc(ACCOUNT_QUEUES, size), size};

	memcpy(shmem_address(bytes.data), data, size);
	return bytes;
}

/* Free the bytes, if there are any, and leave *bytes empty. */
void
shmem_free_bytes(SharedBytes *bytes)
{
	if (DsaPointerIsValid(bytes->data))
		shmem_free(ACCOUNT_QUEUES, bytes->data, bytes->size);
	*bytes = (SharedBytes){InvalidDsaPointer};
}

/* Add to an account, or with a negative number subtract from it. */
void
shmem_charge(Account account, int64 bytes)
{
	pg_atomic_add_fetch_u64(&shared->usage[account], bytes);
}

int64
shmem_usage(Account account)
{
	return (int64) pg_atomic_read_u64(&shared->usage[account]);
}

/* The limit is pushidx.max_memory, or what the system has room for if that is less. */
int64
shmem_limit(void)
{
	int64 ceiling = pg_atomic_read_u64(&shared->ceiling);

	return Min(setting_bytes(setting_max_memory), ceiling);
}

/* By how much the heap is over its limit; negative while it has room. */
int64
shmem_excess(void)
{
	return heap_usage() - shmem_limit();
}

/* Raise the error that says that a subscription or a channel finds no room. */
void
shmem_refuse_room(void)
{
	if (shmem_limit() < setting_bytes(setting_max_memory))
		ereport(
			ERROR,
			(errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED), errmsg(NO_ROOM),
			 errdetail("The system has room for only %lld kB of pushidx.max_memory (%d kB).",
					   (long long) (shmem_limit() / 1024), setting_max_memory),
			 errhint("Remove some of them, or enlarge /dev/shm (in Docker, with --shm-size).")));
	ereport(ERROR, (errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED), errmsg(NO_ROOM),
					errdetail("They may take three quarters of pushidx.max_memory (%d kB), and "
							  "those of one owner two thirds.",
							  setting_max_memory),
					errhint("Remove some of them, or raise pushidx.max_memory.")));
}

/*
 * Call shmem_refuse_room() unless the heap can grow by this much, so that the caller does not fail
 * half way through its work.  The reserve is enough for small allocations.  Larger ones are tried
 * at twice their size, because a map that grows needs its old and its new slots at once.
 */
void
shmem_require_heap(Size size)
{
	dsa_pointer trial;

	if (!take_reserve())
		shmem_refuse_room();
	if (size <= RESERVE_SIZE / 8 || adjust_seal(2 * size))
		return;
	if (!DsaPointerIsValid(trial = allocate(2 * size)))
		shmem_refuse_room();
	dsa_free(shmem_heap, trial);
}

/* True if this is the message of the error from shmem_refuse_room(). */
bool
shmem_refused_room(const char *message)
{
	return strcmp(message, NO_ROOM) == 0;
}

/* A number that is greater than all before it, even across restarts of the server. */
uint64
shmem_next_serial(void)
{
	return pg_atomic_fetch_add_u64(&shared->serial, 1);
}
