/*
 * check.h
 *	  x
 */
#ifndef PUSHIDX_FILTER_CHECK_H
#define PUSHIDX_FILTER_CHECK_H

#include "nodes/nodes.h"

extern void check_tree(Node *tree, bool is_policy);

#endif /* PUSHIDX_FILTER_CHECK_H */
