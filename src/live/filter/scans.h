/*
 * scans.h
 *	  Finding from the plan of a finished statement which rows it could have read.
 *
 * A row that fails the clauses of its scan has no effect on the result.  So the clauses whose
 * values stay the same for the whole run, which a join's do not, can serve as the filter of a
 * dependency.  Leaving a clause out never loses a change.  narrow/narrow.c chooses among the
 * clauses; scans_conditions() gives them as version 0.1.0 did, for the digests that it has stored.
 *
 * These functions are called from the ExecutorEnd hook, while the statement still has its locks and
 * its state.
 */
#ifndef PUSHIDX_FILTER_SCANS_H
#define PUSHIDX_FILTER_SCANS_H

#include "executor/execdesc.h"

extern List *scans_conditions(QueryDesc *query, Index rtindex, bool *complete);
extern List *scans_policy_conditions(QueryDesc *query, Oid relid);
extern List *scans_expressions(QueryDesc *query);
extern List *scans_all_expressions(QueryDesc *query);
extern bool scans_any_sample(QueryDesc *query);

/* The steps of scans_conditions(), for a Narrower. */
extern List *scans_clauses(Plan *plan, Index *rtindex);
extern bool scans_belongs_to(const PlannedStmt *statement, Index scanned, Index rtindex);
extern Bitmapset *scans_fixed_params(QueryDesc *query);
extern Node *scans_translate(QueryDesc *query, Bitmapset *fixed_params, const Scan *scan, Oid table,
							 Node *clause);
extern Node *scans_simplify(QueryDesc *query, Node *expr);
extern Node *scans_fold(QueryDesc *query, Node *expr);

#endif /* PUSHIDX_FILTER_SCANS_H */
