/*
 * statement.h
 *	  Parsing a live query's text, keeping its plan, and running it.
 *
 * These functions run as the subscriber, under the subscriber's settings, and within
 * sandbox_run_inline().  That is in the subscriber's own session for a trial, and otherwise in a
 * worker.  The text is parsed again after each change to the catalog, so its names always mean what
 * they would in a new SELECT, except that a name which has fallen out of use follows its object.
 */
#ifndef PUSHIDX_QUERY_STATEMENT_H
#define PUSHIDX_QUERY_STATEMENT_H

#include "lib/ilist.h"
#include "nodes/parsenodes.h"
#include "utils/plancache.h"
#include "utils/tuplestore.h"

#include "live/filter/reads.h"
#include "live/subscription/terms.h"

/*
 * A parsed query.  It is valid until the next call of statement_prepare() or
 * statement_forget_all().
 */
typedef struct Statement
{
	CachedPlanSource *plans;
	Query *query;		   /* rewritten, so with its views and policies */
	List *premises;		   /* what its names mean now */
	Calls calls;		   /* what can be told without running it */
	bool reads_clock_word; /* has a literal such as 'today' been read as a time? */
	bool is_keyed;		   /* if not, its rows have opaque keys */
	bool key_is_named;	   /* by the subscriber, rather than derived */
	Bitmapset *key;		   /* numbers of output columns */
	uint64 shape;		   /* see Baseline.shape */

	/* counter_find() sets these. */
	bool is_examined;
	struct Counter *counter;

	/* For the cache. */
	MemoryContext context;
	StringInfo identity;
	uint64 hash;
	dlist_node node;
} Statement;

/* One run of a statement.  Start with a zeroed struct. */
typedef struct Execution
{
	TupleDesc desc;
	Tuplestorestate *rows; /* in the query's order */
	int nrows;
	Recording recording; /* what the result depends on */
} Execution;

extern StringInfo statement_separate_functions(const SelectSource *source);
extern Statement *statement_prepare(const SelectSource *source);
extern ParamListInfo statement_read_params(const Statement *statement, List *params);
extern void statement_begin(const Statement *statement, List *params, Execution *execution);
extern void statement_execute(const Statement *statement, List *params, bool only_start,
							  Execution *execution);
extern void statement_forget_all(void);
extern void statement_note_function_plans(void);

#endif /* PUSHIDX_QUERY_STATEMENT_H */
