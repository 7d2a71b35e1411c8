/*
 * equality.h
 *	  Recognising the clauses that an equality guard can stand for.
 */
#ifndef PUSHIDX_EQUALITY_H
#define PUSHIDX_EQUALITY_H

#include "guard/shape.h"

/* A clause that holds only where one part takes one of some values. */
typedef struct Equality
{
	ShapePart *part;
	int nvalues; /* zero if it never holds */
	uint64 *hashes;
	char *text; /* as users see it */
} Equality;

/* NULL if the clause is of another kind. */
extern Equality *equality_recognize(Node *clause, const TableInfo *table);

/* The part that a bind_on column's values are indexed under. */
extern ShapePart *equality_bound_part(Form_pg_attribute column, Oid operator);
extern uint64 equality_bound_share(const ShapePart *part, Datum value);

#endif /* PUSHIDX_EQUALITY_H */
