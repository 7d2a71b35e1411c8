/*
 * subquery.h
 *	  Replacing a subquery with its result.
 *
 * The subquery runs as the current user's own statement, under the active snapshot, so privileges
 * and policies apply to the tables that it reads.  Only fold.c calls this, while reads.c records.
 */
#ifndef PUSHIDX_FILTER_SUBQUERY_H
#define PUSHIDX_FILTER_SUBQUERY_H

#include "live/lookup/plans.h"

extern Node *subquery_wrap(Node *expr);
extern Node *subquery_evaluate(Node *expr, PlanTerms plan_terms);
extern SubLink *subquery_absorb_test(SubLink *link);
extern Node *subquery_expand(SubLink *link, PlanTerms plan_terms);

#endif /* PUSHIDX_FILTER_SUBQUERY_H */
