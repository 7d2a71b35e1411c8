/*
 * values.h
 *	  A small set of join values, and the clause that looks for them.
 */
#ifndef PUSHIDX_NARROW_VALUES_H
#define PUSHIDX_NARROW_VALUES_H

#include "nodes/primnodes.h"

/* Values of one type.  NULL is left out, since it equals nothing. */
typedef struct Values
{
	int16 typlen;
	bool typbyval;
	char typalign;
	bool overflowed; /* were there too many, or was one too large?  If so, nothing is known */
	List *datums;
} Values;

/* An equality, turned so that the side to be restricted is on the left. */
typedef struct Equality
{
	Oid operator;
	Oid collation;
	Node *left;
	Node *right;
} Equality;

extern Values *values_make(Oid type);
extern void values_add(Values *values, Datum value, bool isnull);
extern bool values_read_equality(Node *clause, bool commute, Equality *equality);
extern Node *values_clause(Values *values, const Equality *equality);

#endif /* PUSHIDX_NARROW_VALUES_H */
