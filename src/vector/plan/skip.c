/*
 * skip.c
 *	  The plan node "PushidxSkip", which sorts only the rows that come after an OFFSET.
 *
 * A window must number the rows that OFFSET will skip.  If they were sorted together with the page,
 * a near row that was found late would push one of an earlier page into this one.
 */
#include "postgres.h"

#include "vector/plan/skip.h"
#include "vector/plan/step.h"

/* The executor's state for the node. */
typedef struct SkipState
{
	Step step;
	int64 read; /* rows so far */
} SkipState;

static TupleTableSlot *
next_row(Step *step)
{
	SkipState *state = (SkipState *) step;
	TupleTableSlot *slot;

	while (!step->is_sorted && (slot = step_read(step, 0)) != NULL)
	{
		if (state->read++ < step_argument(step, 0))
			return slot;
		step_sort(step, slot);
	}
	return step_next_sorted(step);
}

static StepKind kind = {"PushidxSkip", sizeof(SkipState), next_row};

/* Return a path for the rows that OFFSET will skip, as they come, and then the others, sorted. */
Path *
skip_path(PlannerInfo *root, const Shape *shape, RelOptInfo *rel, Path *input)
{
	Path *path =
		step_path(&kind, rel, list_make1(input), shape->keys, list_make1(shape_offset(root)));

	step_cost_as_sort(root, path, input, shape->pathkeys);
	return path;
}

/* Register the node, when the library is loaded. */
void
skip_init(void)
{
	step_register(&kind);
}
