/*
 * node.h
 *	  Nodes: reading, writing and scoring the vectors of a side index.
 *
 * A node is a slot of AREA_NODES and the slot of AREA_DETAILS that has the same number.  The
 * details, the keys of any filter columns (columns.h) and any sketch (sketches.h) are written
 * first, so a reader that finds the node in use also finds them.
 *
 * If the index packs its codes, an Entry or a LocalCode holds a reduced code with its bytes spread
 * out, and so is used like any other.  Only node_code() returns a code that is still packed.
 *
 * A score orders nodes roughly as their distances do, lowest first; see math/code.h.
 */
#ifndef PUSHIDX_INDEX_NODE_H
#define PUSHIDX_INDEX_NODE_H

#include <math.h>

#include "vector/index/side_index.h"

/* This bit of a node's TID, which no offset number has, says that the row is dead to everyone. */
#define DEAD_MARK 0x8000

/* The CPU fetches the rest of a longer node by itself, once this much has been asked for. */
#define NODE_PREFETCH_BYTES 1024

/* A node's code in local memory.  Its low bytes are fetched when they are first needed. */
typedef struct LocalCode
{
	Code code;
	uint32 lacks_low; /* the node's slot, or NO_SLOT once the code is whole */
	bool for_links;	  /* is it a node that is being linked, and not a query? */
} LocalCode;

extern Entry *entry_make(const SideIndex *side);
extern void entry_fill(const SideIndex *side, Entry *entry, ItemPointer tid, const float *vector,
					   const RowKeys *keys);
extern void entry_load(SideIndex *side, Entry *entry, uint32 slot);
extern bool entry_is_sound(const SideIndex *side, const Entry *entry);
extern void node_reserve(SideIndex *side, uint64 count);
extern void node_write(SideIndex *side, uint32 slot, const Entry *entry);
extern uint32 node_add(SideIndex *side, const Entry *entry);
extern SideNode node_read(SideIndex *side, uint32 slot);
extern void node_mark_dead(SideIndex *side, uint32 slot, ItemPointerData tid, int64 reclaimed);
extern void node_free(SideIndex *side, uint32 slot);
extern uint64 node_digest(SideIndex *side, uint32 slot, const SideNode *node);
extern Code code_make(const SideIndex *side);
extern uint64 code_digest(const SideIndex *side, const Code *code);
extern void local_code_copy(const SideIndex *side, LocalCode *local, const SideNode *node,
							uint32 slot);
extern void local_code_load(SideIndex *side, LocalCode *local, uint32 slot);
extern void local_code_complete(SideIndex *side, LocalCode *local);
extern double node_fine_score(SideIndex *side, LocalCode *local, const Code *code, uint32 slot);

static inline bool
node_has_row(const SideNode *node)
{
	return node->kind != NODE_FREE && ItemPointerIsValid(&node->tid);
}

static inline bool
node_is_marked_dead(const SideNode *node)
{
	return (node->tid.ip_posid & DEAD_MARK) != 0;
}

/* Return the TID of a node's row, whether or not it is marked dead. */
static inline ItemPointerData
node_tid(const SideNode *node)
{
	ItemPointerData tid = node->tid;

	tid.ip_posid &= ~DEAD_MARK;
	return tid;
}

/* Return how much to prefetch of a node that is to be scored. */
static inline Size
node_prefetch_size(const SideIndex *side)
{
	return Min(side->store.areas[AREA_NODES].slot_size, NODE_PREFETCH_BYTES);
}

static inline void
node_prefetch(SideIndex *side, uint32 slot)
{
	store_prefetch(&side->store, AREA_NODES, slot, node_prefetch_size(side));
}

/* Return the method's part of a node. */
static inline void *
node_own_part(const SideNode *node)
{
	return (char *) node + sizeof(SideNode);
}

