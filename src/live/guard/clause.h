/*
 * clause.h
 *	  Taking a filter's clauses apart, for the recognizers of all kinds of guard.
 */
#ifndef PUSHIDX_GUARD_CLAUSE_H
#define PUSHIDX_GUARD_CLAUSE_H

#include "nodes/primnodes.h"

#include "live/index/part.h"

/* A function call or an operator, with a constant for one of its first two arguments. */
typedef struct Call
{
	Oid function;
	Oid operator; /* invalid for a function call */
	Oid collation;
	int side;			   /* where "expr" is: 0 for left, 1 for right */
	Node *expr;			   /* the argument that depends on the row */
	const Const *constant; /* the other of the first two */
	const Const *third;	   /* NULL if there are two arguments */
} Call;

/* The "< 5" of "distance(x, c) < 5". */
typedef struct Threshold
{
	bool is_upper; /* is it < or <=? */
	bool strict;   /* is it < or >? */
	double value;
	const Const *constant; /* the value as it was written */
} Threshold;

/* The value of a constant, or the elements of an array, without NULLs. */
typedef struct Operands
{
	Oid type;
	int count;
	Datum *values;
	bool had_nulls; /* were any left out? */
} Operands;

extern bool clause_read_call(Node *clause, Call *call);
extern bool clause_read_any(Node *clause, Call *call);
extern bool clause_read_threshold(Node *clause, Call *call, Threshold *threshold);
extern bool clause_calls(const Call *call, const char *library, const char *symbol);
extern Operands clause_operand(const Const *constant);
extern Operands clause_elements(const Const *array);
extern uint64 *clause_hashes(const Operands *operands, Oid function, Oid collation);

#endif /* PUSHIDX_GUARD_CLAUSE_H */
