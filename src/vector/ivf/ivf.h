/*
 * ivf.h
 *	  The ivf method: each vector is in the list of its nearest centroid.
 *
 * A list is a chain of "blocks", which here are slots of AREA_BLOCKS and not disk blocks.  Block b
 * holds the signs of nodes 32b to 32b + 31.  A search scans the signs of the nearest lists, and
 * compares only the nodes that look promising.  Until it is fitted, an index has no lists and keeps
 * its nodes as "exact" does.
 *
 * This header is shared by the method's files, and by the functions that inspect an index.
 */
#ifndef PUSHIDX_IVF_IVF_H
#define PUSHIDX_IVF_IVF_H

#include "vector/index/node.h"
#include "vector/math/signs.h"

/* A slot of AREA_LISTS, followed by the centroid's high and low bytes. */
typedef struct IvfList
{
	uint8 in_use;
	bool has_radius; /* is "radius" kept up?  Only inner products need it, and 0.1.0 had none. */
	uint8 unused[2];
	float radius; /* no member has been further from the centroid */
	uint32 head;  /* the first block */
	uint32 fill;  /* the blocks before this one are full */
	Coarse coarse;
	Fine fine;
} IvfList;

/* A slot of AREA_BLOCKS, followed by a SignBlock. */
typedef struct IvfBlock
{
	uint8 in_use;
	uint8 unused[3];
	uint32 list;
	uint32 next;	/* the list's next block, or NO_SLOT */
	uint32 members; /* a bit for each position that is taken */
} IvfBlock;

/* Return a list's centroid, whose bytes point into the list. */
static inline Code
ivf_centroid(const SideIndex *side, const IvfList *list)
{
	int8 *high = (int8 *) (list + 1);

	return (Code){list->coarse, list->fine, high, high + side->space.width};
}

/* Return a copy of a block, without its signs. */
static inline IvfBlock
ivf_read_head(Store *store, uint32 number)
{
	IvfBlock head;

	store_read(store, AREA_BLOCKS, number, 0, &head, sizeof(head));
	return head;
}

/* Return the L2 score of two whole codes, using the low bytes only if they are very close. */
static inline double
ivf_separation(int width, const Code *a, const Code *b)
{
	double score = code_score(METRIC_L2, width, a, b);

	if (unlikely(code_score_is_imprecise(METRIC_L2, score, &a->coarse, &b->coarse)))
		return code_fine_score(METRIC_L2, width, a, b);
	return score;
}

/* Report a cycle if following a list has taken more steps than there are blocks. */
static inline void
ivf_require_end(SideIndex *side, uint32 list, uint32 block, uint32 steps)
{
	if (steps > side->store.areas[AREA_BLOCKS].capacity)
		side_report_damage(side, AREA_BLOCKS, block, "List %u has no end.", list);
}

/* Workspace for adding vectors to lists: copies of a list and a block, and room for two points. */
typedef struct ListWriter
{
	SideIndex *side;
	IvfList *list;
	IvfBlock *block;
	double *work;
} ListWriter;

/* In ivf.c. */
extern ListWriter *ivf_make_writer(SideIndex *side);
extern void ivf_add_entry(ListWriter *writer, uint32 list, const Entry *entry);

extern void ivf_reserve(SideIndex *side, uint32 lists, int64 vectors);
extern void ivf_add_list(ListWriter *writer, uint32 list, const Code *centroid);

extern void ivf_walk_lists(SideIndex *side, SlotVisitor visit, void *arg);
extern int ivf_list_of(SideIndex *side, uint32 slot);

/* The centroids of a build, in local memory. */
typedef struct Centroids
{
	int count;
	Code *codes;
	double *skip_below; /* for each pair, a quarter of their L2 score; or NULL */
} Centroids;

/* In fit.c. */
extern Centroids ivf_fit(SideIndex *side, BuildInput *input, int count);
extern int ivf_nearest(const SideIndex *side, const Centroids *centroids, const Code *code);

/* In check.c and state.c. */
extern void ivf_check(SideIndex *side, CheckState *check);
extern uint64 ivf_fingerprint(SideIndex *side, const uint64 *digests, uint32 count);
extern const StateMethod ivf_state_method;

/* In search.c. */
extern Efforts ivf_efforts(const SideIndex *side, int64 wanted);
extern int ivf_min_width(const SideIndex *side, int64 wanted);
extern int ivf_search(SideIndex *side, const Target *target, int64 wanted, int count, Scored *found,
					  void **progress);

#endif /* PUSHIDX_IVF_IVF_H */
