/*
 * terms.h
 *	  The terms on which a role sees a table: its policies, and noticing when they change.
 */
#ifndef PUSHIDX_TERMS_H
#define PUSHIDX_TERMS_H

#include "utils/rel.h"

#include "filter/table.h"

/* The terms hold while both parts stay the same. */
typedef struct TermsDigest
{
	uint64
		stored;	  /* part of a stored format, so nothing may be added; see Template.stored_digest */
	uint64 exact; /* what that misses */
} TermsDigest;

/* Digests of all but rows that the outcome of policies and subqueries can depend on. */
typedef struct Terms
{
	TermsDigest own; /* of the table and the role */
	TermsDigest functions;
	TermsDigest roles;
	uint64 role_names;
	uint64 types;
	uint64 text_search;
} Terms;

/* The quals that row-level security adds to the current user's SELECT; NIL if it does not apply. */
extern List *terms_policy(Relation rel);

/* These lock no user's table, and work under a historic snapshot. */
extern uint64 terms_relation_digest(Oid relid);
extern Terms terms_read(const TableInfo *table, Oid role, int uses);
extern TermsDigest terms_digest(Terms terms, int uses);

/* terms_digest() adds this to the stored digest of all functions, to see what 0.1.0 made of it. */
extern uint64 terms_functions_shift;

#endif /* PUSHIDX_TERMS_H */
