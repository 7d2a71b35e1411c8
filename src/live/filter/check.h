/*
 * check.h
 *	  Refusing a resolved tree that is not an immutable function of the row.
 *
 * The decoder evaluates a tree only when a row changes, and in a process that is not the
 * subscriber's.  If the result could depend on anything but the row, the subscriber would keep rows
 * that a SELECT no longer returns, or be sent rows that a policy hides.
 */
#ifndef PUSHIDX_FILTER_CHECK_H
#define PUSHIDX_FILTER_CHECK_H

#include "nodes/nodes.h"

extern void check_tree(Node *tree, bool is_policy);

#endif /* PUSHIDX_FILTER_CHECK_H */
