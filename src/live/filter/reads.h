/*
 * reads.h
 *	  Recording which rows of which tables a policy or subquery has read.
 *
 * Each table that was read gets a dependency: a hidden subscription that makes the user's
 * subscription stale when such a row changes.  A read that was missed would leave a subscriber with
 * access that they have lost.  So hooks watch the executor, rather than the query's text, and
 * thereby see through views, policies and the bodies of functions in any language.
 */
#ifndef PUSHIDX_FILTER_READS_H
#define PUSHIDX_FILTER_READS_H

#include "executor/execdesc.h"

#include "live/filter/calls.h"

/* What was read of one table or view.  No change to other rows or columns can alter the result. */
typedef struct Read
{
	Oid relid;
	Oid role;			/* whose privileges it was read with */
	Bitmapset *columns; /* attnums */
	bool whole_row;		/* if so, a column that is added later counts too */
	bool by_name;		/* may it have been found by a name that no closure covers? */
	List *conditions;	/* every row that matters meets at least one of these */
	List *premises;		/* on its unqualified name, if the search path finds it */
} Read;

/* One table or view in the range table of a statement that is running. */
typedef struct TableUse
{
	QueryDesc *query;
	Index rtindex;
	Oid user;			/* the current user when the statement started */
	int settings_level; /* settings_level() at that time */
	Read read;
	bool can_narrow; /* for a Narrower: would conditions be valid, and of any use? */
} TableUse;

struct Recording;

/*
 * What finds the conditions of dependencies.  "started" is called after each statement's
 * ExecutorStart, and "ending" before its ExecutorEnd.  The latter sets the conditions of the
 * statement's TableUses, in the statement's memory, or leaves NIL for every row.
 *
 * Without a Narrower, the conditions are those whose digests version 0.1.0 has stored.  No
 * dependency may be given those, since they could apply the subscriber's clauses to hidden rows.
 */
typedef struct Narrower
{
	void (*started)(QueryDesc *query, int flags);
	void (*ending)(struct Recording *recording, QueryDesc *query, List *uses);

	/*
	 * If set, this is shown each policy and filter once all else in it is folded but its own
	 * readings of the clock.  It returns the tree with the present time in their places.
	 */
	Node *(*timed)(struct Recording *recording, Node *tree);
} Narrower;

/* All that an evaluation depends on.  Start with a zeroed struct. */
typedef struct Recording
{
	Oid author;			/* the subscriber while their filter is evaluated; invalid for a policy */
	Narrower *narrower; /* or NULL */
	StringInfo persona; /* in a worker, see PlanTerms; otherwise NULL */
	bool old_forms;		/* must trees be as 0.1.0 made them, since it has stored their digest? */
	bool repetitive;	/* is a function being called for many values? */

	List *reads;		  /* a Read for each table and role */
	const char *own_text; /* the source text of a statement whose rows go to no function, or NULL */
	bool others_read;	  /* has any other statement read a table? */
	bool samples;		  /* with a Narrower: has any had a TABLESAMPLE? */
	bool hidden_values;	  /* may the result's constants tell of rows that are hidden? */
	bool clock_folded;	  /* has the clock been read unseen by Narrower.timed or a statement? */
	Calls calls;
	MemoryContext context; /* where all that is recorded is kept */
} Recording;

extern void reads_init(void);
extern void reads_add(Recording *recording, const Read *more);
extern void reads_note_name(Read *read);
extern void reads_record(Recording *recording, void (*body)(void *arg), void *arg);

#endif /* PUSHIDX_FILTER_READS_H */
