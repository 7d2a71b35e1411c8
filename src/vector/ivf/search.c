/*
 * search.c
 *	  Searching the lists of a fitted ivf index.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "base/settings.h"
#include "vector/index/calibration.h"
#include "vector/ivf/ivf.h"

/*
 * A search goes on past pushidx.probes lists until it has scanned this many vectors for each node
 * that was asked for.
 */
#define MIN_SCANNED_FACTOR 4

/* A search for ten rows usually needs this many times sqrt(lists) lists. */
#define USUAL_PROBE_FACTOR 3
#define MIN_USUAL_PROBES 16

/* A search keeps at least this many nodes. */
#define MIN_SEARCH_WIDTH 16

/*
 * The greatest inner products belong to long vectors, which lie far from their centroids.  So a
 * list is ranked as if its furthest member stood out towards the query, at this cosine.
 */
#define RADIUS_COSINE 0.25

/*
 * A search mostly waits for memory.  So it takes turns among this many lists, and prefetches each
 * one's next block.  It also prefetches a node this many comparisons early.
 */
#define LISTS_AT_ONCE 4
#define NODES_AHEAD 4

/* How far the scan of a list has come. */
typedef struct Cursor
{
	double score; /* the target's, with the centroid */
	uint32 list;
	uint32 block; /* the next to scan */
	uint32 steps; /* blocks so far */
} Cursor;

/* A block that a search has scanned.  A wider search needs it only if its best guess will do. */
typedef struct ScannedBlock
{
	double best_guess;
	Cursor cursor;
} ScannedBlock;

/* One search's progress through its lists. */
typedef struct ListScan
{
	SideIndex *side;
	LocalCode target;
	SignTables tables;
	Shortlist found;
	double optimism;	   /* what a list may gain in inner product, for each unit of its radius */
	Cursor *starts;		   /* of every list, by its number */
	Shortlist unscanned;   /* lists, by their negated ranks, so that the "worst" is the nearest */
	int begun;			   /* how many lists have been taken from there */
	int64 scanned;		   /* vectors whose signs have been scanned */
	StringInfoData blocks; /* of ScannedBlock */

	/* A ring of the nodes that are to be compared, each with its guess. */
	Scored waiting[NODES_AHEAD];
	uint32 nqueued;
	uint32 ncompared;
} ListScan;

/* Score a list's centroid, and add the list to those that are yet to be scanned. */
static bool
rank_list(SideIndex *side, uint32 slot, const void *data, void *arg)
{
	ListScan *scan = arg;
	const IvfList *list = data;
	const Code *target = &scan->target.code;
	Code centroid = ivf_centroid(side, list);
	double score;

	if (slot >= (uint32) scan->unscanned.capacity)
		return false;
	if (side->scores_finely)
		score = code_fine_score(side->space.metric, side->space.width, target, &centroid);
	else if (side->space.metric == METRIC_IP)
		score = code_score(METRIC_IP, side->space.width, target, &centroid);
	else
		score = ivf_separation(side->space.width, target, &centroid);
	scan->starts[slot] = (Cursor){score, slot, list->head};
	shortlist_add(&scan->unscanned, scan->optimism * list->radius - score, slot);
	return true;
}

/* Begin a search, by ranking the lists. */
static ListScan *
begin_scan(SideIndex *side, const Target *target)
{
	ListScan *scan = palloc(sizeof(ListScan));
	int lists = (int) side->store.meta.lists;

	*scan = (ListScan){side,
					   {target->code, NO_SLOT},
					   {palloc(signs_size(side->space.width))},
					   .starts = palloc(lists * sizeof(Cursor)),
					   .unscanned = {palloc(lists * sizeof(Scored)), 0, lists}};
	initStringInfo(&scan->blocks);
	signs_make_tables(&side->space, &target->code, &scan->tables);
	if (side->space.metric == METRIC_IP)
		scan->optimism = RADIUS_COSINE * sqrt(scan->tables.squares);
	ivf_walk_lists(side, rank_list, scan);
	return scan;
}

