/*
 * premise.h
 *	  Questions whose answers a template was built on, kept so that they can be asked again.
 *
 * A resolved tree holds OIDs and values.  It says nothing of the names that led to those, nor of
 * the settings and definitions that the values were computed from.  Each of these is a premise.
 * A premise fails when its question gets another answer.  No answer at all is not a failure:
 * that is a name whose object has been renamed, with nothing in its place.
 */
#ifndef PUSHIDX_CATALOG_PREMISE_H
#define PUSHIDX_CATALOG_PREMISE_H

#include "nodes/pg_list.h"

typedef enum PremiseKind
{
	/* What a name means.  The first two are the subscription's own, and the table is the scope. */
	PREMISE_TABLE,
	PREMISE_COLUMN,
	PREMISE_RELATION,	 /* the scope is set if the template is on that very relation */
	PREMISE_READ_COLUMN, /* of the subquery's relation in the scope */
	PREMISE_FIELD,		 /* a column of the relation or row type in the scope */
	PREMISE_TYPE,
	PREMISE_LABEL, /* of the enum in the scope */
	PREMISE_COLLATION,
	PREMISE_CONFIGURATION,
	PREMISE_DICTIONARY,
	PREMISE_FUNCTION, /* called with the argument types */
	PREMISE_OPERATOR,

	PREMISE_CAST,		   /* how the first argument type is cast to the second */
	PREMISE_DOMAIN,		   /* whether the domain in the scope has constraints */
	PREMISE_FOLDED_SEARCH, /* what the text search object in the scope does, to a constant */

	/* These never fail.  Their answers make up the digests below. */
	PREMISE_SEARCH, /* the same, to the row; with no scope, any such object */
	PREMISE_SETTING /* the server's value; with no name, all that its files give */
} PremiseKind;

typedef struct Question
{
	PremiseKind kind;
	const char *schema; /* NULL for a name that is looked up in the search path */
	const char *name;
	Oid scope;
	int nargs;
	const Oid *args;
} Question;

/* Flat, and with no padding of chance content.  Its size is aligned. */
typedef struct Premise
{
	uint64 answer;
	uint32 size;
	Oid role; /* who asks */
	Oid scope;
	uint8 kind;
	bool vital; /* its failure ends even a subscription that could be renewed */
	uint16 nargs;
	Oid args[FLEXIBLE_ARRAY_MEMBER];

	/* Then the search path, the schema and the name, each of which may be empty. */
} Premise;

/* These ask as the current user, under the current search path, and add nothing twice. */
extern uint64 premise_ask(const Question *question);
extern List *premises_add(List *premises, const Question *question);
extern List *premises_add_known(List *premises, const Question *question, uint64 answer);

extern Question premise_question(const Premise *premise);
extern List *premises_copy(List *premises);
extern bool premises_include(List *premises, PremiseKind kind);

/*
 * One that fails, a vital one if there is any; or NULL.  The catalog clock ticks when the result
 * may change, but for a change to the template's own table or to any function.
 */
extern const Premise *premises_find_failed(List *premises);
extern char *premise_describe_failure(const Premise *premise);

extern uint64 premises_search_digest(List *premises);

/* Needs no transaction.  Two processes agree unless a role or database sets what one asks for. */
extern uint64 premises_settings_digest(List *premises);

#endif /* PUSHIDX_CATALOG_PREMISE_H */
