/*
 * conditions.h
 *	  A query's conditions on an index's filter columns, for the custom scan to test in its search.
 *
 * A plan carries them as two lists: an OID list that describes them, and the expressions that they
 * compare with.  The query's own clauses stay among the plan's quals, as the search's test is
 * lossy.
 */
#ifndef PUSHIDX_AM_CONDITIONS_H
#define PUSHIDX_AM_CONDITIONS_H

#include "commands/explain.h"
#include "nodes/execnodes.h"
#include "nodes/pathnodes.h"

#include "vector/index/selection.h"

/* The conditions that one index can test. */
typedef struct Conditions
{
	List *restrictions; /* the RestrictInfos that they stand for */
	List *described;	/* an OID list, with a few items for each */
	List *values;		/* an expression for each; a restriction may give several */
} Conditions;

extern Conditions conditions_match(PlannerInfo *root, IndexOptInfo *index, List *restrictions);
extern List *conditions_index_clauses(PlannerInfo *root, IndexOptInfo *index);
extern List *conditions_of_path(const IndexPath *path);
extern int conditions_apply(List *described, List *values, ScanState *scan, Selection *selection);
extern void conditions_explain(List *described, Oid index, struct ExplainState *es);

#endif /* PUSHIDX_AM_CONDITIONS_H */
