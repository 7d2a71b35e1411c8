/*
 * side_index.h
 *	  Side indexes: three ways to find near vectors, behind one interface.
 *
 * Every method keeps each vector as a node, with its row's TID and its code, so any index can be
 * swept, node by node, for an exact answer.  The method "exact" has only the nodes; "hnsw" links
 * the nodes into a graph, and "ivf" groups them in lists under centroids.
 *
 * A reader may follow a stale link to a slot that has been freed and used again.  That is harmless:
 * a node holds its TID and code together, and a row that was indexed after the reader's snapshot
 * was taken is invisible to the reader, as is a row that has taken over a dead row's TID.  See
 * ../README for the whole argument.
 */
#ifndef PUSHIDX_INDEX_SIDE_INDEX_H
#define PUSHIDX_INDEX_SIDE_INDEX_H

#include <math.h>

#include "access/genam.h"

#include "vector/index/keys.h"
#include "vector/index/shortlist.h"
#include "vector/math/code.h"
#include "vector/page/slot.h"
#include "vector/type/vector.h"

/* These numbers are stored in the metapage and in saved states. */
typedef enum MethodId
{
	METHOD_HNSW,
	METHOD_IVF,
	METHOD_EXACT
} MethodId;

#define NUM_METHODS (METHOD_EXACT + 1)

/* How an index trades size for speed.  These numbers are stored too. */
typedef enum Profile
{
	PROFILE_BALANCED,
	PROFILE_FAST,
	PROFILE_SMALL
} Profile;

#define NUM_PROFILES (PROFILE_SMALL + 1)

/* With fewer dimensions, four bits an element would tell too little, and save little. */
#define MIN_PACKED_DIMS 64

/* Do the nodes of such an index hold packed codes (math/nibbles.h) in place of high bytes? */
static inline bool
profile_packs(Profile profile, uint32 dims)
{
	return profile == PROFILE_SMALL && dims >= MIN_PACKED_DIMS;
}

#define MAX_M 100
#define MAX_EF_CONSTRUCTION 1000
#define MAX_LISTS 32768

/* The first byte of a node, as stored. */
typedef enum NodeKind
{
	NODE_FREE,
	NODE_PLAIN,	   /* an ordinary node */
	NODE_COPY,	   /* hnsw: has no links, and is chained to a node with the same code */
	NODE_HALF_DEAD /* hnsw: VACUUM is taking it out of the graph */
} NodeKind;

/* A slot of AREA_NODES.  The method's own part follows, and then the high bytes. */
typedef struct SideNode
{
	uint8 kind;			 /* a NodeKind */
	uint8 level;		 /* hnsw: of the graph; otherwise zero */
	ItemPointerData tid; /* invalid if it stands for no row; see node_tid() */
	Coarse coarse;
} SideNode;

/*
 * A slot of AREA_DETAILS: the part of the node of the same number that searches seldom need.  If
 * the codes are packed, the slot holds only the norm.
 */
typedef struct Details
{
	Fine fine;
	double norm; /* of the vector as it was given */
	int8 low[FLEXIBLE_ARRAY_MEMBER];
} Details;

/* An odd row is one that has no distance to anything, and so has no node.  These are stored. */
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

/*
 * The contents of a node's two slots, in local memory.  This is unrelated to Meta.entry, the node
 * at which a search of a graph begins.
 */
typedef struct Entry
{
	SideNode *node;
	Details *details;
	Code code;	  /* its bytes point into the node and the details, unless the node packs them */
	Code whole;	  /* set by entry_fill(): the same, or what it was reduced from */
	RowKeys keys; /* of the row's filter columns */
} Entry;

/* The share of the true neighbours that searches with some effort missed, in 65,535ths. */
typedef struct CurvePoint
{
	uint16 effort; /* zero past the end of a curve */
	uint16 misses;
} CurvePoint;

#define CURVE_POINTS 12

/* The result of calibrating, as stored; see calibration.h. */
typedef struct Calibration
{
	int64 removed;	  /* Meta.removed when the curves were last made afresh */
	uint32 capacity;  /* of AREA_NODES, on average over the queries */
	uint32 vectors;	  /* that were counted last */
	uint32 attempted; /* the capacity when queries were last added, or were about to be */
	float queries;	  /* how many the curves were worth at that capacity */
	CurvePoint few_rows[CURVE_POINTS];
	CurvePoint many_rows[CURVE_POINTS];
} Calibration;

/* The second slot of AREA_CENTRE.  An index that lacks the slot reads as all zeroes. */
typedef struct Notes
{
	Calibration calibration;
	int64 renewed; /* inserts since the fit that were new versions of rows with the same vector */
} Notes;

/* The range of a method's effort, for some number of rows. */
typedef struct Efforts
{
	int least; /* that is worth trying */
	int usual; /* what ordinary data needs for the default recall */
	int most;  /* beyond this a sweep is better; zero if the index can only be swept */
} Efforts;

/* What a calibration asks of the searches that it tries. */
typedef struct Trial
{
	int effort;	   /* to use whatever the settings say, or zero */
	double hidden; /* nodes with this very score are passed over, as being the query itself */
} Trial;

#define NO_TRIAL ((Trial){0, NAN})

