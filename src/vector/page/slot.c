/*
 * slot.c
 *	  Reading and writing the store's slots.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "base/relfile.h"
#include "vector/page/slot.h"

/*
 * Looking a page up in the shared hash table costs more than comparing a vector does.  So each
 * backend remembers the buffer where it last found a page, and the server checks the guess.  The
 * table has at least this many guesses for each shared buffer, so that files seldom overlap in it.
 */
#define GUESSES_PER_BUFFER 2

/* The server tells Valgrind that a buffer is out of bounds unless it is pinned. */
#ifdef USE_VALGRIND
#define UNPINNED_READS_ALLOWED false
#else
#define UNPINNED_READS_ALLOWED true
#endif

/* An inserter moves the area's hint once it has had to pass this many full pages. */
#define HINT_LAG_PAGES 4

/* A position in the file.  The offset counts from the start of the page's contents. */
typedef struct Place
{
	BlockNumber block;
	uint32 offset;
} Place;

static Buffer *guesses;
static uint32 guess_mask;

/* Unlike palloc0(), calloc() leaves the parts of the table that are never used without memory. */
static pg_noinline void
allocate_guesses(void)
{
	Size count = (Size) pg_nextpower2_32(NBuffers) * GUESSES_PER_BUFFER;

	if ((guesses = calloc(count, sizeof(Buffer))) == NULL)
		ereport(ERROR, (errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"),
						errhint("A vector index needs %zu bytes in each session that uses it.",
								count * sizeof(Buffer))));
	guess_mask = count - 1;
}

/* Return where we remember a block's buffer.  A value that is not positive means "look it up". */
static inline Buffer *
guess_for(const Store *store, BlockNumber block)
{
	Buffer *guess;

	if (unlikely(guesses == NULL))
		allocate_guesses();
	guess = &guesses[(store->guess_salt + block) & guess_mask];
	if (unlikely(RelationUsesLocalBuffers(store->rel)))
		*guess = InvalidBuffer;
	return guess;
}

/* Pin a block, trying the buffer where it was last seen first. */
static Buffer
pin(Store *store, BlockNumber block)
{
	Buffer *guess = guess_for(store, block);

	if (*guess > 0 && relfile_pin_recent(store->rel, store->file, block, *guess))
	{
		store_note_use(store, GetBufferDescriptor(*guess - 1));
		store_count_hits(store, 1);
	}
	else
		*guess = relfile_read(store->rel, store->file, block, store->strategy);
	return *guess;
}

/* Return a block's contents in a build's image, or NULL if the image does not cover it. */
static inline char *
image_page(const Store *store, BlockNumber block)
{
	BlockNumber index = block - store->image_start;

	return index < store->image_pages ? store->image + (Size) index * BLCKSZ : NULL;
}

/* Return exactly slot / per_page.  To divide takes a quarter as long as to compare two codes. */
static inline uint32
group_of(const AreaMap *map, uint32 slot)
{
	return (uint32) ((slot + 0.5) * map->per_page_inverse);
}

/* Return the place of the given page ("part") of a slot, which must be within the capacity. */
static inline Place
place_of(const AreaMap *map, uint32 slot, uint32 part)
{
	uint32 group = group_of(map, slot);
	uint32 page = group * map->span + part;
	int low = 0;

	for (int high = map->nruns; high - low > 1;)
	{
		int middle = (low + high) / 2;

		*(map->runs[middle].first_page <= page ? &low : &high) = middle;
	}
	return (Place){map->runs[low].block + page - map->runs[low].first_page,
				   (slot - group * map->per_page) * map->slot_size};
}

/* Does the slot exist?  This may refresh the store, as a link can lead into a new extent. */
bool
store_has_slot(Store *store, Area area, uint32 slot)
{
	if (slot >= store->areas[area].capacity)
		store_refresh(store);
	return slot < store->areas[area].capacity;
}

/* Like place_of(), for any slot number.  A slot that does not exist is reported as damage. */
static inline Place
locate(Store *store, Area area, uint32 slot, uint32 part)
{
	if (unlikely(slot >= store->areas[area].capacity) && !store_has_slot(store, area, slot))
		store_report_damage(store, InvalidBlockNumber,
							"A link leads to slot %u, which does not exist.", slot);
	return place_of(&store->areas[area], slot, part);
}

/* Return the block in which a slot begins. */
BlockNumber
store_block_of(Store *store, Area area, uint32 slot)
{
	return locate(store, area, slot, 0).block;
}

