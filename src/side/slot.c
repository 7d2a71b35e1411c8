/*
 * slot.c
 *	  Reading and writing the store's slots.
 */
#include "postgres.h"

#include "access/generic_xlog.h"
#include "miscadmin.h"
#include "storage/buf_internals.h"

#include "base/compat.h"
#include "side/page.h"

/*
 * Looking a page up in the shared hash table costs more than comparing a vector does.  So each
 * backend remembers the buffer where it last found a page, and the server checks the guess.
 */
#define NUM_HINTS (1 << 18)

/* A guess does not count as a use of the buffer; now and then we look up, so that it stays. */
#define LOOKUP_INTERVAL 128

/* An inserter moves the area's hint once it has had to pass this many full pages. */
#define HINT_LAG_PAGES 4

typedef struct Place
{
	BlockNumber block;
	uint32 offset;
} Place;

static Buffer hints[NUM_HINTS];

static inline Buffer *
hint_for(const Store *store, BlockNumber block)
{
	return &hints[(store->hint_salt + block) % NUM_HINTS];
}

static Buffer
pin(Store *store, BlockNumber block)
{
	static uint32 calls;
	Buffer *hint = hint_for(store, block);

	if (*hint <= 0 || ++calls % LOOKUP_INTERVAL == 0 || RelationUsesLocalBuffers(store->rel) ||
		!compat_pin_recent_buffer(store->rel, block, *hint))
		*hint = ReadBuffer(store->rel, block);
	return *hint;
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
	uint32 page = slot / map->per_page * map->span + part;
	int low = 0;

	for (int high = map->nruns; high - low > 1;)
	{
		int middle = (low + high) / 2;

		*(map->runs[middle].first_page <= page ? &low : &high) = middle;
	}
	return (Place){map->runs[low].block + page - map->runs[low].first_page,
				   slot % map->per_page * map->slot_size};
}

/* A link may lead into an extent that is newer than our map. */
static inline Place
locate(Store *store, Area area, uint32 slot, uint32 part)
{
	if (unlikely(slot >= store->areas[area].capacity))
	{
		store_refresh(store);
		if (slot >= store->areas[area].capacity)
			store_report_damage(store, "Link to a missing slot", slot);
	}
	return place_of(&store->areas[area], slot, part);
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
	}
	view.data += place.offset;
	return view;
}

/* Start the slot on its way into the CPU's cache, if we can guess where it is. */
void
store_prefetch(Store *store, Area area, uint32 slot, Size length)
{
	Place place;
	const char *data;

	if (slot >= store->areas[area].capacity)
		return;
	place = place_of(&store->areas[area], slot, 0);
	if ((data = image_page(store, place.block)) == NULL)
	{
		Buffer buffer = *hint_for(store, place.block);

		if (buffer <= 0)
			return;
		__builtin_prefetch(GetBufferDescriptor(buffer - 1), 1);
		data = PageGetContents(BufferGetPage(buffer));
	}
	for (Size offset = 0; offset < Min(length, PAGE_CAPACITY); offset += 64)
		__builtin_prefetch(data + place.offset + offset);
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

static PageEdit
edit_locked(Store *store, Buffer buffer)
{
	PageEdit edit = {.buffer = buffer};
	Page page = BufferGetPage(buffer);

	if (PageIsNew(page))
		store_report_damage(store, "Zeroed page in block", BufferGetBlockNumber(buffer));
	if (!store->building)
	{
		edit.log = GenericXLogStart(store->rel);
		page = GenericXLogRegisterBuffer(edit.log, buffer, 0);
	}
	page_mark_used(page);
	edit.data = PageGetContents(page);
	return edit;
}

PageEdit
page_edit(Store *store, BlockNumber block)
{
	Buffer buffer;

	if (image_page(store, block) != NULL)
		return (PageEdit){image_page(store, block), InvalidBuffer};
	buffer = pin(store, block);
	LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
	return edit_locked(store, buffer);
}

PageEdit
store_edit(Store *store, Area area, uint32 slot)
{
	Place place = locate(store, area, slot, 0);
	PageEdit edit = page_edit(store, place.block);

	edit.data += place.offset;
	return edit;
}

void
store_commit(PageEdit edit)
{
	if (!BufferIsValid(edit.buffer))
		return;
	if (edit.log != NULL)
		(void) GenericXLogFinish(edit.log);
	else
		MarkBufferDirty(edit.buffer);
	UnlockReleaseBuffer(edit.buffer);
}

/* Nothing has been changed. */
void
store_cancel(PageEdit edit)
{
	if (edit.log != NULL)
		GenericXLogAbort(edit.log);
	if (BufferIsValid(edit.buffer))
		UnlockReleaseBuffer(edit.buffer);
}

void
store_commit_slot(Store *store, Area area, uint32 slot, PageEdit edit, const void *data)
{
	AreaMap *map = &store->areas[area];

	for (uint32 part = 1; part < map->span; part++)
	{
		PageEdit rest = page_edit(store, locate(store, area, slot, part).block);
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

/* Unless VACUUM has moved it back since we looked. */
static void
advance_hint(Store *store, Area area, uint32 from, uint32 to)
{
	PageEdit edit = store_edit_meta(store);
	uint32 *hint = &((Meta *) edit.data)->free_from[area];

	if (*hint == from)
		*hint = to;
	store->meta.free_from[area] = *hint;
	store_commit(edit);
}

/* The first free slot from this one on, on its page; or NO_SLOT. */
static uint32
find_free_on_page(const AreaMap *map, const char *data, uint32 slot)
{
	do
	{
		if (*data == 0)
			return slot;
		data += map->slot_size;
	} while (++slot % map->per_page != 0);
	return NO_SLOT;
}

/* Inserters write to the metapage only now and then, so they do not queue for it. */
bool
store_claim(Store *store, Area area, uint32 *slot, PageEdit *edit)
{
	AreaMap *map = &store->areas[area];
	uint32 hint = store->meta.free_from[area];

	for (uint32 next = hint; next < map->capacity;)
	{
		View view = view_place(store, place_of(map, next, 0));

		*slot = find_free_on_page(map, view.data, next);
		store_release(view);
		CHECK_FOR_INTERRUPTS();
		if (*slot == NO_SLOT)
		{
			next += map->per_page - next % map->per_page;
			continue;
		}
		if ((next - hint) / map->per_page >= HINT_LAG_PAGES)
		{
			advance_hint(store, area, hint, next);
			hint = next;
		}
		*edit = store_edit(store, area, *slot);
		if (*edit->data == 0)
			return true;
		store_cancel(*edit);
	}
	return false;
}

/* Let inserters find free slots from this one on. */
void
store_note_free(Store *store, Area area, uint32 slot)
{
	PageEdit edit = store_edit_meta(store);
	uint32 *hint = &((Meta *) edit.data)->free_from[area];

	*hint = Min(*hint, slot);
	store_commit(edit);
}

/* A build has filled the first so many slots. */
void
store_skip_used(Store *store, Area area, uint32 count)
{
	advance_hint(store, area, 0, count);
}