/* Score the node in a slot by its code.  Returns false unless it has a row. */
static bool
score_node(ListScan *scan, uint32 slot, double *score)
{
	SideIndex *side = scan->side;
	UnpinnedRead unpinned = store_locate_unpinned(&side->store, AREA_NODES, slot);
	const SideNode *node = node_unpinned(side, unpinned);

	if (node != NULL && node_has_row(node) &&
		node_score_unpinned(side, &scan->target, unpinned, score))
		return true;
	return node_score_row(side, &scan->target, slot, score);
}

/* Offer the node that has waited longest to the result, if its guess is still good enough. */
static void
compare_next(ListScan *scan)
{
	Scored node = scan->waiting[scan->ncompared++ % NODES_AHEAD];
	double score;

	if (shortlist_admits(&scan->found, node.score) && score_node(scan, node.slot, &score) &&
		shortlist_admits(&scan->found, score) && score != scan->side->trial.hidden)
		shortlist_add(&scan->found, score, node.slot);
}

/* Prefetch a node, and let it wait for its comparison. */
static void
queue_node(ListScan *scan, uint32 slot, double guess)
{
	node_prefetch(scan->side, slot);
	if (scan->nqueued - scan->ncompared == NODES_AHEAD)
		compare_next(scan);
	scan->waiting[scan->nqueued++ % NODES_AHEAD] = (Scored){guess, slot};
}

/* Copy the head of a block, guess its members' scores, and return the best guess. */
static double
guess_scores(ListScan *scan, const Cursor *cursor, const char *data, IvfBlock *head,
			 double *guesses)
{
	*head = *(const IvfBlock *) data;
	return signs_guess(&scan->side->space, (const SignBlock *) (data + sizeof(IvfBlock)),
					   head->members, &scan->tables, cursor->score, guesses);
}

/*
 * May a search go by the head of a block that it has read without a pin?  Only if every slot that
 * the head can lead to exists.  A wrong head then wastes time or loses recall, and no more.
 */
static bool
is_harmless(const Store *store, const Cursor *cursor, const IvfBlock *head)
{
	return head->in_use && head->list == cursor->list &&
		   (head->next == NO_SLOT || head->next < store->areas[AREA_BLOCKS].capacity) &&
		   cursor->block < store->areas[AREA_NODES].capacity / BLOCK_VECTORS;
}

/*
 * Scan the signs of a cursor's block, and queue the members that look promising.  Returns the best
 * guess, and the block's head in *head.
 */
static double
scan_block(ListScan *scan, const Cursor *cursor, IvfBlock *head)
{
	Store *store = &scan->side->store;
	UnpinnedRead unpinned = store_locate_unpinned(store, AREA_BLOCKS, cursor->block);
	bool is_readable = unpinned_is_readable(store, AREA_BLOCKS, unpinned);
	double guesses[BLOCK_VECTORS];
	double best = is_readable ? guess_scores(scan, cursor, unpinned.data, head, guesses) : 0;

	if (!is_readable || !is_harmless(store, cursor, head) || !unpinned_confirm(store, unpinned))
	{
		View view = store_view(store, AREA_BLOCKS, cursor->block);

		best = guess_scores(scan, cursor, view.data, head, guesses);
		store_release(view);
	}
	if (shortlist_admits(&scan->found, best))
		for (int i = 0; i < BLOCK_VECTORS; i++)
			if (shortlist_admits(&scan->found, guesses[i]) && head->members & 1U << i)
				queue_node(scan, cursor->block * BLOCK_VECTORS + i, guesses[i]);
	return best;
}

/* Scan a cursor's block for the first time, and move the cursor to the next. */
static void
advance(ListScan *scan, Cursor *cursor)
{
	ScannedBlock scanned = {0, *cursor};
	IvfBlock head;

	ivf_require_end(scan->side, cursor->list, cursor->block, cursor->steps++);
	scanned.best_guess = scan_block(scan, cursor, &head);
	appendBinaryStringInfoNT(&scan->blocks, (const char *) &scanned, sizeof(scanned));
	scan->scanned += pg_popcount32(head.members);
	cursor->block = head.next;
}

