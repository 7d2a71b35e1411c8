/*
 * store.h
 *	  An index's pages, as a few growable arrays of fixed-size slots.
 *
 * Block 0 is the metapage.  It lists the extents, runs of pages that each belong to one area,
 * so a slot's place follows from its number by arithmetic.  Pages never change their area,
 * and a slot whose first byte is zero is free.
 *
 * The areas that hold vectors can be restarted, so as to take vectors of another length.  Their old
 * pages are never touched again, and a store that was opened before the restart goes on with those.
 *
 * A slot that is too large for a page spans several.  Its first page is read first and written
 * last, so a reader that finds the slot in use also finds the rest of it.
 *
 * Every change is a generic WAL record, except during a build, which logs all pages at its end.
 * Nobody holds a page while waiting for one of an earlier area, or holds the metapage
 * exclusively while waiting for anything.  The metapage has a checksum of its own.
 */
#ifndef PUSHIDX_PAGE_STORE_H
#define PUSHIDX_PAGE_STORE_H

#include "storage/buf_internals.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"

#include "base/lock.h"

typedef enum Area
{
	AREA_BLOCKS,   /* ivf: the signs of 32 nodes */
	AREA_LISTS,	   /* ivf: centroids */
	AREA_NODES,	   /* coarse codes, and whatever a search needs beside them */
	AREA_DETAILS,  /* the rest of each node */
	AREA_ODD_ROWS, /* rows that have no place among the vectors */
	AREA_CENTRE
} Area;

#define NUM_AREAS (AREA_CENTRE + 1)

#define NO_SLOT PG_UINT32_MAX

#define PAGE_CAPACITY (BLCKSZ - MAXALIGN(SizeOfPageHeaderData))

#define META_BLOCK 0
#define STORE_MAGIC 0x50555348
#define STORE_VERSION 3

/* The metapage starts with this.  The extents follow. */
typedef struct Meta
{
	uint32 magic;
	uint32 version;
	uint32 checksum; /* of all that follows, and the extents */
	bool adopted;	 /* it was built from a saved state */
	bool concurrent; /* its build left out rows that older snapshots could see */
	uint64 seed;
	uint16 method;
	uint16 metric;
	uint32 m;
	uint32 ef_construction;
	uint32 lists_asked; /* zero if the number was left to the build */
	uint32 dims;		/* zero until the first vector */
	uint32 lists;		/* zero unless it is a fitted ivf index */
	uint32 entry;		/* hnsw: a node of the highest level, or NO_SLOT */
	uint32 entry_level;
	uint32 nextents;
	int64 fitted;				 /* vectors at the last fit */
	int64 removed;				 /* by VACUUM since */
	int64 reclaimed;			 /* how many of those have had their slots freed */
	uint32 free_from[NUM_AREAS]; /* a hint: slots before this are in use */
	uint32 rewinds;				 /* how often VACUUM has set a hint */
	uint32 unused;
} Meta;

typedef struct Run
{
	uint32 first_page; /* within the area */
	BlockNumber block;
} Run;

typedef struct AreaMap
{
	uint32 slot_size;
	uint32 per_page; /* 1 if a slot spans pages */
	double per_page_inverse;
	uint32 span;
	uint32 pages;
	uint32 capacity; /* in slots */
	int nruns;
	Run *runs;
	char *copy; /* of the slot that is viewed, if it spans pages */
} AreaMap;

typedef struct Store
{
	Relation rel;
	Oid file; /* which a refit may take from the index; see base/relfile.h */
	MemoryContext context;
	Meta meta; /* as last read */
	AreaMap areas[NUM_AREAS];
	BlockNumber end; /* of the last extent */
	uint32 guess_salt;
	BufferTag tag; /* of its pages in shared buffers, but for the block */

	/* A build keeps as many blocks as it may in plain memory, and works on them without locks. */
	bool building;
	char *image;
	BlockNumber image_start;
	BlockNumber image_pages;
} Store;

/* A change to one page, and perhaps the metapage too, which holds them exclusively. */
typedef struct PageEdit
{
	char *data;
	Buffer buffer;
	Buffer second; /* the metapage, if it was included */
	Meta *meta;	   /* if the metapage is either of them */
	struct GenericXLogState *log;
} PageEdit;

extern void store_create(Relation rel, ForkNumber fork, const Meta *meta);
extern void store_open(Store *store, Relation rel, Oid file, bool building);
extern void store_refresh(Store *store);
extern void store_set_slot_size(Store *store, Area area, Size size);
extern void store_check_pages(Store *store);

/* The block is InvalidBlockNumber if it is not known. */
extern void store_report_damage(const Store *store, BlockNumber block, const char *format, ...)
	pg_attribute_printf(3, 4) __attribute__((noreturn));

extern void store_reserve(Store *store, Area area, uint64 slots);

/* The caller keeps all other writers out, and opens the store again afterwards. */
extern void store_restart(Store *store);

/* Writers' locks go by the file, since an index has two during a refit. */
static inline void
store_lock(Oid file, LockSpace space, uint32 part, LOCKMODE mode)
{
	LOCKTAG tag = lock_tag(space, (uint64) file << 32 | part);

	(void) LockAcquire(&tag, mode, false, false);
}

static inline void
store_unlock(Oid file, LockSpace space, uint32 part, LOCKMODE mode)
{
	LOCKTAG tag = lock_tag(space, (uint64) file << 32 | part);

	(void) LockRelease(&tag, mode, false);
}

/* For a build. */
extern void store_attach_image(Store *store, BlockNumber start, char *image, Size size);
extern void store_write_image(Store *store);
extern void store_finish_build(Store *store);

extern PageEdit store_edit_buffer(Store *store, Buffer buffer);
extern PageEdit store_edit_meta(Store *store);
extern void store_include_meta(Store *store, PageEdit *edit);
extern void store_commit(PageEdit edit);
extern void store_cancel(PageEdit edit);

/* An extent's pages are initialised before it is listed. */
static inline void
store_require_written(const Store *store, Buffer buffer)
{
	if (PageIsNew(BufferGetPage(buffer)))
		store_report_damage(store, BufferGetBlockNumber(buffer), "The page is all zeroes.");
}

#endif /* PUSHIDX_PAGE_STORE_H */
