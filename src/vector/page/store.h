/*
 * store.h
 *	  An index's file, as a few growable arrays ("areas") of fixed-size slots.
 *
 * Block 0 is the metapage.  It lists the extents, runs of pages that each belong to one area, so a
 * slot's place follows from its number by arithmetic.  Pages never change their area.  This module
 * keeps the metapage, grows the areas and logs changes to pages; slot.h reads and writes slots.
 *
 * The areas that hold vectors can be restarted, so as to take vectors of another length.  Their old
 * pages are never touched again, and a Store that was opened before the restart goes on using them.
 *
 * Every change is a generic WAL record, except during a build, which logs all pages at its end.  No
 * process holds a page while it waits for a page of an earlier area, or holds the metapage
 * exclusively while it waits for anything.  See ../README for the whole lock order.
 */
#ifndef PUSHIDX_PAGE_STORE_H
#define PUSHIDX_PAGE_STORE_H

#include "storage/buf_internals.h"
#include "storage/bufmgr.h"

#include "base/lock.h"

/* The areas, in the order in which their pages may be locked.  The numbers are stored. */
typedef enum Area
{
	AREA_BLOCKS,   /* ivf: the signs of 32 nodes */
	AREA_LISTS,	   /* ivf: centroids */
	AREA_NODES,	   /* coarse codes, and whatever a search needs beside them */
	AREA_DETAILS,  /* the rest of each node */
	AREA_ODD_ROWS, /* NULLs, and zero vectors under cosine */
	AREA_CENTRE,   /* the point that codes are relative to, and a slot of notes */
	AREA_COLUMNS,  /* the keys of the nodes' filter columns */
	AREA_SKETCHES  /* hnsw: a bit or two for each element of a node's code */
} Area;

#define NUM_AREAS (AREA_SKETCHES + 1)

/* The areas in which a free slot can be claimed. */
#define NUM_HINTED_AREAS (AREA_CENTRE + 1)

#define NO_SLOT PG_UINT32_MAX

/* The bytes of a page that are available for slots. */
#define PAGE_CAPACITY (BLCKSZ - MAXALIGN(SizeOfPageHeaderData))

#define META_BLOCK 0
#define STORE_MAGIC 0x50555348
#define STORE_VERSION 4

/* A file of this version has no profile and no sketches.  It keeps its version when written to. */
#define OLDEST_STORE_VERSION 3

/* The start of the metapage, as stored.  The list of extents follows it. */
typedef struct Meta
{
	uint32 magic;
	uint32 version;
	uint32 checksum; /* of all that follows, and the extents */
	bool adopted;	 /* was the index built from a saved state? */
	bool concurrent; /* did its build leave out rows that older snapshots could see? */
	uint64 seed;	 /* all random choices follow from this */
	uint16 method;	 /* a MethodId */
	uint16 metric;	 /* a Metric */
	uint32 m;		 /* hnsw: half the most links that a node can have */
	uint32 ef_construction;
	uint32 lists_asked; /* zero if the number was left to the build */
	uint32 dims;		/* zero until the first vector */
	uint32 lists;		/* zero unless it is a fitted ivf index */
	uint32 entry;		/* hnsw: a node of the highest level, or NO_SLOT */
	uint32 entry_level;
	uint32 nextents;
	int64 fitted;						/* vectors at the last fit */
	int64 removed;						/* vectors that VACUUM has removed since the fit */
	int64 reclaimed;					/* removed vectors whose slots have been freed */
	uint32 free_from[NUM_HINTED_AREAS]; /* a hint: slots before this are in use */
	uint32 rewinds;						/* how often VACUUM has set a hint */
	uint16 profile;						/* a Profile */
	uint16 unused;
} Meta;

/* An extent, as a process maps it. */
typedef struct Run
{
	uint32 first_page; /* within the area */
	BlockNumber block;
} Run;

/* What a process knows of one area.  The file may have newer extents. */
typedef struct AreaMap
{
	uint32 slot_size; /* zero until store_set_slot_size() */
	uint32 per_page;  /* 1 if a slot spans pages */
	double per_page_inverse;
	uint32 span; /* pages that one slot takes */
	uint32 pages;
	uint32 capacity; /* in slots */
	int nruns;
	Run *runs;
	char *copy; /* store_view()'s copy of a slot that spans pages */
} AreaMap;

/* One process's handle on one file of an index. */
typedef struct Store
{
	Relation rel;
	Oid file; /* a refit may give the index another file; see base/relfile.h */
	MemoryContext context;
	Meta meta; /* the metapage, as we last read it */
	AreaMap areas[NUM_AREAS];
	BlockNumber end;			   /* the block after the last extent */
	uint32 guess_salt;			   /* spreads the files over slot.c's table of buffers */
	BufferTag tag;				   /* of its pages in shared buffers, except for the block number */
	BufferAccessStrategy strategy; /* VACUUM's, for its passes over the slots; otherwise NULL */

	/*
	 * A build may keep a range of blocks in plain memory, called its "image", and work on them
	 * without buffer locks.
	 */
	bool building;
	char *image;
	BlockNumber image_start;
	BlockNumber image_pages;
} Store;

/* A change in progress to one page, and perhaps the metapage too.  Both are locked exclusively. */
typedef struct PageEdit
{
	char *data;					  /* where to write */
	Buffer buffer;				  /* invalid in a build's image */
	Buffer second;				  /* the metapage, if it was included */
	Meta *meta;					  /* set if either page is the metapage */
	struct GenericXLogState *log; /* NULL during a build */
} PageEdit;

extern void store_create(Relation rel, ForkNumber fork, const Meta *meta);
extern void store_open(Store *store, Relation rel, Oid file, bool building);
extern void store_refresh(Store *store);
extern void store_set_slot_size(Store *store, Area area, Size size);
extern void store_check_pages(Store *store);

extern void store_report_damage(const Store *store, BlockNumber block, const char *format, ...)
	pg_attribute_printf(3, 4) __attribute__((noreturn));

extern void store_reserve(Store *store, Area area, uint64 slots);

extern void store_restart(Store *store);

/*
 * Take a heavyweight lock for writers.  It is keyed by the file, since an index has two during a
 * refit.  "part" is the list for LOCK_INDEX_LIST, and otherwise zero.
 */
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

extern void store_attach_image(Store *store, BlockNumber start, char *image, Size size);
extern void store_write_image(Store *store);
extern void store_finish_build(Store *store);

extern PageEdit store_edit_buffer(Store *store, Buffer buffer);
extern PageEdit store_edit_meta(Store *store);
extern void store_include_meta(Store *store, PageEdit *edit);
extern void store_commit(PageEdit edit);
extern void store_cancel(PageEdit edit);

/* Report a zeroed page as damage: an extent's pages are initialised before it is listed. */
static inline void
store_require_written(const Store *store, Buffer buffer)
{
	if (PageIsNew(BufferGetPage(buffer)))
		store_report_damage(store, BufferGetBlockNumber(buffer), "The page is all zeroes.");
}

#endif /* PUSHIDX_PAGE_STORE_H */
