/*
 * terms.h
 *	  The terms on which a role sees a table: its policies, and noticing when they change.
 */
#ifndef PUSHIDX_TERMS_H
#define PUSHIDX_TERMS_H

#include "utils/rel.h"

#include "filter/table.h"

/* Digests of all but rows that the outcome of policies and subqueries can depend on. */
typedef struct Terms
{
	uint64 own; /* of the table and the role */
	uint64 functions;
	uint64 roles;
} Terms;

/* What row-level security adds to the current user's SELECT; NULL if it does not apply. */
extern Node *terms_policy(Relation rel);

/* These lock no user's table, and work under a historic snapshot. */
extern uint64 terms_relation_digest(Oid relid);
extern Terms terms_read(const TableInfo *table, Oid role, int uses);
extern uint64 terms_digest(Terms terms, int uses);

#endif /* PUSHIDX_TERMS_H */