/* Return a node's coarse code, whose bytes point into the node. */
static inline Code
node_code(const SideIndex *side, const SideNode *node)
{
	if (side->packed)
		return (Code){.coarse = node->coarse, .nibbles = (const uint8 *) node + side->code_offset};
	return (Code){.coarse = node->coarse, .high = (int8 *) node + side->code_offset};
}

/*
 * Return the metric by which a LocalCode is compared.  An inner product is no distance, and a graph
 * that is linked by it leads only to a few long vectors.  So links are chosen by the L2 distance
 * between the vectors' inverses, x / |x|^2 (Zhou and others, 2019).  The long vectors, which are
 * the answers, are then near each other and to all the rest.
 */
static inline Metric
local_metric(const SideIndex *side, const LocalCode *local)
{
	return local->for_links ? METRIC_L2 : side->space.metric;
}

/* Turn a score by local_metric() into that of the inverses, if it is those that count. */
static inline double
local_adjust(const SideIndex *side, const LocalCode *local, const Code *code, double score)
{
	if (local->for_links && side->space.metric == METRIC_IP)
		return code_inverse_score(score, coarse_squared_length(&local->code.coarse),
								  coarse_squared_length(&code->coarse));
	return score;
}

/* Must the score of two coarse codes give way to that of the fine ones?  Packed codes have none. */
static inline bool
needs_fine_score(const SideIndex *side, Metric metric, double score, const Code *a, const Code *b)
{
	return (side->scores_finely ||
			code_score_is_imprecise(metric, score, &a->coarse, &b->coarse)) &&
		   !side->packed;
}

/*
 * Score a node's coarse code against a LocalCode.  If the two vectors are too close for their
 * coarse codes to give a meaningful score, use the fine codes, which locks pages of AREA_DETAILS.
 */
static inline double
node_score(SideIndex *side, LocalCode *local, const Code *code, uint32 slot)
{
	Metric metric = local_metric(side, local);
	double score = code_score(metric, side->space.width, &local->code, code);

	side->comparisons++;
	if (unlikely(needs_fine_score(side, metric, score, &local->code, code)))
		score = node_fine_score(side, local, code, slot);
	return local_adjust(side, local, code, score);
}

/* Score the node in a slot, under its page's lock.  Returns false unless it has a row. */
static inline bool
node_score_row(SideIndex *side, LocalCode *local, uint32 slot, double *score)
{
	View view = store_view(&side->store, AREA_NODES, slot);
	const SideNode *node = (const SideNode *) view.data;
	bool has_row = node_has_row(node);

	if (has_row)
	{
		Code code = node_code(side, node);

		*score = node_score(side, local, &code, slot);
	}
	store_release(view);
	return has_row;
}

/*
 * Return the node that an UnpinnedRead points at.  Returns NULL if the slot may not be read without
 * a pin, or does not seem to hold a plain node.
 */
static inline const SideNode *
node_unpinned(const SideIndex *side, UnpinnedRead unpinned)
{
	const SideNode *node = (const SideNode *) unpinned.data;

	return unpinned_is_readable(&side->store, AREA_NODES, unpinned) && node->kind == NODE_PLAIN
			   ? node
			   : NULL;
}

/*
 * Like node_score(), for a node that node_unpinned() returned.  This ends with unpinned_confirm(),
 * which also covers whatever the caller has read of the node.  Returns false if the node must be
 * scored under its lock after all.
 */
static inline bool
node_score_unpinned(SideIndex *side, const LocalCode *local, UnpinnedRead unpinned, double *score)
{
	Metric metric = local_metric(side, local);
	Code code = node_code(side, (const SideNode *) unpinned.data);

	*score = code_score(metric, side->space.width, &local->code, &code);
	if (unlikely(needs_fine_score(side, metric, *score, &local->code, &code) || isnan(*score) ||
				 !unpinned_confirm(&side->store, unpinned)))
		return false;
	*score = local_adjust(side, local, &code, *score);
	side->comparisons++;
	return true;
}

#endif /* PUSHIDX_INDEX_NODE_H */