/* Share-lock the page of a place, unless it is in a build's image. */
static inline View
view_place(Store *store, Place place)
{
	View view = {image_page(store, place.block), InvalidBuffer};

	if (view.data == NULL)
	{
		view.buffer = pin(store, place.block);
		LockBuffer(view.buffer, BUFFER_LOCK_SHARE);
		view.data = PageGetContents(BufferGetPage(view.buffer));

		/*
		 * A zeroed page would pass for free slots.  Reading its header costs a cache miss, so check
		 * only when the slot looks free.
		 */
		if (unlikely(view.data[place.offset] == 0))
			store_require_written(store, view.buffer);
	}
	view.data += place.offset;
	return view;
}

/* Return where a slot probably is in memory.  The data pointer is NULL if we have no guess. */
UnpinnedRead
store_locate_unpinned(Store *store, Area area, uint32 slot)
{
	const AreaMap *map = &store->areas[area];
	Place place;
	const char *page;
	Buffer buffer;

	if (slot >= map->capacity)
		return (UnpinnedRead){NULL};
	place = place_of(map, slot, 0);
	if ((page = image_page(store, place.block)) != NULL)
		return (UnpinnedRead){page + place.offset};
	if (!UNPINNED_READS_ALLOWED || (buffer = *guess_for(store, place.block)) <= 0)
		return (UnpinnedRead){NULL};
	__builtin_prefetch(GetBufferDescriptor(buffer - 1));
	return (UnpinnedRead){PageGetContents(BufferGetPage(buffer)) + place.offset, buffer,
						  place.block};
}

static inline void
prefetch_whole(const char *data, uint32 size)
{
	for (uint32 offset = 0; offset < size; offset += 64)
		__builtin_prefetch(data + offset);
	__builtin_prefetch(data + size - 1);
}

/*
 * Locate some slots of an area whose slots do not span pages, and start to fetch them whole.  The
 * data pointer is NULL for those that may not be read without a pin.
 */
void
store_prefetch_all(Store *store, Area area, const uint32 *slots, int count, UnpinnedRead *places)
{
	const AreaMap map = store->areas[area];
	bool guessing =
		UNPINNED_READS_ALLOWED && !store->building && !RelationUsesLocalBuffers(store->rel);
	const Buffer *table = guesses;
	uint32 salt = store->guess_salt;
	uint32 mask = guess_mask;

	for (int i = 0; i < count; i++)
	{
		Place place = place_of(&map, slots[i], 0);
		Buffer buffer = guessing && table != NULL ? table[(salt + place.block) & mask] : 0;
		uint32 first = group_of(&map, slots[i]) * map.per_page;
		const char *data = NULL;

		if (unlikely(slots[i] >= map.capacity))
			buffer = InvalidBuffer;
		else if (buffer > 0)
		{
			data = PageGetContents((Page) (BufferBlocks + (Size) (buffer - 1) * BLCKSZ));
			__builtin_prefetch(GetBufferDescriptor(buffer - 1));
		}
		else
			data = image_page(store, place.block);
		if (likely(data != NULL))
		{
			data += place.offset;
			prefetch_whole(data, map.slot_size);
		}
		places[i] = (UnpinnedRead){data, buffer, place.block};

		/* Slots that come in order often share a page. */
		while (i + 1 < count && slots[i + 1] - first < map.per_page && data != NULL)
		{
			data += ((int64) slots[i + 1] - slots[i]) * map.slot_size;
			prefetch_whole(data, map.slot_size);
			places[++i] = (UnpinnedRead){data, buffer, place.block};
		}
	}
}

/*
 * Like unpinned_confirm(), for up to 256 places from store_prefetch_all().  Write the positions of
 * those that must be read under a lock after all to "doubtful", and return their number.
 */
int
store_confirm_all(const Store *store, const UnpinnedRead *places, int count, uint8 *doubtful)
{
	UnpinnedRead confirmed = {NULL, InvalidBuffer, InvalidBlockNumber};
	int ndoubtful = 0;
	int hits = 0;

	pg_read_barrier();
	for (int i = 0; i < count; i++)
	{
		if (places[i].block == confirmed.block && places[i].buffer == confirmed.buffer)
			continue;
		if (likely(places[i].buffer > 0 && unpinned_is_in_place(store, places[i])))
		{
			confirmed = places[i];
			hits++;
		}
		else if (places[i].buffer > 0 || places[i].data == NULL)
			doubtful[ndoubtful++] = i;
	}
	pgBufferUsage.shared_blks_hit += hits;
	store_count_hits(store, hits);
	return ndoubtful;
}

/* Copy "length" bytes from "offset" in a slot, locking one page at a time. */
void
store_read(Store *store, Area area, uint32 slot, Size offset, void *data, Size length)
{
	while (length > 0)
	{
		Size skip = offset % PAGE_CAPACITY;
		Size part = Min(length, PAGE_CAPACITY - skip);
		View view = view_place(store, locate(store, area, slot, offset / PAGE_CAPACITY));

		memcpy(data, view.data + skip, part);
		store_release(view);
		data = (char *) data + part;
		offset += part;
		length -= part;
	}
}

