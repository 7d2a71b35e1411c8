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
 * that was asked for, or has used up the lists that it ranked.
 */
#define MIN_SCANNED_FACTOR 4

/* A search for ten rows usually needs this many times sqrt(lists) lists. */
#define USUAL_PROBE_FACTOR 3
#define MIN_USUAL_PROBES 16

/* A search ranks this many times as many lists as it means to scan, for wider searches to use. */
#define RANKED_FACTOR 3
#define SPARE_LISTS 8

/* A search keeps at least this many nodes. */
#define MIN_SEARCH_WIDTH 16

/*
 * The greatest inner products belong to long vectors, which lie far from their centroids.  So a
 * list is ranked as if its furthest member stood out towards the query, at this cosine.
 */
#define RADIUS_COSINE 0.25

/* The arguments of ivf_rank_lists(), for its visitor. */
typedef struct ListChoice
{
	const Code *code;
	Metric metric;
	Shortlist *lists;
	double optimism; /* what a list may gain in inner product, for each unit of its radius */
} ListChoice;

/* A block that a search has scanned.  A wider search needs it only if its best guess will do. */
typedef struct ScannedBlock
{
	double best_guess;
	double centroid_score;
	uint32 number;
} ScannedBlock;

/* One search's progress through its lists. */
typedef struct ListScan
{
	SideIndex *side;
	LocalCode target;
	SignTables tables;
	Shortlist found;
	Shortlist lists;	   /* that have been ranked, in order */
	int next_list;		   /* the first of those that has not been scanned */
	int64 scanned;		   /* vectors whose signs have been scanned */
	StringInfoData blocks; /* of ScannedBlock */
} ListScan;

/* Score a list's centroid, and offer the list to the shortlist. */
static bool
rank_list(SideIndex *side, uint32 slot, const void *data, void *arg)
{
	ListChoice *choice = arg;
	Code centroid = ivf_centroid(side, data);
	int width = side->space.width;
	double score = choice->metric == METRIC_IP
					   ? code_score(METRIC_IP, width, choice->code, &centroid) -
							 choice->optimism * ((const IvfList *) data)->radius
					   : ivf_separation(width, choice->code, &centroid);

	if (shortlist_admits(choice->lists, score))
		shortlist_add(choice->lists, score, slot);
	return true;
}

/* Fill "lists" with the lists whose centroids are nearest to a code, nearest first. */
void
ivf_rank_lists(SideIndex *side, const Code *code, Metric metric, Shortlist *lists)
{
	ListChoice choice = {code, metric, lists,
						 RADIUS_COSINE * sqrt(coarse_squared_length(&code->coarse))};

	side_walk(side, AREA_LISTS, 0, sizeof(IvfList) + side->space.width, rank_list, &choice);
	shortlist_sort(lists);
	side->comparisons += side->store.meta.lists;
	if (lists->count == 0)
		side_report_damage(side, AREA_LISTS, 0, "There is no centroid.");
}

/* Score a node by its code, and offer it to the result if it has a row. */
static void
compare_node(ListScan *scan, uint32 slot)
{
	View view = store_view(&scan->side->store, AREA_NODES, slot);
	const SideNode *node = (const SideNode *) view.data;

	if (node->kind == NODE_PLAIN && ItemPointerIsValid(&node->tid))
	{
		Code code = node_code(scan->side, node);
		double score = node_score(scan->side, &scan->target, &code, slot);

		if (shortlist_admits(&scan->found, score) && score != scan->side->trial.hidden)
			shortlist_add(&scan->found, score, slot);
	}
	store_release(view);
}

/*
 * Guess the scores of a block's members from their signs, and compare the codes of those that could
 * enter the result.  Returns the next block of the list.
 */
