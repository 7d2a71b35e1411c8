/*
 * policy_order.h
 *	  The order in which a table's policies are evaluated.
 *
 * One condition of a policy may raise an error for the rows that another keeps from it, so they
 * must run as in the subscriber's own SELECT.  A resolved policy is a plain AND, and its "order"
 * is a list of integers that gives for each step a level and the position of a conjunct.
 */
#ifndef PUSHIDX_FILTER_POLICY_ORDER_H
#define PUSHIDX_FILTER_POLICY_ORDER_H

#include "live/filter/fold.h"

/* Resolve the AND of a table's security quals.  The order is NIL if any will do. */
extern Node *policy_resolve(List *quals, Recording *recording, List **order);

/* The policy with its conjuncts in that order. */
extern Node *policy_arrange(Node *policy, List *order);

/* Security quals that the planner evaluates in that order. */
extern List *policy_barriers(Node *policy, List *order);

#endif /* PUSHIDX_FILTER_POLICY_ORDER_H */
