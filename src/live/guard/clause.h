/*
 * clause.h
 *	  The recognisers of each kind of guard, and what they have in common.
 */
#ifndef PUSHIDX_GUARD_CLAUSE_H
#define PUSHIDX_GUARD_CLAUSE_H

#include "nodes/primnodes.h"

#include "live/guard/cover.h"

/* A call or an operator with a constant for one of its first two arguments. */
typedef struct Call
{
	Oid function;
	Oid operator; /* invalid for a call */
	Oid collation;
	int side; /* of the expression: 0 for left, 1 for right */
	Node *expr;
	const Const *constant;
	const Const *third; /* NULL if there are two arguments */
} Call;

/* The "< 5" of "distance(x, c) < 5". */
typedef struct Threshold
{
	bool is_upper;
	bool strict;
	double value;
	const Const *constant;
} Threshold;

/* The values of a constant or of an array's elements, without NULLs. */
typedef struct Operands
{
	Oid type;
	int count;
	Datum *values;
	bool had_nulls;
} Operands;

/* The recognisers.  Each gives NULL for a clause of another kind. */
extern Cover *equality_recognize(Node *clause, const TableInfo *table);
extern Cover *range_recognize(Node *clause, const TableInfo *table);
extern Cover *element_recognize(Node *clause, const TableInfo *table);
extern Cover *prefix_recognize(Node *clause, const TableInfo *table);
extern Cover *proximity_recognize(Node *clause, const TableInfo *table);

/* False unless the constants are there, and none is NULL. */
extern bool clause_read_call(Node *clause, Call *call);

/* For "x op ANY (y)", with a constant for either; false for ALL. */
extern bool clause_read_any(Node *clause, Call *call);

/* For a comparison of a call with a float constant that is not NaN. */
extern bool clause_read_threshold(Node *clause, Call *call, Threshold *threshold);

/* Is it this C function of a library of this name? */
extern bool clause_calls(const Call *call, const char *library, const char *symbol);

extern Operands clause_operand(const Const *constant);
extern Operands clause_elements(const Const *array);
extern uint64 *clause_hashes(const Operands *operands, Oid function, Oid collation);

#endif /* PUSHIDX_GUARD_CLAUSE_H */