/* Scan the nearest lists that are left, whole, until "total" have been scanned or none is left. */
static void
scan_lists(ListScan *scan, int total)
{
	Cursor cursors[LISTS_AT_ONCE];
	bool any;

	for (int i = 0; i < LISTS_AT_ONCE; i++)
		cursors[i].block = NO_SLOT;
	do
	{
		any = false;
		for (Cursor *cursor = cursors; cursor < cursors + LISTS_AT_ONCE; cursor++)
		{
			if (cursor->block != NO_SLOT)
				advance(scan, cursor);
			for (; cursor->block == NO_SLOT && scan->begun < total && scan->unscanned.count > 0;
				 scan->begun++)
				*cursor = scan->starts[shortlist_pop_worst(&scan->unscanned).slot];
			store_prefetch_whole(&scan->side->store, AREA_BLOCKS, cursor->block);
			any |= cursor->block != NO_SLOT;
		}
		CHECK_FOR_INTERRUPTS();
	} while (any);
}

/* Scan again those of a narrower search's blocks that could add to the result. */
static void
rescan_blocks(ListScan *scan)
{
	const ScannedBlock *blocks = (const ScannedBlock *) scan->blocks.data;
	int count = scan->blocks.len / (int) sizeof(ScannedBlock);

	for (int i = 0; i < count; i++)
	{
		IvfBlock head;

		if (i + 2 < count && shortlist_admits(&scan->found, blocks[i + 2].best_guess))
			store_prefetch_whole(&scan->side->store, AREA_BLOCKS, blocks[i + 2].cursor.block);
		if (shortlist_admits(&scan->found, blocks[i].best_guess))
			(void) scan_block(scan, &blocks[i].cursor, &head);
		CHECK_FOR_INTERRUPTS();
	}
}

/* Scale a number of lists to the rows wanted: far neighbours lie in more lists than near ones. */
static int
scale_probes(const SideIndex *side, int64 probes, int64 wanted)
{
	for (; wanted > 20; wanted /= 4)
		probes += (probes + 1) / 2;
	return Min(probes, side->store.meta.lists);
}

/* ivf's SideMethod.efforts. */
Efforts
ivf_efforts(const SideIndex *side, int64 wanted)
{
	int lists = (int) side->store.meta.lists;
	int usual = Max((int) (USUAL_PROBE_FACTOR * sqrt(lists)), MIN_USUAL_PROBES);

	return (Efforts){scale_probes(side, usual / 4, wanted), scale_probes(side, usual, wanted),
					 lists};
}

/*
 * Return how many lists to scan, or zero for a sweep.  The signs can pass over a near vector even
 * in a list that is scanned, so whoever asks for all the lists gets a sweep.
 */
static int
choose_probes(const SideIndex *side, int64 wanted)
{
	uint32 probes = setting_effective_probes();

	if (side->trial.effort > 0)
		return side->trial.effort;
	if (probes >= side->store.meta.lists)
		return 0;
	return probes > 0 ? scale_probes(side, probes, wanted) : calibration_effort(side, wanted);
}

/* ivf's SideMethod.min_width. */
int
ivf_min_width(const SideIndex *side, int64 wanted)
{
	return choose_probes(side, wanted) > 0 ? MIN_SEARCH_WIDTH : 0;
}

/* ivf's SideMethod.search.  Its progress is a ListScan. */
int
ivf_search(SideIndex *side, const Target *target, int64 wanted, int count, Scored *found,
		   void **progress)
{
	ListScan *scan = *progress != NULL ? *progress : begin_scan(side, target);

	*progress = scan;
	scan->found = (Shortlist){found, 0, count};
	rescan_blocks(scan);
	scan_lists(scan, choose_probes(side, wanted));
	while (scan->unscanned.count > 0 && scan->scanned < (int64) count * MIN_SCANNED_FACTOR)
		scan_lists(scan, scan->begun + 1);
	while (scan->ncompared != scan->nqueued)
		compare_next(scan);
	shortlist_sort(&scan->found);
	return scan->found.count;
}
