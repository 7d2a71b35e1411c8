/*
 * ball.h
 *	  Planning a bound on distance as a condition of a pushidx index.
 *
 * An index condition must have the form "column operator value", so the query vector and the
 * radius travel as one value, a ball.  The index returns a superset of what lies in it.
 */
#ifndef PUSHIDX_TYPE_BALL_H
#define PUSHIDX_TYPE_BALL_H

#include "nodes/pathnodes.h"

/* There are no statistics to go by.  People ask for the few rows that are close. */
#define BALL_SELECTIVITY 0.01

extern Oid ball_distance_operator(const IndexOptInfo *index, int metric);

extern Expr *ball_condition(PlannerInfo *root, IndexOptInfo *index, Node *column, Node *centre,
							Node *radius);

#endif /* PUSHIDX_TYPE_BALL_H */