/*
 * Return a whole slot for reading; the caller must store_release() it.  A slot that spans pages is
 * copied and holds no lock, and the copy lasts until the area's next view.
 */
View
store_view(Store *store, Area area, uint32 slot)
{
	AreaMap *map = &store->areas[area];

	if (likely(map->span == 1))
		return view_place(store, locate(store, area, slot, 0));
	store_read(store, area, slot, 0, map->copy, map->slot_size);
	return (View){map->copy, InvalidBuffer};
}

/*
 * Like store_view(), but for only the part on the slot's first page, which is always locked.  While
 * the page is locked, a used slot cannot be freed and a free slot cannot be claimed.
 */
View
store_view_start(Store *store, Area area, uint32 slot)
{
	return view_place(store, locate(store, area, slot, 0));
}

/* Begin to change the page of a place.  The edit's data points at the place. */
static PageEdit
edit_place(Store *store, Place place)
{
	PageEdit edit = {image_page(store, place.block), InvalidBuffer};

	if (edit.data == NULL)
		edit = store_edit_buffer(store, pin(store, place.block));
	edit.data += place.offset;
	return edit;
}

/* Begin to change the part of a slot that lies on its first page. */
PageEdit
store_edit(Store *store, Area area, uint32 slot)
{
	return edit_place(store, locate(store, area, slot, 0));
}

/* Finish an edit of a slot by writing all of it: any further pages, and the first page last. */
void
store_commit_slot(Store *store, Area area, uint32 slot, PageEdit edit, const void *data)
{
	AreaMap *map = &store->areas[area];

	for (uint32 part = 1; part < map->span; part++)
	{
		PageEdit rest = edit_place(store, locate(store, area, slot, part));
		Size offset = part * PAGE_CAPACITY;

		memcpy(rest.data, (const char *) data + offset,
			   Min(map->slot_size - offset, PAGE_CAPACITY));
		store_commit(rest);
	}
	memcpy(edit.data, data, Min(map->slot_size, PAGE_CAPACITY));
	store_commit(edit);
}

/* Write a whole slot. */
void
store_write(Store *store, Area area, uint32 slot, const void *data)
{
	store_commit_slot(store, area, slot, store_edit(store, area, slot), data);
}

/*
 * Record in the metapage that we saw no free slot before "to".  That is still true unless VACUUM
 * has freed slots since we read "rewinds".
 */
static void
advance_hint(Store *store, Area area, uint32 rewinds, uint32 to)
{
	PageEdit edit = store_edit_meta(store);

	if (edit.meta->rewinds == rewinds)
		edit.meta->free_from[area] = Max(edit.meta->free_from[area], to);
	store->meta.free_from[area] = edit.meta->free_from[area];
	store->meta.rewinds = edit.meta->rewinds;
	store_commit(edit);
}

/* Return the first free slot from this one on, or the capacity if there is none. */
static uint32
find_free(Store *store, const AreaMap *map, uint32 slot)
{
	bool found = false;

	while (!found && slot < map->capacity)
	{
		View view = view_place(store, place_of(map, slot, 0));
		const char *data = view.data;

		while (!(found = *data == 0) && ++slot % map->per_page != 0)
			data += map->slot_size;
		store_release(view);
		CHECK_FOR_INTERRUPTS();
	}
	return slot;
}

/*
 * Find a free slot and begin to edit it.  Returns false if there is no free slot in the extents
 * that we have mapped.  The hint, Meta.free_from, is moved only now and then, so that inserters do
 * not queue for the metapage.
 */
bool
store_claim(Store *store, Area area, uint32 *slot, PageEdit *edit)
{
	AreaMap *map = &store->areas[area];
	uint32 hint = store->meta.free_from[area];
	uint32 rewinds = store->meta.rewinds;

	for (*slot = hint; (*slot = find_free(store, map, *slot)) < map->capacity;)
	{
		if ((*slot - hint) / map->per_page >= HINT_LAG_PAGES)
			advance_hint(store, area, rewinds, hint = *slot);
		*edit = store_edit(store, area, *slot);
		if (*edit->data == 0)
			return true;
		store_cancel(*edit);
	}
	return false;
}

/*
 * Move the hint back so that inserters find the freed slots, including any that an interrupted
 * VACUUM freed.
 */
void
store_rewind_hint(Store *store, Area area)
{
	uint32 first = find_free(store, &store->areas[area], 0);
	PageEdit edit = store_edit_meta(store);

	edit.meta->free_from[area] = Min(edit.meta->free_from[area], first);
	edit.meta->rewinds++;
	store_commit(edit);
}

/* Move the hint past the first "count" slots, which a build has filled. */
void
store_skip_used(Store *store, Area area, uint32 count)
{
	advance_hint(store, area, store->meta.rewinds, count);
}