static uint32
scan_block(ListScan *scan, ScannedBlock *scanned, bool is_new)
{
	uint32 number = scanned->number;
	Store *store = &scan->side->store;
	View view = store_view(store, AREA_BLOCKS, number);
	IvfBlock block = *(const IvfBlock *) view.data;
	double guesses[BLOCK_VECTORS];
	int promising[BLOCK_VECTORS];
	double best = INFINITY;
	int count = 0;

	if (is_new)
		store_prefetch(store, AREA_BLOCKS, block.next, store->areas[AREA_BLOCKS].slot_size);
	signs_guess(&scan->side->space, (const SignBlock *) (view.data + sizeof(IvfBlock)),
				&scan->tables, &scan->target.code, scanned->centroid_score, guesses);
	store_release(view);
	scan->scanned += is_new ? pg_popcount32(block.members) : 0;

	for (int i = 0; i < BLOCK_VECTORS; i++)
	{
		if (!(block.members & 1U << i))
			continue;
		best = Min(best, guesses[i]);
		if (!shortlist_admits(&scan->found, guesses[i]))
			continue;
		store_prefetch(store, AREA_NODES, number * BLOCK_VECTORS + i,
					   Min(store->areas[AREA_NODES].slot_size, 1024));
		promising[count++] = i;
	}
	for (int i = 0; i < count; i++)
		if (shortlist_admits(&scan->found, guesses[promising[i]]))
			compare_node(scan, number * BLOCK_VECTORS + promising[i]);
	scanned->best_guess = best;
	return block.next;
}

/* Scan every block of a list. */
static void
scan_list(ListScan *scan, uint32 list)
{
	SideIndex *side = scan->side;
	View view = store_view(&side->store, AREA_LISTS, list);
	Code centroid = ivf_centroid(side, (const IvfList *) view.data);
	uint32 block = ((const IvfList *) view.data)->head;
	double score =
		code_fine_score(side->space.metric, side->space.width, &scan->target.code, &centroid);

	store_release(view);
	for (uint32 steps = 0; block != NO_SLOT; steps++)
	{
		ScannedBlock scanned = {0, score, block};

		ivf_require_end(side, list, block, steps);
		block = scan_block(scan, &scanned, true);
		appendBinaryStringInfoNT(&scan->blocks, (const char *) &scanned, sizeof(scanned));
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

/* Begin a search that may scan up to so many lists. */
static ListScan *
begin_scan(SideIndex *side, const Target *target, int ranked)
{
	ListScan *scan = palloc(sizeof(ListScan));

	*scan = (ListScan){side,
					   {target->code, NO_SLOT},
					   {palloc(signs_size(side->space.width))},
					   .lists = {palloc(ranked * sizeof(Scored)), 0, ranked}};
	initStringInfo(&scan->blocks);
	ivf_rank_lists(side, &target->code, side->space.metric, &scan->lists);
	signs_make_tables(&side->space, &target->code, &scan->tables);
	return scan;
}

/* ivf's SideMethod.search.  Its progress is a ListScan. */
int
ivf_search(SideIndex *side, const Target *target, int64 wanted, int count, Scored *found,
		   void **progress)
{
	int probes = choose_probes(side, wanted);
	int nlists = side->store.meta.lists;
	ListScan *scan = *progress;
	ScannedBlock *blocks;

	if (scan == NULL || scan->lists.capacity < Min(nlists, probes + SPARE_LISTS))
		*progress = scan =
			begin_scan(side, target, Min(nlists, RANKED_FACTOR * probes + SPARE_LISTS));
	scan->found = (Shortlist){found, 0, count};

	blocks = (ScannedBlock *) scan->blocks.data;
	for (Size i = 0; i < scan->blocks.len / sizeof(ScannedBlock); i++)
	{
		if (shortlist_admits(&scan->found, blocks[i].best_guess))
			(void) scan_block(scan, &blocks[i], false);
		CHECK_FOR_INTERRUPTS();
	}
	while (scan->next_list < scan->lists.count &&
		   (scan->next_list < probes || scan->scanned < (int64) count * MIN_SCANNED_FACTOR))
		scan_list(scan, scan->lists.items[scan->next_list++].slot);
	shortlist_sort(&scan->found);
	return scan->found.count;
}
