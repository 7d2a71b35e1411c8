/*
 * plans.h
 *	  Keeping the plans of subqueries from one resolving of a filter to the next.
 *
 * The subscribers under one policy run the same subqueries, since their claims are read only when a
 * plan is run.  Planning those takes longer than running them.
 */
#ifndef PUSHIDX_LOOKUP_PLANS_H
#define PUSHIDX_LOOKUP_PLANS_H

#include "lib/stringinfo.h"
#include "nodes/parsenodes.h"
#include "nodes/plannodes.h"

/* What a plan depends on, besides its query and the catalog.  A zeroed struct keeps no plan. */
typedef struct PlanTerms
{
	const StringInfoData *persona; /* the subscriber, and the settings that planning may read */
	List *helpers;				   /* the functions whose roles and SET clauses are in force */
} PlanTerms;

extern PlannedStmt *plans_get(Query *query, const char *text, PlanTerms terms);
extern void plans_note_function(Oid function);

#endif /* PUSHIDX_LOOKUP_PLANS_H */
