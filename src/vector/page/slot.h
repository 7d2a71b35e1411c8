/*
 * slot.h
 *	  Reading and writing the slots of a store.
 *
 * A slot whose first byte is zero is free.  A slot that is too large for a page spans several.  Its
 * first page is read first and written last, so a reader that finds the slot in use also finds the
 * rest of it.
 *
 * A slot can be read in three ways: copied by store_read(), in place under a shared page lock as a
 * View, or with no pin or lock as an UnpinnedRead, which may only guide a search.
 */
#ifndef PUSHIDX_PAGE_SLOT_H
#define PUSHIDX_PAGE_SLOT_H

#include "executor/instrument.h"
#include "pgstat.h"

#include "base/compat.h"
#include "vector/page/store.h"

/*
 * A slot that is open for reading.  Neither it nor the later slots of its page can change until
 * store_release().
 */
typedef struct View
{
	const char *data;
	Buffer buffer; /* share-locked; invalid for a copy, or in a build's image */
} View;

/*
 * Where a slot probably is in memory.  Its page is neither pinned nor locked, so any bytes may be
 * there.  See unpinned_confirm().
 */
typedef struct UnpinnedRead
{
	const char *data;
	Buffer buffer; /* invalid in a build's image */
	BlockNumber block;
} UnpinnedRead;

extern BlockNumber store_block_of(Store *store, Area area, uint32 slot);
extern bool store_has_slot(Store *store, Area area, uint32 slot);
extern UnpinnedRead store_locate_unpinned(Store *store, Area area, uint32 slot);
extern void store_prefetch_all(Store *store, Area area, const uint32 *slots, int count,
							   UnpinnedRead *places);
extern int store_confirm_all(const Store *store, const UnpinnedRead *places, int count,
							 uint8 *doubtful);
extern View store_view(Store *store, Area area, uint32 slot);
extern View store_view_start(Store *store, Area area, uint32 slot);
extern void store_read(Store *store, Area area, uint32 slot, Size offset, void *data, Size length);

/*
 * Start to fetch the slot's first bytes into the CPU's cache.  A prefetch of a wrong address is
 * harmless.
 */
static inline void
unpinned_prefetch(UnpinnedRead unpinned, Size length)
{
	for (Size offset = 0; unpinned.data != NULL && offset < Min(length, BLCKSZ); offset += 64)
		__builtin_prefetch(unpinned.data + offset);
}

/*
 * May the slot be read without a pin?  We must have a guess at its address, and the slot must lie
 * on one page.  A build reads without a pin only from its image (see store_attach_image()), since
 * the index that it builds must not depend on chance.
 */
static inline bool
unpinned_is_readable(const Store *store, Area area, UnpinnedRead unpinned)
{
	return unpinned.data != NULL && store->areas[area].span == 1 &&
		   (unpinned.buffer == InvalidBuffer || !store->building);
}

/*
 * Raise the usage count of a buffer that was found by a guess, as ReadBuffer() would have, to keep
 * its page in shared buffers.  A page in steady use has the highest count, so its header is only
 * read.  If the header is locked or changes, this use is not counted.
 */
static inline void
store_note_use(const Store *store, BufferDesc *desc)
{
	uint32 state = pg_atomic_read_u32(&desc->state);

	if (unlikely(BUF_STATE_GET_USAGECOUNT(state) < BM_MAX_USAGE_COUNT) && !(state & BM_LOCKED) &&
		(store->strategy == NULL || BUF_STATE_GET_USAGECOUNT(state) == 0))
		(void) pg_atomic_compare_exchange_u32(&desc->state, &state, state + BUF_USAGECOUNT_ONE);
}

/* Count pages that were found by a guess in pg_statio. */
static inline void
store_count_hits(const Store *store, int hits)
{
	if (pgstat_should_count_relation(store->rel))
		compat_count_buffer_hits(store->rel->pgstat_info, hits);
}

/* Does the buffer of an unpinned read hold the page?  If so, this counts as a use of it. */
static inline bool
unpinned_is_in_place(const Store *store, UnpinnedRead unpinned)
{
	BufferDesc *desc = GetBufferDescriptor(unpinned.buffer - 1);

	if (!(pg_atomic_read_u32(&desc->state) & BM_VALID) || desc->tag.blockNum != unpinned.block ||
		memcmp(&desc->tag, &store->tag, offsetof(BufferTag, blockNum)) != 0)
		return false;
	store_note_use(store, desc);
	return true;
}

/*
 * After an unpinned read, check that the buffer holds the slot's page.
 *
 * Pinning and locking a buffer costs as much as comparing a code does, and writes to cache lines
 * that all searches share.  This check seldom writes.  It does not notice a slot being rewritten,
 * or a page that came back to its old buffer in mid-read.  So a value that it confirms may guide a
 * search, but must never be stored or returned, nor be used as an address unless it is checked.
 */
static inline bool
unpinned_confirm(const Store *store, UnpinnedRead unpinned)
{
	if (unpinned.buffer == InvalidBuffer)
		return true;
	pg_read_barrier();
	if (!unpinned_is_in_place(store, unpinned))
		return false;
	pgBufferUsage.shared_blks_hit++;
	store_count_hits(store, 1);
	return true;
}

static inline void
store_prefetch(Store *store, Area area, uint32 slot, Size length)
{
	unpinned_prefetch(store_locate_unpinned(store, area, slot), length);
}

static inline void
store_prefetch_whole(Store *store, Area area, uint32 slot)
{
	store_prefetch(store, area, slot, store->areas[area].slot_size);
}

static inline void
store_release(View view)
{
	if (BufferIsValid(view.buffer))
		UnlockReleaseBuffer(view.buffer);
}

extern PageEdit store_edit(Store *store, Area area, uint32 slot);

extern void store_write(Store *store, Area area, uint32 slot, const void *data);
extern void store_commit_slot(Store *store, Area area, uint32 slot, PageEdit edit,
							  const void *data);

extern bool store_claim(Store *store, Area area, uint32 *slot, PageEdit *edit);
extern void store_skip_used(Store *store, Area area, uint32 count);
extern void store_rewind_hint(Store *store, Area area);

#endif /* PUSHIDX_PAGE_SLOT_H */
