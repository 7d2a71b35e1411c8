/*
 * side_index.h
 *	  Side indexes: three ways to find near vectors, behind one interface.
 *
 * Every method keeps each vector as a node, with its row's TID and its code, so any of them
 * can be swept for an exact answer.  "exact" is no more than that; "hnsw" links the nodes, and
 * "ivf" files them under centroids.
 *
 * A reader may follow a stale link to a slot that has been freed and used again.  That is
 * harmless: a node holds its TID and code together, and a row that was indexed after the
 * reader's snapshot was taken is invisible to it.  So is one that has taken over a dead row's
 * TID.  Readers take no lock that VACUUM waits for, so a standby needs nothing more: the heap's
 * own records cancel any query that could still see a row before its node is touched.
 */
#ifndef PUSHIDX_INDEX_SIDE_INDEX_H
#define PUSHIDX_INDEX_SIDE_INDEX_H

#include <math.h>

#include "access/genam.h"

#include "vector/index/shortlist.h"
#include "vector/math/code.h"
#include "vector/page/store.h"
#include "vector/type/vector.h"

/* Stored. */
typedef enum MethodId
{
	METHOD_HNSW,
	METHOD_IVF,
	METHOD_EXACT
} MethodId;

#define NUM_METHODS (METHOD_EXACT + 1)
#define MAX_M 100
#define MAX_EF_CONSTRUCTION 1000
#define MAX_LISTS 32768

typedef enum NodeKind
{
	NODE_FREE,
	NODE_PLAIN,
	NODE_COPY,	/* hnsw: has no links, and hangs from a node with the same code */
	NODE_DOOMED /* hnsw: VACUUM is taking it out of the graph */
} NodeKind;

/* A slot of AREA_NODES.  The method's own part follows, and then the high bytes. */
typedef struct SideNode
{
	uint8 kind;
	uint8 level;
	ItemPointerData tid; /* invalid if it stands for no row */
	Coarse coarse;
} SideNode;

/* A slot of AREA_DETAILS. */
typedef struct Details
{
	Fine fine;
	double norm; /* of the vector as it was given */
	int8 low[FLEXIBLE_ARRAY_MEMBER];
} Details;

typedef enum OddKind
{
	ODD_FREE,
	ODD_ZERO, /* a zero vector under cosine, whose distances are NaN */
	ODD_NULL
} OddKind;

/* A slot of AREA_ODD_ROWS. */
typedef struct OddRow
{
	uint8 kind;
	uint8 unused;
	ItemPointerData tid;
} OddRow;

/* A vector on its way in: the contents of its two slots. */
typedef struct Entry
{
	SideNode *node;
	Details *details;
	Code code; /* points into them */
} Entry;

/* A node's code in local memory.  Its low bytes are fetched when they are first needed. */
typedef struct HeldCode
{
	Code code;
	uint32 lacks_low; /* the node's slot, or NO_SLOT once the code is whole */
} HeldCode;

typedef struct SideIndex SideIndex;
typedef struct Feed Feed;

typedef struct Checking Checking;
typedef struct StateMethod StateMethod;

/* The functions from "annotate" on are NULL in a method that has nothing to do there. */
typedef struct SideMethod
{
	const char *name;
	bool rotates;
	int64 settles_at; /* inserts count as drift if the fit saw fewer vectors than this */
	const StateMethod *state;

	/* Size the method's own areas, and return the size of its part of a node. */
	Size (*lay_out)(SideIndex *side);
	void (*build)(SideIndex *side, Feed *feed);
	void (*insert)(SideIndex *side, Entry *entry, const float *vector);

	/* Free the nodes that have lost their TID. */
	void (*reclaim)(SideIndex *side);

	/* Fill its part of a node from the vector, and use that to give up early past a limit. */
	void (*annotate)(const SideIndex *side, SideNode *node, const float *vector);
	Bounds (*bound)(const SideIndex *side, const Target *target, const SideNode *node,
					double limit);

	/* The fewest nodes that a search should ask for; zero if the index can only be swept. */
	int (*breadth)(const SideIndex *side);

	/*
	 * For the sake of "wanted" rows, write to "found" the slots of up to "count" near nodes, in
	 * order, and return their number.
	 */
	int (*search)(SideIndex *side, const Target *target, int64 wanted, int count, Scored *found);

	/* Its share of the fingerprint, given the digest of each of the first so many slots. */
	uint64 (*fingerprint)(SideIndex *side, const uint64 *digests, uint32 count);

	/* Report damage to its own structure, and note which nodes have their place in it. */
	void (*check)(SideIndex *side, Checking *checking);
} SideMethod;

struct SideIndex
{
	Store store;
	const SideMethod *method;
	VectorFormat format;
	Space space;	  /* with no dimensions until the index has had a vector */
	Size code_offset; /* in a node */
	int64 comparisons;
};

extern const SideMethod *const side_methods[NUM_METHODS];
extern const SideMethod exact_method;
extern const SideMethod hnsw_method;
extern const SideMethod ivf_method;

