/*
 * store.c
 *	  An index's file: its metapage, the growth of its areas, and logging changes to pages.
 */
#include "postgres.h"

#include "access/generic_xlog.h"
#include "access/xloginsert.h"
#include "miscadmin.h"
#include "port/pg_crc32c.h"

#include "base/fault.h"
#include "base/relfile.h"
#include "vector/page/store.h"

/*
 * An area grows by its size divided by this.  The steps are large enough for the metapage to list
 * the extents of an index that grows from nothing to 1 TB, and small enough that no insert has to
 * extend the file by much.
 */
#define GROWTH_DIVISOR 32
#define MIN_GROWTH_PAGES 8

/*
 * The areas from AREA_COLUMNS on are small beside the nodes and details, and grow in larger steps.
 */
#define SMALL_GROWTH_DIVISOR 4

/* An entry in the metapage's list, as stored. */
typedef struct Extent
{
	BlockNumber block;
	uint32 size; /* pages << AREA_BITS | area */
} Extent;

#define AREA_BITS 3
#define AREA_MASK ((1 << AREA_BITS) - 1)
StaticAssertDecl(NUM_AREAS == 1 << AREA_BITS, "any extent must belong to an area");

/*
 * An entry with this value in Extent.size marks a restart, and has no pages.  It retires all
 * earlier extents except AREA_ODD_ROWS's.  No extent of the last area looks like it, as none is
 * empty.
 */
#define RESTART_MARK AREA_MASK

#define MAX_EXTENT_PAGES (PG_UINT32_MAX >> AREA_BITS)
#define MAX_EXTENTS ((PAGE_CAPACITY - sizeof(Meta)) / sizeof(Extent))

/* Raise the error for a damaged index.  The block is InvalidBlockNumber if it is not known. */
void
store_report_damage(const Store *store, BlockNumber block, const char *format, ...)
{
	const char *name = RelationGetRelationName(store->rel);
	char detail[256];
	va_list arguments;

	va_start(arguments, format);
	(void) vsnprintf(detail, sizeof(detail), format, arguments);
	va_end(arguments);
	ereport(ERROR,
			(errcode(ERRCODE_INDEX_CORRUPTED),
			 BlockNumberIsValid(block) ? errmsg("index \"%s\" is damaged in block %u", name, block)
									   : errmsg("index \"%s\" is damaged", name),
			 errdetail_internal("%s", detail), errhint("REINDEX it.")));
}

/*
 * The checksum of the metapage.  Every size and address follows from that page, so it has a
 * checksum even if the cluster has none.
 */
static uint32
meta_checksum(const Meta *meta)
{
	Size start = offsetof(Meta, checksum) + sizeof(meta->checksum);
	pg_crc32c crc;

	INIT_CRC32C(crc);
	COMP_CRC32C(crc, (const char *) meta + start,
				sizeof(Meta) - start + meta->nextents * sizeof(Extent));
	FIN_CRC32C(crc);
	return crc;
}

/* Declare a page full before writing to it, as WAL leaves out what lies past pd_lower. */
static inline void
mark_page_used(Page page)
{
	((PageHeader) page)->pd_lower = ((PageHeader) page)->pd_upper;
}

/* Make a locked page an empty one, or the metapage if "meta" is given, and release it. */
static void
init_page(Buffer buffer, const Meta *meta, bool log)
{
	Page page = BufferGetPage(buffer);

	START_CRIT_SECTION();
	PageInit(page, BLCKSZ, 0);
	if (meta != NULL)
	{
		Meta *stored = (Meta *) PageGetContents(page);

		*stored = *meta;
		stored->checksum = meta_checksum(stored);
		mark_page_used(page);
	}
	MarkBufferDirty(buffer);
	if (log)
		log_newpage_buffer(buffer, true);
	END_CRIT_SECTION();
	UnlockReleaseBuffer(buffer);
}

/* Write the metapage of an empty fork.  The main fork's is logged when its build ends. */
void
store_create(Relation rel, ForkNumber fork, const Meta *meta)
{
	Buffer buffer = relfile_extend(rel, rel->rd_rel->relfilenode, fork);

	if (BufferGetBlockNumber(buffer) != META_BLOCK)
		elog(ERROR, "index \"%s\" already contains data", RelationGetRelationName(rel));
	init_page(buffer, meta, fork == INIT_FORKNUM);
}

static void
compute_capacity(AreaMap *map)
{
	uint64 slots = map->slot_size > 0 ? (uint64) map->pages / map->span * map->per_page : 0;

	map->capacity = Min(slots, NO_SLOT);
}

