/*
 * premise.h
 *	  Recording the lookups that a template was built on, so that they can be repeated.
 *
 * A resolved tree holds only OIDs and values.  It does not show the names that led to the OIDs, nor
 * the settings and definitions that the values were computed from.  A "premise" records one such
 * lookup: a question, such as "which function is f(int) for this role and search path?", with the
 * answer that it got.
 *
 * A premise "fails" when its question gets another answer: the subscriber's text would now mean
 * something different from the template.  Getting no answer is not a failure.  It means that the
 * object has been renamed and nothing has taken its name, and subscriptions follow renames.
 */
#ifndef PUSHIDX_CATALOG_PREMISE_H
#define PUSHIDX_CATALOG_PREMISE_H

#include "nodes/pg_list.h"

/* What a question asks.  The order matters to uses_search_path() and make_premise(). */
typedef enum PremiseKind
{
	/*
	 * These kinds ask what a name means.  "The scope" is Question.scope.  The first two kinds ask
	 * about the subscribed table and its columns, and have that table as their scope.
	 */
	PREMISE_TABLE,
	PREMISE_COLUMN,
	PREMISE_RELATION,	 /* the scope, if set, is the relation that the name meant */
	PREMISE_READ_COLUMN, /* of the subquery's relation in the scope */
	PREMISE_FIELD,		 /* a column of the relation or row type in the scope */
	PREMISE_TYPE,
	PREMISE_LABEL, /* of the enum in the scope */
	PREMISE_COLLATION,
	PREMISE_CONFIGURATION,
	PREMISE_DICTIONARY,
	PREMISE_SCHEMAS, /* which ones the search path has; the name is empty */
	PREMISE_CODE, /* what all the names in some code mean; the arguments are Roots of closure.h */
	PREMISE_FUNCTION, /* called with the argument types */
	PREMISE_OPERATOR,

	PREMISE_COLUMN_LIST,   /* which columns the relation in the scope has, as "*" would list them */
	PREMISE_CAST,		   /* how the first argument type is cast to the second */
	PREMISE_DOMAIN,		   /* whether the domain in the scope has constraints */
	PREMISE_FOLDED_SEARCH, /* what the text search object in the scope did to a constant */
	PREMISE_PRINTED,	   /* how values of the type in the scope are printed */

	/*
	 * Premises of these kinds never fail.  They say what premises_search_digest() and
	 * premises_settings_digest() cover.
	 */
	PREMISE_SEARCH,	 /* a text search object applied to the row; with no scope, any */
	PREMISE_SETTING, /* a server setting; with no name, all that the configuration files set */

	/* This one never fails either.  It says that the text has a type such as varchar(10). */
	PREMISE_MODIFIER
} PremiseKind;

/* A lookup.  Which fields matter depends on the kind. */
typedef struct Question
{
	PremiseKind kind;
	const char *schema; /* NULL for a name that is looked up in the search path */
	const char *name;	/* of the object or setting */
	Oid scope;
	int nargs;
	const Oid *args; /* argument types */
} Question;

/*
 * A question and its answer, in a flat form.  Templates are compared by their bytes, so all padding
 * is zeroed.  The size is aligned.
 */
typedef struct Premise
{
	uint64 answer; /* an OID, an attnum or a digest; zero for none */
	uint32 size;
	Oid role; /* who asks */
	Oid scope;
	uint8 kind; /* a PremiseKind */
	bool vital; /* does its failure end even a subscription that could be resolved again? */
	uint16 nargs;
	Oid args[FLEXIBLE_ARRAY_MEMBER];

	/* The search path, the schema and the name follow, as C strings that may be empty. */
} Premise;

extern uint64 premise_ask(const Question *question);
extern List *premises_add(List *premises, const Question *question);
extern List *premises_add_known(List *premises, const Question *question, uint64 answer);

extern Question premise_question(const Premise *premise);
extern List *premises_copy(List *premises);
extern bool premises_include(List *premises, PremiseKind kind);

extern const Premise *premises_find_failed(List *premises);
extern char *premise_describe_failure(const Premise *premise);
extern uint64 premises_search_digest(List *premises);
extern uint64 premises_settings_digest(List *premises);

#endif /* PUSHIDX_CATALOG_PREMISE_H */
