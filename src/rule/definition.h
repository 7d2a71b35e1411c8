/*
 * definition.h
 *	  A rule's expressions: parsed from a user's text, read from its view, and written as text.
 *
 * Text is written for the search_path in force, so callers use script_pin_settings() first.
 */
#ifndef PUSHIDX_RULE_DEFINITION_H
#define PUSHIDX_RULE_DEFINITION_H

#include "nodes/pg_list.h"

/* One of the two tables that a rule matches. */
typedef enum RuleSide
{
	SIDE_SRC,
	SIDE_DST
} RuleSide;

/* A rule's analyzed expressions. */
typedef struct Definition
{
	List *rtable;
	int varnos[2]; /* by RuleSide: the table's index in rtable */
	Oid tables[2];
	Node *predicate; /* boolean */
	Node *distance;	 /* float8; a NULL constant if the rule has none */
} Definition;

extern Definition definition_parse(Oid src, Oid dst, const char *predicate, const char *distance);
extern Definition definition_read(Oid view);
extern char *definition_deparse(const Definition *definition, Node *expr, bool qualified);

#endif /* PUSHIDX_RULE_DEFINITION_H */
