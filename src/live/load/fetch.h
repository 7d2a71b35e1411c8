/*
 * fetch.h
 *	  Running the query for one item of a load plan, and spooling its rows as events.
 */
#ifndef PUSHIDX_LOAD_FETCH_H
#define PUSHIDX_LOAD_FETCH_H

#include "utils/snapshot.h"

#include "live/load/load_plan.h"

/* What a load's queries see, and where their rows go. */
typedef struct FetchTarget
{
	Snapshot snapshot;	/* from cut_snapshot() */
	CommitPosition cut; /* the position that the events carry */
	Spool *spool;		/* NULL in a sandbox worker, which sends the rows to its session */
	FILE *file;			/* the spool's */
} FetchTarget;

extern Failure fetch_item(const LoadItem *item, const TableInfo *table, const FetchTarget *target);

/* What fetch_part() selects, and what becomes of the rows. */
typedef struct FetchPart
{
	Node *condition; /* besides the item's own, or NULL */
	EventOp op;		 /* a "remove" has only the key, unless its cause is "load" */
	EventCause cause;
	bool is_timed; /* has the caller started the sandbox's clock? */
	void (*sink)(Event *event, void *arg);
	void *arg;

	/*
	 * Unless this is NULL, a row is sent only if it returns true.  It gets the row in the table's
	 * layout, with at least the key.  With "defers_filter", the query applies only those clauses of
	 * the filter that are TRUST_SAFE, and the row has all the columns that the predicate reads.
	 */
	bool (*screen)(TupleTableSlot *row, bool check_filter, void *arg);
	bool defers_filter;

	const ValueList *bound; /* with bind_on, the values whose rows are wanted */
} FetchPart;

extern void fetch_part(const LoadItem *item, const TableInfo *table, const FetchPart *part);

#endif /* PUSHIDX_LOAD_FETCH_H */
