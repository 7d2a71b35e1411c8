/*
 * slot.c
 *	  Reading and writing the store's slots.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/relfile.h"
#include "vector/page/slot.h"

/*
 * Looking a page up in the shared hash table costs more than comparing a vector does.  So each
 * backend remembers the buffer where it last found a page, and the server checks the guess.
 */
#define NUM_GUESSES (1 << 18)

/* A guess does not count as a use of the buffer; now and then we look up, so that it stays. */
#define LOOKUP_INTERVAL 128

/* The server tells Valgrind that a buffer is out of bounds unless it is pinned. */
#ifdef USE_VALGRIND
#define UNPINNED_READS_ALLOWED false
#else
#define UNPINNED_READS_ALLOWED true
#endif

/* An inserter moves the area's hint once it has had to pass this many full pages. */
#define HINT_LAG_PAGES 4

typedef struct Place
{
	BlockNumber block;
	uint32 offset;
} Place;

static Buffer guesses[NUM_GUESSES];

/* It is not positive if the page is to be looked up. */
static inline Buffer *
guess_for(const Store *store, BlockNumber block)
{
	static uint32 calls;
	Buffer *guess = &guesses[(store->guess_salt + block) % NUM_GUESSES];

	if (unlikely(++calls % LOOKUP_INTERVAL == 0 || RelationUsesLocalBuffers(store->rel)))
		*guess = InvalidBuffer;
	return guess;
}

static Buffer
pin(Store *store, BlockNumber block)
{
	Buffer *guess = guess_for(store, block);

	if (*guess <= 0 || !relfile_pin_recent(store->rel, store->file, block, *guess))
		*guess = relfile_read(store->rel, store->file, block);
	return *guess;
}

static inline char *
image_page(const Store *store, BlockNumber block)
{
	BlockNumber index = block - store->image_start;

	return index < store->image_pages ? store->image + (Size) index * BLCKSZ : NULL;
}

/* Where a slot has its nth page.  The slot is within the capacity. */
static inline Place
place_of(const AreaMap *map, uint32 slot, uint32 part)
{
	/* This is slot / per_page, exactly; dividing takes a quarter as long as comparing codes. */
	uint32 group = (uint32) ((slot + 0.5) * map->per_page_inverse);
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

/* A link may lead into an extent that is newer than our map. */
bool
store_has_slot(Store *store, Area area, uint32 slot)
{
	if (slot >= store->areas[area].capacity)
		store_refresh(store);
	return slot < store->areas[area].capacity;
}

static inline Place
locate(Store *store, Area area, uint32 slot, uint32 part)
{
	if (unlikely(slot >= store->areas[area].capacity) && !store_has_slot(store, area, slot))
		store_report_damage(store, InvalidBlockNumber,
							"A link leads to slot %u, which does not exist.", slot);
	return place_of(&store->areas[area], slot, part);
}

BlockNumber
store_block_of(Store *store, Area area, uint32 slot)
{
	return locate(store, area, slot, 0).block;
}

static inline View
view_place(Store *store, Place place)
{
	View view = {image_page(store, place.block), InvalidBuffer};

	if (view.data == NULL)
	{
		view.buffer = pin(store, place.block);
		LockBuffer(view.buffer, BUFFER_LOCK_SHARE);
		view.data = PageGetContents(BufferGetPage(view.buffer));

		/* A zeroed page would pass for free slots.  Its header is a cache miss away. */
		if (unlikely(view.data[place.offset] == 0))
			store_require_written(store, view.buffer);
	}
	view.data += place.offset;
	return view;
}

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

View
store_view(Store *store, Area area, uint32 slot)
{
	AreaMap *map = &store->areas[area];

	if (likely(map->span == 1))
		return view_place(store, locate(store, area, slot, 0));
	store_read(store, area, slot, 0, map->copy, map->slot_size);
	return (View){map->copy, InvalidBuffer};
}

/* As far as it lies on its first page.  Holding that keeps the slot in use, or free. */
View
store_view_start(Store *store, Area area, uint32 slot)
{
	return view_place(store, locate(store, area, slot, 0));
}

static PageEdit
edit_place(Store *store, Place place)
{
	PageEdit edit = {image_page(store, place.block), InvalidBuffer};

	if (edit.data == NULL)
		edit = store_edit_buffer(store, pin(store, place.block));
	edit.data += place.offset;
	return edit;
}

PageEdit
store_edit(Store *store, Area area, uint32 slot)
{
	return edit_place(store, locate(store, area, slot, 0));
}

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

void
store_write(Store *store, Area area, uint32 slot, const void *data)
{
	store_commit_slot(store, area, slot, store_edit(store, area, slot), data);
}

/* We saw no free slot before this one; that still holds unless VACUUM has freed some since. */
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

/* The first free slot from this one on, or the capacity. */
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

/* Inserters write to the metapage only now and then, so they do not queue for it. */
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

/* Let inserters find the slots that have been freed, also by a VACUUM that was cut short. */
void
store_rewind_hint(Store *store, Area area)
{
	uint32 first = find_free(store, &store->areas[area], 0);
	PageEdit edit = store_edit_meta(store);

	edit.meta->free_from[area] = Min(edit.meta->free_from[area], first);
	edit.meta->rewinds++;
	store_commit(edit);
}

/* A build has filled the first so many slots. */
void
store_skip_used(Store *store, Area area, uint32 count)
{
	advance_hint(store, area, store->meta.rewinds, count);
}
