/*
 * kinds.h
 *	  The kinds of guard, each of which has a function that recognizes its clauses.
 *
 * A recognizer is given one clause of a folded filter, other than an AND, an OR or a constant.  It
 * returns a cover that holds for every row for which the clause is true, or NULL if the clause is
 * not of its kind.  The cover must be newly allocated, because combine.c changes it.  The README
 * says how to add a kind.
 */
#ifndef PUSHIDX_GUARD_KINDS_H
#define PUSHIDX_GUARD_KINDS_H

#include "live/guard/cover.h"

extern Cover *equality_recognize(Node *clause, const TableInfo *table);
extern Cover *range_recognize(Node *clause, const TableInfo *table);
extern Cover *element_recognize(Node *clause, const TableInfo *table);
extern Cover *prefix_recognize(Node *clause, const TableInfo *table);
extern Cover *text_search_recognize(Node *clause, const TableInfo *table);
extern Cover *json_recognize(Node *clause, const TableInfo *table);
extern Cover *proximity_recognize(Node *clause, const TableInfo *table);

#endif /* PUSHIDX_GUARD_KINDS_H */
