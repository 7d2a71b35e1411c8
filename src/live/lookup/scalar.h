/*
 * scalar.h
 *	  Restating a test of a correlated scalar subquery as an EXISTS or an ANY.
 *
 * Only those two kinds of subquery can be separated from the row and become a set of values.
 */
#ifndef PUSHIDX_LOOKUP_SCALAR_H
#define PUSHIDX_LOOKUP_SCALAR_H

#include "nodes/parsenodes.h"

extern bool scalar_is_correlated(Node *node);
extern Node *scalar_unwrap(Node *node);
extern Node *scalar_restate(Node *test, bool is_qual);
extern bool scalar_limit_allows_one(const Query *query);

#endif /* PUSHIDX_LOOKUP_SCALAR_H */