/* Append an extent's pages to the map of its area. */
static void
map_extent(Store *store, Extent extent)
{
	AreaMap *map = &store->areas[extent.size & AREA_MASK];

	if (extent.block == META_BLOCK)
		store_report_damage(store, META_BLOCK, "The extent at block %u is impossible.",
							extent.block);
	if (map->nruns % 8 == 0)
		map->runs = map->runs == NULL ? MemoryContextAlloc(store->context, 8 * sizeof(Run))
									  : repalloc(map->runs, (map->nruns + 8) * sizeof(Run));
	map->runs[map->nruns++] = (Run){map->pages, extent.block};
	map->pages += extent.size >> AREA_BITS;
	store->end = extent.block + (extent.size >> AREA_BITS);
	compute_capacity(map);
}

/*
 * Map the extents that we do not know yet; extents are only ever appended.  Returns false on
 * reaching a restart mark.
 */
static bool
map_extents(Store *store, const Meta *meta)
{
	const Extent *extents = (const Extent *) (meta + 1);

	for (uint32 *known = &store->meta.nextents; *known < meta->nextents; (*known)++)
	{
		if (extents[*known].size == RESTART_MARK)
			return false;
		map_extent(store, extents[*known]);
	}
	return true;
}

/* Return the metapage, verified, with a shared lock on *buffer. */
static const Meta *
read_meta(Store *store, Buffer *buffer)
{
	const Meta *meta;

	*buffer = relfile_read(store->rel, store->file, META_BLOCK, NULL);
	LockBuffer(*buffer, BUFFER_LOCK_SHARE);
	meta = (const Meta *) PageGetContents(BufferGetPage(*buffer));
	if (meta->magic != STORE_MAGIC)
		store_report_damage(store, META_BLOCK, "It is not a metapage.");
	if (meta->version < OLDEST_STORE_VERSION || meta->version > STORE_VERSION)
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("index \"%s\" has format version %u, and this pushidx reads %d to %d",
						RelationGetRelationName(store->rel), meta->version, OLDEST_STORE_VERSION,
						STORE_VERSION),
				 errhint("REINDEX it.")));
	if (meta->nextents > MAX_EXTENTS || meta->checksum != meta_checksum(meta))
		store_report_damage(store, META_BLOCK, "The metapage does not match its checksum.");
	return meta;
}

/* Keep a copy of the metapage.  The oldest version has padding where the profile lies. */
static void
copy_meta(Store *store, const Meta *meta)
{
	store->meta = *meta;
	if (meta->version == OLDEST_STORE_VERSION)
		store->meta.profile = 0;
}

/*
 * Read the metapage again, to learn of new extents and values.  If the store has been restarted
 * since we opened it, the metapage describes other pages than ours, and only VACUUM's counts are
 * taken.
 */
void
store_refresh(Store *store)
{
	Buffer buffer;
	const Meta *meta = read_meta(store, &buffer);

	if (map_extents(store, meta))
		copy_meta(store, meta);
	store->meta.removed = meta->removed;
	store->meta.reclaimed = meta->reclaimed;
	UnlockReleaseBuffer(buffer);
}

/*
 * Open a file of the index, mapping the extents that follow the last restart.  If "building",
 * changes are not logged until store_finish_build().
 */
void
store_open(Store *store, Relation rel, Oid file, bool building)
{
	Buffer buffer;
	const Meta *meta;

	*store = (Store){.rel = rel, .file = file, .context = CurrentMemoryContext};
	store->building = building;
	store->end = META_BLOCK + 1;
	store->guess_salt = file * 0x9E3779B1;
	relfile_init_tag(rel, file, &store->tag);

	meta = read_meta(store, &buffer);
	for (; !map_extents(store, meta); store->meta.nextents++)
		for (int area = 0; area < NUM_AREAS; area++)
			if (area != AREA_ODD_ROWS)
				store->areas[area] = (AreaMap){0};
	copy_meta(store, meta);
	UnlockReleaseBuffer(buffer);
}

/* Tell the store how large an area's slots are.  The size is not stored, but follows from Meta. */
void
store_set_slot_size(Store *store, Area area, Size size)
{
	AreaMap *map = &store->areas[area];

	map->slot_size = MAXALIGN(size);
	map->span = (map->slot_size + PAGE_CAPACITY - 1) / PAGE_CAPACITY;
	map->per_page = Max(PAGE_CAPACITY / map->slot_size, 1);
	map->per_page_inverse = 1.0 / map->per_page;
	if (map->span > 1)
		map->copy = MemoryContextAlloc(store->context, map->slot_size);
	compute_capacity(map);
}

