/*
 * sketch.h
 *	  A vector in a byte for each dimension, and what that proves about its distance from another.
 *
 * No tree can tell embeddings apart, so a row meets each sketch under its key.  What makes that
 * quick is to stop early: at a checkpoint, the rest of a product of two unit vectors is at most
 * the product of what is left of their lengths.  Most comparisons end at the first one, so the
 * bytes up to there, the head, are stored apart from the tail.
 */
#ifndef PUSHIDX_INDEX_SKETCH_H
#define PUSHIDX_INDEX_SKETCH_H

#include "vector/math/distance.h"
#include "vector/type/vector.h"

#define SKETCH_CHECKPOINTS 2

/* How vectors of some length are sketched and compared.  It has no padding. */
typedef struct SketchForm
{
	Metric metric;
	int32 dims;							/* zero if there are no vectors */
	int32 ends[SKETCH_CHECKPOINTS + 1]; /* of the head, the next stretch and the whole code */
} SketchForm;

/* The vector is about norm * scale * code. */
typedef struct Sketch
{
	float norm; /* zero if nothing is known of it */
	float scale;
	float error; /* this and the rests are shares of the norm */
	float rests[SKETCH_CHECKPOINTS];
	float radius; /* for a guard: how far away a row's vector may be */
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

/* Fill in a zeroed head and the tail that follows it.  False if no vector is at any distance. */
extern bool sketch_draw(const SketchForm *form, Vector vector, Sketch *sketch);

/* May the row's vector lie within the guard's radius? */
extern bool sketch_admits(const SketchForm *form, const Sketch *guard, const int8 *tail,
						  const Sketch *row);

#endif /* PUSHIDX_INDEX_SKETCH_H */
