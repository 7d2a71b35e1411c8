/*
 * scans.h
 *	  What the plan of a statement that has run says about the rows that it could have read.
 */
#ifndef PUSHIDX_FILTER_SCANS_H
#define PUSHIDX_FILTER_SCANS_H

#include "executor/execdesc.h"

/*
 * Immutable conditions on the columns of a range table entry, of which each row that mattered
 * met one; NIL if nothing is known.  "complete" says that no clause had to be left out.
 */
extern List *scans_conditions(QueryDesc *query, Index rtindex, bool *complete);

/* Likewise, what the current user's policies alone say of a table's rows. */
extern List *scans_policy_conditions(QueryDesc *query, Oid relid);

/* The expressions that the plan evaluates. */
extern List *scans_expressions(QueryDesc *query);

#endif /* PUSHIDX_FILTER_SCANS_H */