/* side_index.c */
extern SideIndex *side_open(Relation index, bool building);
extern SideIndex *side_open_file(Relation index, Oid file, bool building);
extern bool side_is_odd(const SideIndex *side, Vector vector);
extern void side_fix_space(SideIndex *side, int dims, const float *centre);
extern void side_add_odd_row(SideIndex *side, ItemPointer tid, OddKind kind);
extern void side_insert(SideIndex *side, ItemPointer tid, const Vector *vector);

/* length.c */
extern bool side_can_compare(SideIndex *side, int dims);
extern Vector side_read_vector(const SideIndex *side, Datum datum);
extern Vector side_read_newcomer(SideIndex *side, Datum datum);
extern SideIndex *side_begin_writing(Relation index, Oid file);
extern void side_end_writing(SideIndex *side);
extern SideIndex *side_add_row(Relation index, Oid file, ItemPointer tid, Datum datum, bool isnull);

/* node.c */
extern Entry *entry_make(const SideIndex *side);
extern void entry_fill(const SideIndex *side, Entry *entry, ItemPointer tid, const float *vector);
extern void entry_load(SideIndex *side, Entry *entry, uint32 slot);
extern void node_reserve(SideIndex *side, uint64 count);
extern void node_write(SideIndex *side, uint32 slot, const Entry *entry);
extern uint32 node_add(SideIndex *side, const Entry *entry);
extern SideNode node_read(SideIndex *side, uint32 slot);
extern void node_free(SideIndex *side, uint32 slot);
extern uint64 node_digest(SideIndex *side, uint32 slot, const SideNode *node);
extern Code code_make(const SideIndex *side);
extern uint64 code_digest(const SideIndex *side, const Code *code);
extern void held_copy(const SideIndex *side, HeldCode *held, const SideNode *node, uint32 slot);
extern void held_load(SideIndex *side, HeldCode *held, uint32 slot);
extern void held_complete(SideIndex *side, HeldCode *held);
extern double node_fine_score(SideIndex *side, HeldCode *held, const Code *code, uint32 slot);

static inline bool
node_has_row(const SideNode *node)
{
	return node->kind != NODE_FREE && ItemPointerIsValid(&node->tid);
}

static inline void *
node_own_part(const SideNode *node)
{
	return (char *) node + sizeof(SideNode);
}

/* Its coarse code, where it lies. */
static inline Code
node_code(const SideIndex *side, const SideNode *node)
{
	return (Code){.coarse = node->coarse, .high = (int8 *) node + side->code_offset};
}

/* The score against a node's coarse code, or its fine one if they are too close to tell. */
static inline double
node_score(SideIndex *side, HeldCode *held, const Code *code, uint32 slot)
{
	Metric metric = side->space.metric;
	double score = code_score(metric, side->space.width, &held->code, code);

	side->comparisons++;
	if (unlikely(code_score_is_blurred(metric, score, &held->code.coarse, &code->coarse)))
		return node_fine_score(side, held, code, slot);
	return score;
}

/* The node that was glimpsed, if it seems a plain one and may be read there; else NULL. */
static inline const SideNode *
node_peek(const SideIndex *side, Glimpse glimpse)
{
	const SideNode *node = (const SideNode *) glimpse.data;

	return store_may_peek(&side->store, AREA_NODES, glimpse) && node->kind == NODE_PLAIN ? node
																						 : NULL;
}

/* Its node_score(), which confirms all that was read of it.  False if it must be viewed after all.
 */
static inline bool
node_peek_score(SideIndex *side, const HeldCode *held, Glimpse glimpse, double *score)
{
	Metric metric = side->space.metric;
	Code code = node_code(side, (const SideNode *) glimpse.data);

	*score = code_score(metric, side->space.width, &held->code, &code);
	if (unlikely(code_score_is_blurred(metric, *score, &held->code.coarse, &code.coarse) ||
				 isnan(*score) || !store_confirm(&side->store, glimpse)))
		return false;
	side->comparisons++;
	return true;
}

/*
 * Call a function for each slot of an area that is in use, holding its page, until it says
 * stop.  It is expected to read about "length" bytes of each.
 */
typedef bool (*SlotVisitor)(SideIndex *side, uint32 slot, const void *data, void *arg);
extern void side_walk(SideIndex *side, Area area, uint32 from, Size length, SlotVisitor visit,
					  void *arg);

/* Raise an error about a slot, naming its block. */
#define side_report_damage(side, area, slot, ...)                                                  \
	store_report_damage(&(side)->store, store_block_of(&(side)->store, area, slot), __VA_ARGS__)

/* census.c */
extern int64 side_count_odd_rows(SideIndex *side, OddKind kind);
extern bool side_has_vectors(SideIndex *side);
extern int64 side_count_vectors(SideIndex *side);
extern int64 side_most_vectors(const SideIndex *side);
extern int64 side_drifting_inserts(const SideIndex *side, int64 vectors);

/* fingerprint.c */
extern uint64 side_fingerprint(SideIndex *side);

/* vacuum.c */
extern void side_remove_rows(SideIndex *side, IndexBulkDeleteCallback is_dead, void *arg,
							 IndexBulkDeleteResult *stats);
extern void side_reclaim(SideIndex *side);
extern void side_reclaim_slots(SideIndex *side);

#endif /* PUSHIDX_INDEX_SIDE_INDEX_H */
