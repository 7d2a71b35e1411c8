/*
 * implied.h
 *	  Finding the definitions that a query's result depends on although its text does not name them.
 */
#ifndef PUSHIDX_QUERY_IMPLIED_H
#define PUSHIDX_QUERY_IMPLIED_H

#include "nodes/parsenodes.h"

#include "live/filter/calls.h"

extern List *implied_add_premises(List *premises, Calls *calls, Query *query);

#endif /* PUSHIDX_QUERY_IMPLIED_H */
