/*
 * policy_order.h
 *	  Keeping the order in which the conditions of a table's policies are evaluated.
 *
 * One condition may raise an error for the rows that another condition keeps from it.  So they must
 * run in the same order as in the subscriber's own SELECT, or a hidden row could end the
 * subscription, and thereby show that it exists.
 *
 * A resolved policy is a plain AND.  Its "order" is a List of integers, two for each conjunct in
 * the order of evaluation: the security level, and the conjunct's position in the AND.  NIL means
 * that any order will do.
 */
#ifndef PUSHIDX_FILTER_POLICY_ORDER_H
#define PUSHIDX_FILTER_POLICY_ORDER_H

#include "live/filter/fold.h"

extern Node *policy_resolve(List *quals, Recording *recording, List **order);
extern List *policy_positions(List *order);
extern List *policy_positions_by_cost(List *conjuncts);
extern Node *policy_arrange(Node *policy, List *order);
extern List *policy_barriers(Node *policy, List *order);

#endif /* PUSHIDX_FILTER_POLICY_ORDER_H */