/* Lock a pinned page exclusively, and begin to change it.  The edit takes over the pin. */
PageEdit
store_edit_buffer(Store *store, Buffer buffer)
{
	PageEdit edit = {.buffer = buffer};
	Page page = BufferGetPage(buffer);

	LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
	store_require_written(store, buffer);
	if (!store->building)
	{
		edit.log = GenericXLogStart(store->rel);
		page = GenericXLogRegisterBuffer(edit.log, buffer, 0);
	}
	mark_page_used(page);
	edit.data = PageGetContents(page);
	return edit;
}

/* Begin to change the metapage.  This does not update store->meta. */
PageEdit
store_edit_meta(Store *store)
{
	PageEdit edit =
		store_edit_buffer(store, relfile_read(store->rel, store->file, META_BLOCK, NULL));

	edit.meta = (Meta *) edit.data;
	return edit;
}

/* Add the metapage to an edit, so that a count and what it counts change in one WAL record. */
void
store_include_meta(Store *store, PageEdit *edit)
{
	Assert(!store->building);
	edit->second = relfile_read(store->rel, store->file, META_BLOCK, NULL);
	LockBuffer(edit->second, BUFFER_LOCK_EXCLUSIVE);
	edit->meta = (Meta *) PageGetContents(GenericXLogRegisterBuffer(edit->log, edit->second, 0));
}

/* Apply and log an edit, and release its pages. */
void
store_commit(PageEdit edit)
{
	if (!BufferIsValid(edit.buffer))
		return;
	if (edit.meta != NULL)
		edit.meta->checksum = meta_checksum(edit.meta);
	if (edit.log != NULL)
		(void) GenericXLogFinish(edit.log);
	else
		MarkBufferDirty(edit.buffer);
	if (BufferIsValid(edit.second))
		UnlockReleaseBuffer(edit.second);
	UnlockReleaseBuffer(edit.buffer);
}

/* Give up an edit that has changed nothing and has not included the metapage. */
void
store_cancel(PageEdit edit)
{
	if (edit.log != NULL)
		GenericXLogAbort(edit.log);
	if (BufferIsValid(edit.buffer))
		UnlockReleaseBuffer(edit.buffer);
}

/* Return the file's length in blocks, or report that it is shorter than its extents. */
static BlockNumber
require_whole_file(Store *store)
{
	BlockNumber blocks = relfile_count_blocks(store->rel, store->file);

	if (blocks < store->end)
		store_report_damage(store, blocks, "The file ends there, and should have %u blocks.",
							store->end);
	return blocks;
}

/* Report damage if any page of the current extents is missing or zeroed. */
void
store_check_pages(Store *store)
{
	(void) require_whole_file(store);
	for (int area = 0; area < NUM_AREAS; area++)
	{
		const AreaMap *map = &store->areas[area];

		for (int i = 0; i < map->nruns; i++)
		{
			uint32 end = i + 1 < map->nruns ? map->runs[i + 1].first_page : map->pages;

			for (uint32 page = 0; page < end - map->runs[i].first_page; page++)
			{
				Buffer buffer =
					relfile_read(store->rel, store->file, map->runs[i].block + page, NULL);

				LockBuffer(buffer, BUFFER_LOCK_SHARE);
				store_require_written(store, buffer);
				UnlockReleaseBuffer(buffer);
				CHECK_FOR_INTERRUPTS();
			}
		}
	}
}

/* Raise an error unless the metapage can list another extent of this size. */
static void
require_room(const Store *store, uint64 pages)
{
	if (store->meta.nextents == MAX_EXTENTS || pages > MAX_EXTENT_PAGES)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("index \"%s\" cannot grow any further",
							   RelationGetRelationName(store->rel)),
						errhint("REINDEX it, or partition the table.")));
}

/*
 * Make a block past the last extent an empty page.  The block may exist already if an earlier
 * attempt to grow was cut short; it is then empty, or after a crash perhaps zeroed.
 */
static void
prepare_page(Store *store, BlockNumber block, bool exists)
{
	Buffer buffer = exists ? relfile_read(store->rel, store->file, block, NULL)
						   : relfile_extend(store->rel, store->file, MAIN_FORKNUM);

	if (exists)
		LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
	Assert(BufferGetBlockNumber(buffer) == block);
	if (PageIsNew(BufferGetPage(buffer)))
		init_page(buffer, NULL, !store->building && RelationNeedsWAL(store->rel));
	else
		UnlockReleaseBuffer(buffer);
}

