/*
 * check.h
 *	  Telling whether a tree is an immutable function of the row.
 *
 * The decoder evaluates a tree only when a row changes, and in a process that is not the
 * subscriber's.  If the result could depend on anything but the row, the subscriber would keep rows
 * that a SELECT no longer returns, or be sent rows that a policy hides.  A tree that depends on
 * the row's columns alone is "closed"; cached.h deals with the others.
 */
#ifndef PUSHIDX_FILTER_CHECK_H
#define PUSHIDX_FILTER_CHECK_H

#include "nodes/nodes.h"

extern bool check_is_closed(Node *tree, bool is_policy);
extern void check_usable(Node *tree);
extern void check_tree(Node *tree, bool is_policy);
extern void check_warn_of_settings(Node *filter);

#endif /* PUSHIDX_FILTER_CHECK_H */
