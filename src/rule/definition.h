/*
 * definition.h
 *	  A rule's expressions: from a user's text, from its view, and back to text.
 *
 * Text is made for the search_path in force, which callers pin first.
 */
#ifndef PUSHIDX_RULE_DEFINITION_H
#define PUSHIDX_RULE_DEFINITION_H

#include "nodes/pg_list.h"

typedef enum RuleSide
{
	SIDE_SRC,
	SIDE_DST
} RuleSide;

typedef struct Definition
{
	List *rtable;
	int varnos[2]; /* by side */
	Oid tables[2];
	Node *predicate;
	Node *distance;
} Definition;

/* These raise an error if the rule could not be kept true.  Either text may be NULL. */
extern Definition definition_parse(Oid src, Oid dst, const char *predicate, const char *distance);

extern Definition definition_read(Oid view);

extern char *definition_deparse(const Definition *definition, Node *expr, bool qualified);

#endif /* PUSHIDX_RULE_DEFINITION_H */
