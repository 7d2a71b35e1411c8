/*
 * step.h
 *	  What is common to the plan nodes that we put above the custom scan.
 *
 * Such a "step" returns rows of its inputs unchanged.  It only chooses them, and their order.
 */
#ifndef PUSHIDX_PLAN_STEP_H
#define PUSHIDX_PLAN_STEP_H

#include "nodes/pathnodes.h"
#include "utils/tuplesort.h"

#include "vector/type/nearest.h"

/* The executor's state for a step.  A kind's own fields follow, and are zero as each run begins. */
typedef struct Step
{
	NearestStep common;
	const struct StepKind *kind;
	List *arguments;		/* ExprStates */
	MemoryContext context;	/* of one run */
	Tuplesortstate *sorter; /* NULL until a row is sorted */
	TupleTableSlot *sorted; /* the row that the sorter last returned */
	bool is_sorted;
} Step;

/* One kind of step. */
typedef struct StepKind
{
	const char *name;
	Size size;							 /* of its state, which begins with a Step */
	TupleTableSlot *(*next)(Step *step); /* returns the next row, or NULL at the end */

	/* step_register() fills these in. */
	CustomPathMethods path_methods;
	CustomScanMethods scan_methods;
	CustomExecMethods exec_methods;
} StepKind;

extern void step_register(StepKind *kind);
extern Path *step_path(const StepKind *kind, RelOptInfo *rel, List *inputs, List *keys,
					   List *arguments);
extern void step_cost_as_sort(PlannerInfo *root, Path *path, Path *input, List *pathkeys);

extern TupleTableSlot *step_read(Step *step, int input);
extern TupleTableSlot *step_hold(Step *step, TupleTableSlot *row);
extern int64 step_argument(Step *step, int n);
extern List *step_keys(const Step *step);
extern void step_sort(Step *step, TupleTableSlot *row);
extern TupleTableSlot *step_next_sorted(Step *step);

/* Return the description of the first input's rows. */
static inline TupleDesc
step_columns(const Step *step)
{
	return step->common.scan.ss.ss_ScanTupleSlot->tts_tupleDescriptor;
}

#endif /* PUSHIDX_PLAN_STEP_H */
