/*
 * subquery.h
 *	  x
 */
#ifndef PUSHIDX_FILTER_SUBQUERY_H
#define PUSHIDX_FILTER_SUBQUERY_H

#include "nodes/primnodes.h"

extern Node *subquery_evaluate(Node *expr);
extern Node *subquery_expand(SubLink *link);

#endif /* PUSHIDX_FILTER_SUBQUERY_H */
