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

#include "access/genam.h"

#include "vector/index/shortlist.h"
#include "vector/math/code.h"
#include "vector/page/slot.h"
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
	NODE_COPY,	   /* hnsw: has no links, and hangs from a node with the same code */
	NODE_HALF_DEAD /* hnsw: VACUUM is taking it out of the graph */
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

typedef struct SideIndex SideIndex;
typedef struct BuildInput BuildInput;

typedef struct CheckState CheckState;
typedef struct StateMethod StateMethod;

/* The functions from "annotate" on are NULL in a method that has nothing to do there. */
typedef struct SideMethod
{
	const char *name;
	bool rotates;
	int64 stable_from; /* inserts count as drift if the fit saw fewer vectors than this */
	const StateMethod *state;

	/* Size the method's own areas, and return the size of its part of a node. */
	Size (*lay_out)(SideIndex *side);
	void (*build)(SideIndex *side, BuildInput *input);
	void (*insert)(SideIndex *side, Entry *entry, const float *vector);

	/* Free the nodes that have lost their TID. */
	void (*reclaim)(SideIndex *side);

	/* Fill its part of a node from the vector, and use that to give up early past a limit. */
	void (*annotate)(const SideIndex *side, SideNode *node, const float *vector);
	Bounds (*bound)(const SideIndex *side, const Target *target, const SideNode *node,
					double limit);

	/* The fewest nodes that a search should ask for; zero if the index can only be swept. */
	int (*min_width)(const SideIndex *side);

	/*
	 * For the sake of "wanted" rows, write to "found" the slots of up to "count" near nodes, in
	 * order, and return their number.
	 */
	int (*search)(SideIndex *side, const Target *target, int64 wanted, int count, Scored *found);

	/* Its share of the fingerprint, given the digest of each of the first so many slots. */
	uint64 (*fingerprint)(SideIndex *side, const uint64 *digests, uint32 count);

	/* Report damage to its own structure, and note which nodes have their place in it. */
	void (*check)(SideIndex *side, CheckState *check);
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

extern SideIndex *side_open(Relation index, bool building);
extern SideIndex *side_open_file(Relation index, Oid file, bool building);
extern bool side_is_odd(const SideIndex *side, Vector vector);
extern void side_fix_space(SideIndex *side, int dims, const float *centre);

/*
 * Call a function for each slot of an area that is in use, holding its page, until it says
 * stop.  It is expected to read about "length" bytes of each.
 */
typedef bool (*SlotVisitor)(SideIndex *side, uint32 slot, const void *data, void *arg);
extern uint32 side_walk(SideIndex *side, Area area, uint32 from, Size length, SlotVisitor visit,
						void *arg);

/* Raise an error about a slot, naming its block. */
#define side_report_damage(side, area, slot, ...)                                                  \
	store_report_damage(&(side)->store, store_block_of(&(side)->store, area, slot), __VA_ARGS__)

#endif /* PUSHIDX_INDEX_SIDE_INDEX_H */
