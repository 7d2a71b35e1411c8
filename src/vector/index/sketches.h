/*
 * sketches.h
 *	  Storing the nodes' sketches, and guessing scores from them.
 *
 * If an index has sketches (math/sketch.h), it keeps each node's in AREA_SKETCHES, under the
 * node's number.  That area is a tenth of the index, so it stays in the CPU's cache and in
 * shared buffers when the rest does not.  A sketch is written before its node, and stays after the
 * node is freed.
 */
#ifndef PUSHIDX_INDEX_SKETCHES_H
#define PUSHIDX_INDEX_SKETCHES_H

#include "vector/index/side_index.h"
#include "vector/math/sketch.h"

#define MAX_SKETCH_BATCH 256

/*
 * Some nodes whose scores are to be guessed.  The caller fills in the slots, calls
 * sketches_fetch(), does something else while the memory arrives, and then calls sketches_guess().
 */
typedef struct SketchBatch
{
	int count;
	uint32 slots[MAX_SKETCH_BATCH];
	UnpinnedRead places[MAX_SKETCH_BATCH];
	double guesses[MAX_SKETCH_BATCH];
} SketchBatch;

static inline bool
sketches_exist(const SideIndex *side)
{
	return side->sketch_bits > 0;
}

extern void sketches_reserve(SideIndex *side, uint64 nodes);
extern bool sketches_have_room(const SideIndex *side, uint32 slot);
extern void sketches_write(SideIndex *side, uint32 slot, const Code *code);
extern bool sketches_match(SideIndex *side, uint32 slot, const Code *code);

extern SketchTarget sketches_make_target(const SideIndex *side);
extern void sketches_aim(const SideIndex *side, Metric metric, const Code *code,
						 SketchTarget *target);
extern void sketches_fetch(SideIndex *side, SketchBatch *batch);
extern void sketches_guess(SideIndex *side, const SketchTarget *target, SketchBatch *batch);

#endif /* PUSHIDX_INDEX_SKETCHES_H */
