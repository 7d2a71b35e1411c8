/*
 * sketch.h
 *	  Sketches: vectors reduced to a byte per dimension, which can prove two vectors far apart.
 *
 * No tree separates high-dimensional vectors well, so a row is compared with every sketch under its
 * key.  The comparison is quick because it can stop at a "checkpoint", a fixed point part of the
 * way through the dimensions.  There, the rest of the dot product of two unit vectors is at most
 * the product of the norms of their remaining dimensions.  Most comparisons end at the first
 * checkpoint, so the bytes up to there, the head, are stored apart from the tail.
 */
#ifndef PUSHIDX_INDEX_SKETCH_H
#define PUSHIDX_INDEX_SKETCH_H

#include "vector/math/distance.h"
#include "vector/type/vector.h"

#define SKETCH_CHECKPOINTS 2

/*
 * How vectors with a given number of dimensions are sketched and compared.  This struct is part of
 * a Shape, which is compared by its bytes, so it must have no padding.
 */
typedef struct SketchForm
{
	Metric metric;
	int32 dims;							/* zero if there are no vectors */
	int32 ends[SKETCH_CHECKPOINTS + 1]; /* where each checkpoint is, and the code's end */
} SketchForm;

/* A vector, which is approximately norm * scale * code. */
typedef struct Sketch
{
	float norm; /* zero if the vector could not be sketched */
	float scale;
	float error;					 /* length of what the code misses, as a share of the norm */
	float rests[SKETCH_CHECKPOINTS]; /* length after each checkpoint, likewise */
	float radius;					 /* for a guard: how far away a row's vector may be */
	int8 code[FLEXIBLE_ARRAY_MEMBER];
} Sketch;

extern SketchForm sketch_form(Metric metric, int dims);

static inline Size
sketch_head_size(const SketchForm *form)
{
	return form->dims > 0 ? sizeof(Sketch) + form->ends[0] : 0;
}

static inline Size
sketch_tail_size(const SketchForm *form)
{
	return form->ends[SKETCH_CHECKPOINTS] - form->ends[0];
}

extern bool sketch_build(const SketchForm *form, Vector vector, Sketch *sketch);
extern bool sketch_admits(const SketchForm *form, const Sketch *guard, const int8 *tail,
						  const Sketch *row);

#endif /* PUSHIDX_INDEX_SKETCH_H */
