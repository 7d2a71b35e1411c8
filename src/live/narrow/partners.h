/*
 * partners.h
 *	  Finding the join values: which rows of one input could be partners of the other's rows.
 *
 * A "demand" is a List of clauses on a node's output columns, which are Vars of OUTER_VAR.  A row
 * that fails one of them cannot affect the statement's result.
 */
#ifndef PUSHIDX_NARROW_PARTNERS_H
#define PUSHIDX_NARROW_PARTNERS_H

#include "executor/execdesc.h"

#include "live/narrow/values.h"

/* The values that an executor's Param has had in all the scans that matter. */
typedef struct ParamValues
{
	int id;
	Values *values;
} ParamValues;

/* A join whose inputs are about to be visited. */
typedef struct JoinInputs
{
	QueryDesc *query;
	JoinState *join;
	bool rescanned;	  /* may the join have been run more than once? */
	bool hides_rows;  /* may its inputs have rows that the subscriber must not learn of? */
	List *demands[2]; /* of the outer and of the inner input */
	List *params;	  /* ParamValues for the inner input */
} JoinInputs;

extern void partners_of_join(JoinInputs *inputs, List *clauses);
extern List *partners_of_subplan(const SubPlanState *subplan, List *params);
extern List *partners_of_probes(const SubPlanState *subplan);
extern Node *partners_restate(Node *clause, const PlanState *scan, List *params);
extern Node *partners_as_demand(Node *expr, int varno);

#endif /* PUSHIDX_NARROW_PARTNERS_H */
