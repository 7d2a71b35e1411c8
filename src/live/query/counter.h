/*
 * counter.h
 *	  Recognizing a query that can follow from row changes, and splitting it in two.
 *
 * A "counter" is a query that aggregates one table.  Its lower half groups rows and yields
 * "partials": for each group its keys, counts, sums and extremes.  Its upper half turns partials
 * into the result.  tally.h keeps the partials current.  These functions run as those of
 * statement.h do.
 */
#ifndef PUSHIDX_QUERY_COUNTER_H
#define PUSHIDX_QUERY_COUNTER_H

#include "nodes/plannodes.h"
#include "utils/queryenvironment.h"

#include "live/query/statement.h"

/* What a column of the partials holds. */
typedef enum PartialKind
{
	PARTIAL_KEY,   /* an expression of GROUP BY */
	PARTIAL_SCALE, /* the scale of a numeric; it divides a group, but not in the result */
	PARTIAL_COUNT,
	PARTIAL_SUM,
	PARTIAL_EXTREME /* the first value in some order */
} PartialKind;

/* How the sums of one type are kept. */
typedef struct SumRule
{
	Oid sum; /* the aggregates */
	Oid avg;
	Oid type; /* of the sum */
	PGFunction add;
	PGFunction subtract;
} SumRule;

/* One column of the partials. */
typedef struct Partial
{
	PartialKind kind;
	Expr *expr;
	int count;				/* for a sum or extreme, the earlier column that counts its values */
	const SumRule *rule;	/* for a sum */
	SortGroupClause *order; /* for a key, scale or extreme */
} Partial;

typedef struct Counter
{
	List *partials; /* the keys, then the group's count of rows, and then the others */
	int nkeys;
	TupleDesc desc;		  /* of the partials */
	TupleDesc table_desc; /* of the table's rows */
	uint64 signature;	  /* a digest of what the partials mean, and of both descriptors */

	/* The lower half returns its rows in the order of their keys and scales. */
	Query *lower;			 /* reads the table */
	PlannedStmt *lower_plan; /* reads a tuplestore of the table's rows instead */
	PlannedStmt *upper_plan; /* reads a tuplestore of partials, with one row for each group */
} Counter;

extern const Counter *counter_find(Statement *statement);
extern QueryEnvironment *counter_environment(TupleDesc desc, Tuplestorestate *rows);

#endif /* PUSHIDX_QUERY_COUNTER_H */