typedef struct SideIndex SideIndex;
typedef struct BuildInput BuildInput;
typedef struct Selection Selection;

typedef struct CheckState CheckState;
typedef struct StateMethod StateMethod;

/* What a method implements.  The functions from "annotate" on may be NULL. */
typedef struct SideMethod
{
	const char *name;
	bool rotates;			  /* are its codes centred and rotated? */
	bool uses_sketches;		  /* does it want them, where the profile and the dimensions allow? */
	bool width_is_effort;	  /* does search() find the same nodes however many rows are wanted? */
	int64 stable_from;		  /* inserts count as drift if the fit saw fewer vectors than this */
	const StateMethod *state; /* how it saves and adopts its fit */

	/*
	 * lay_out() sizes the method's own areas, and returns the size of its part of a node.  build()
	 * fills an empty index from an input that has at least one vector.  insert() adds one node,
	 * while other inserters, readers and VACUUM may be running.
	 */
	Size (*lay_out)(SideIndex *side);
	void (*build)(SideIndex *side, BuildInput *input);
	void (*insert)(SideIndex *side, Entry *entry, const float *vector);

	/* Free the nodes that have lost their TID. */
	void (*reclaim)(SideIndex *side);

	/*
	 * annotate() fills the method's part of a node from the vector.  bound() uses that part to
	 * bound a distance, and may stop early once the lower bound is past "limit".
	 */
	void (*annotate)(const SideIndex *side, SideNode *node, const float *vector);
	Bounds (*bound)(const SideIndex *side, const Target *target, const SideNode *node,
					double limit);

	/*
	 * For a search that wants this many rows, efforts() gives the range to calibrate, and
	 * min_width() the fewest nodes to ask for, or zero if the index must be swept.
	 */
	Efforts (*efforts)(const SideIndex *side, int64 wanted);
	int (*min_width)(const SideIndex *side, int64 wanted);

	/*
	 * Write the slots of up to "count" near nodes to "found", nearest first, and return their
	 * number.  "wanted" is how many rows the caller needs.  *progress is NULL at first.  The method
	 * may leave there, in the current memory context, what lets it widen this search later instead
	 * of repeating it.
	 */
	int (*search)(SideIndex *side, const Target *target, int64 wanted, int count, Scored *found,
				  void **progress);

	/*
	 * Like search(), among the nodes of a complete selection, in an index that has sketches.  This
	 * looks at all of them, and hardly ever misses one.  If it finds too few, a sweep must be made.
	 */
	int (*sift)(SideIndex *side, const Target *target, const Selection *selection, int count,
				Scored *found, void **progress);

	/*
	 * Has the node that was just inserted the same vector as another?  This may overlook one.  It
	 * serves to count renewals when the row's previous version is not at hand.
	 */
	bool (*has_twin)(SideIndex *side, uint32 slot);

	/*
	 * Return a hash of the method's own structure for fingerprint(), given the code_digest() of
	 * each of the first "count" slots.
	 */
	uint64 (*fingerprint)(SideIndex *side, const uint64 *digests, uint32 count);

	/*
	 * Report damage to the method's own structure, and call check_place() for each node that a
	 * search could find in it.
	 */
	void (*check)(SideIndex *side, CheckState *check);
} SideMethod;

/* One process's handle on a side index.  It is opened for each scan or insert. */
struct SideIndex
{
	Store store;
	const SideMethod *method;
	VectorFormat format; /* of the indexed column */
	Space space;		 /* with no dimensions until the index has had a vector */
	int nkeys;			 /* of each row's filter columns */
	bool packed;		 /* see profile_packs() */
	int sketch_bits;	 /* for each element, or zero if there are no sketches */
	Size code_offset;	 /* of the high bytes, or the packed code, within a node */
	int64 comparisons;	 /* of codes so far, for EXPLAIN ANALYZE */
	int64 guesses;		 /* from sketches, likewise */
	Notes notes;		 /* as they were when the index was opened */
	Trial trial;
	bool scores_finely;	 /* must node_score() always use the fine codes? */
	uint32 last_written; /* the slot of the node that this handle last stored */
};

extern const SideMethod *const side_methods[NUM_METHODS];
extern const SideMethod exact_method;
extern const SideMethod hnsw_method;
extern const SideMethod ivf_method;

extern SideIndex *side_open(Relation index, bool building);
extern SideIndex *side_open_file(Relation index, Oid file, bool building);
extern bool side_is_odd(const SideIndex *side, Vector vector);
extern void side_fix_space(SideIndex *side, int dims, const float *centre);
extern PageEdit side_edit_notes(SideIndex *side);

/* A callback that side_walk() calls with a slot's contents.  It returns false to stop the walk. */
typedef bool (*SlotVisitor)(SideIndex *side, uint32 slot, const void *data, void *arg);
extern uint32 side_walk(SideIndex *side, Area area, uint32 from, Size length, SlotVisitor visit,
						void *arg);

/* Raise an error about a slot, naming its block. */
#define side_report_damage(side, area, slot, ...)                                                  \
	store_report_damage(&(side)->store, store_block_of(&(side)->store, area, slot), __VA_ARGS__)

#endif /* PUSHIDX_INDEX_SIDE_INDEX_H */
