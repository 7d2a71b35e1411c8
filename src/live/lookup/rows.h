/*
 * rows.h
 *	  Running a SELECT, and keeping its distinct rows in memory.
 *
 * Values are compared by their detoasted images, so no code of their types runs, and a type needs
 * no equality operator.  The rows are sorted, so that equal results give equal trees and therefore
 * equal digests.  That order is part of what durable subscriptions have stored.
 */
#ifndef PUSHIDX_LOOKUP_ROWS_H
#define PUSHIDX_LOOKUP_ROWS_H

#include "access/tupdesc.h"

#include "live/lookup/plans.h"

/*
 * The source text of the statements that this module runs, by which the hooks of filter/reads.c
 * tell them from the statements that functions run.
 */
#define SUBQUERY_TEXT "/* pushidx subquery */"

/* The distinct rows of a result, sorted by rows_compare_values() with NULLs last. */
typedef struct Rows
{
	TupleDesc desc;
	int count;
	int *order;	   /* for each row, the index of its first column in the next two arrays */
	Datum *values; /* detoasted */
	bool *nulls;
} Rows;

extern Rows *rows_select(Query *query, PlanTerms terms);
extern Query *rows_running_query(const char *source_text);
extern Rows *rows_scan(Query *query);
extern void rows_pin_scan_settings(void);

extern List *rows_constants(const Rows *rows, int row);
extern int rows_compare_values(Datum a, Datum b, bool typbyval, int typlen);

/* Rows and columns are counted from zero. */
static inline Datum
rows_value(const Rows *rows, int row, int column)
{
	return rows->values[rows->order[row] + column];
}

static inline bool
rows_is_null(const Rows *rows, int row, int column)
{
	return rows->nulls[rows->order[row] + column];
}

#endif /* PUSHIDX_LOOKUP_ROWS_H */
