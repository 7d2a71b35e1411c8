/*
 * parse.h
 *	  Parsing a filter's text and parameters into an expression tree.
 *
 * The text is never pasted into a statement, so it cannot inject SQL.  The grammar reads it as one
 * expression, and whatever else that mode of the grammar accepts is refused.
 */
#ifndef PUSHIDX_FILTER_PARSE_H
#define PUSHIDX_FILTER_PARSE_H

#include "utils/rel.h"

extern Node *parse_filter(Relation rel, const char *filter, List *params, List *names,
						  bool words_advance, List **premises);

#endif /* PUSHIDX_FILTER_PARSE_H */
