/*
 * sketches.c
 *	  Storing the nodes' sketches, and guessing scores from them.
 */
#include "postgres.h"

#include "vector/index/sketches.h"

/* Make room for the sketches of this many nodes. */
void
sketches_reserve(SideIndex *side, uint64 nodes)
{
	if (sketches_exist(side))
		store_reserve(&side->store, AREA_SKETCHES, nodes);
}

bool
sketches_have_room(const SideIndex *side, uint32 slot)
{
	return !sketches_exist(side) || slot < side->store.areas[AREA_SKETCHES].capacity;
}

/* Write the sketch of a node that no other process can be writing. */
void
sketches_write(SideIndex *side, uint32 slot, const Code *code)
{
	PageEdit edit;

	if (!sketches_exist(side))
		return;
	edit = store_edit(&side->store, AREA_SKETCHES, slot);
	sketch_encode(side->space.width, side->sketch_bits, code, (Sketch *) edit.data);
	store_commit(edit);
}

/* Is the sketch that is stored for a node that of this code? */
bool
sketches_match(SideIndex *side, uint32 slot, const Code *code)
{
	Size size = side->store.areas[AREA_SKETCHES].slot_size;
	Sketch *expected;
	View view;
	bool same;

	if (!sketches_exist(side))
		return true;
	expected = palloc(size);
	sketch_encode(side->space.width, side->sketch_bits, code, expected);
	view = store_view(&side->store, AREA_SKETCHES, slot);
	same = memcmp(view.data, expected, size) == 0;
	store_release(view);
	pfree(expected);
	return same;
}

/* Allocate a target, for sketches_aim() to fill in any number of times. */
SketchTarget
sketches_make_target(const SideIndex *side)
{
	return (SketchTarget){.high = palloc(sketch_elements(side->space.width, side->sketch_bits))};
}

/* Aim a target at a code, whose local_metric() is given. */
void
sketches_aim(const SideIndex *side, Metric metric, const Code *code, SketchTarget *target)
{
	sketch_aim(side->space.width, side->sketch_bits, metric, code, target);
}

/* Start to fetch a batch's sketches into the CPU's cache. */
void
sketches_fetch(SideIndex *side, SketchBatch *batch)
{
	store_prefetch_all(&side->store, AREA_SKETCHES, batch->slots, batch->count, batch->places);
}

/* Guess what node_score() would be, given a sketch's product with the target. */
static inline double
guess(const SideIndex *side, const SketchTarget *target, const Sketch *sketch, int32 dot)
{
	double score = sketch_score(target, sketch, dot);

	if (unlikely(side->space.metric == METRIC_IP && target->metric != METRIC_IP))
		return code_inverse_score(score, target->squares, (double) sketch->length * sketch->length);
	return score;
}

static pg_noinline double
guess_locked(SideIndex *side, const SketchTarget *target, uint32 slot)
{
	View view = store_view(&side->store, AREA_SKETCHES, slot);
	const Sketch *sketch = (const Sketch *) view.data;
	const uint8 *levels = sketch->levels;
	double score;
	int32 dot;

	kernel->dot_sketches(&levels, 1, target->bytes, target->bits, target->high, &dot);
	score = guess(side, target, sketch, dot);
	store_release(view);
	return score;
}

/* Fill in the guesses of a batch that has been fetched. */
void
sketches_guess(SideIndex *side, const SketchTarget *target, SketchBatch *batch)
{
	const uint8 *levels[MAX_SKETCH_BATCH];
	int32 dots[MAX_SKETCH_BATCH];
	uint8 doubtful[MAX_SKETCH_BATCH];
	int ndoubtful;

	/* Where there is nothing to read without a pin, any bytes will do for the kernel. */
	for (int i = 0; i < batch->count; i++)
		levels[i] = batch->places[i].data != NULL ? ((const Sketch *) batch->places[i].data)->levels
												  : (const uint8 *) target->high;
	kernel->dot_sketches(levels, batch->count, target->bytes, target->bits, target->high, dots);
	for (int i = 0; i < batch->count; i++)
	{
		const Sketch *sketch = (const Sketch *) batch->places[i].data;

		/* A sketch of no length may lie on a zeroed page, which a read under the lock reports. */
		if (sketch != NULL)
			batch->guesses[i] = likely(sketch->length != 0)
									? guess(side, target, sketch, dots[i])
									: guess_locked(side, target, batch->slots[i]);
	}

	ndoubtful = store_confirm_all(&side->store, batch->places, batch->count, doubtful);
	for (int i = 0; i < ndoubtful; i++)
		batch->guesses[doubtful[i]] = guess_locked(side, target, batch->slots[doubtful[i]]);
	side->guesses += batch->count;
}
