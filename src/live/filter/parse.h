/*
 * parse.h
 *	  x
 */
#ifndef PUSHIDX_FILTER_PARSE_H
#define PUSHIDX_FILTER_PARSE_H

#include "utils/rel.h"

extern Node *parse_filter(Relation rel, const char *filter, List *params, List *names,
						  List **premises);

#endif /* PUSHIDX_FILTER_PARSE_H */