/*
 * Add pages to an area, under LOCK_INDEX_GROWTH.  The pages are initialised first and listed last.
 * An extent begins where the last one ends, so no error or crash on the way leaves pages unused.
 */
static void
add_extent(Store *store, Area area, uint64 pages)
{
	BlockNumber blocks = require_whole_file(store);
	Extent extent = {store->end, pages << AREA_BITS | area};
	PageEdit edit;

	require_room(store, pages);
	for (uint64 block = extent.block; block < extent.block + pages; block++)
	{
		prepare_page(store, block, block < blocks);
		CHECK_FOR_INTERRUPTS();
	}

	fault_point("index_extend");
	edit = store_edit_meta(store);
	((Extent *) (edit.meta + 1))[edit.meta->nextents++] = extent;
	store_commit(edit);
	store_refresh(store);
}

/*
 * Retire the pages of every area but AREA_ODD_ROWS, in one WAL record.  The counts of drift are
 * kept, so that a refit will come and give the old pages back.
 *
 * The caller holds LOCK_INDEX_LENGTH exclusively, and must open the store again afterwards.
 */
void
store_restart(Store *store)
{
	PageEdit edit;
	Meta *meta;

	require_room(store, 0);
	edit = store_edit_meta(store);
	meta = edit.meta;
	((Extent *) (meta + 1))[meta->nextents++] = (Extent){store->end, RESTART_MARK};
	meta->adopted = false;
	meta->dims = meta->lists = meta->entry_level = 0;
	meta->entry = NO_SLOT;
	meta->reclaimed = meta->removed;
	memset(meta->free_from, 0, sizeof(meta->free_from));
	store_commit(edit);
}

/*
 * Make the area hold at least this many slots.  This may wait for LOCK_INDEX_GROWTH, so the caller
 * must hold no page.
 */
void
store_reserve(Store *store, Area area, uint64 slots)
{
	AreaMap *map = &store->areas[area];

	if (slots <= map->capacity)
		return;
	if (slots >= NO_SLOT)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("index \"%s\" cannot hold more than 4 billion vectors",
							   RelationGetRelationName(store->rel)),
						errhint("Partition the table.")));

	store_lock(store->file, LOCK_INDEX_GROWTH, 0, ExclusiveLock);
	store_refresh(store);
	if (slots > map->capacity)
	{
		uint64 pages = (slots + map->per_page - 1) / map->per_page * map->span - map->pages;
		uint32 divisor = area >= AREA_COLUMNS ? SMALL_GROWTH_DIVISOR : GROWTH_DIVISOR;

		if (map->pages > 0)
			pages = Max(pages, Max(map->pages / divisor, MIN_GROWTH_PAGES));
		add_extent(store, area, pages);
	}
	store_unlock(store->file, LOCK_INDEX_GROWTH, 0, ExclusiveLock);
}

/*
 * Let a build keep the blocks from "start" on, which are empty, in "size" bytes of zeroed memory,
 * the image.  Slots there are read and written without buffers or locks.
 */
void
store_attach_image(Store *store, BlockNumber start, char *image, Size size)
{
	Assert(store->building);
	store->image = image;
	store->image_start = start;
	store->image_pages = size / BLCKSZ;
}

/* Copy the image into its pages, which have stayed empty, and stop using it. */
void
store_write_image(Store *store)
{
	for (BlockNumber i = 0; i < store->image_pages; i++)
	{
		Buffer buffer = ReadBuffer(store->rel, store->image_start + i);
		Page page = BufferGetPage(buffer);

		LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
		memcpy(PageGetContents(page), store->image + (Size) i * BLCKSZ, PAGE_CAPACITY);
		mark_page_used(page);
		MarkBufferDirty(buffer);
		UnlockReleaseBuffer(buffer);
		CHECK_FOR_INTERRUPTS();
	}
	store->image_pages = 0;
}

/* End a build: write out its image, and log the whole file, none of which has been logged yet. */
void
store_finish_build(Store *store)
{
	store_write_image(store);
	fault_point("build_stored");
	if (RelationNeedsWAL(store->rel))
		log_newpage_range(store->rel, MAIN_FORKNUM, 0, RelationGetNumberOfBlocks(store->rel), true);
	fault_point("build_logged");
}
