/*
 * cover.h
 *	  Approximating a filter from above by an OR of terms.
 */
#ifndef PUSHIDX_COVER_H
#define PUSHIDX_COVER_H

#include "guard/clause.h"

typedef struct Choice
{
	const TableInfo *table;
	bool frugal; /* must each term be on one basic part? */
	bool only_equalities;
} Choice;

/* NULL if nothing less than true will do. */
extern Cover *cover_clause(Node *clause, const Choice *choice);

/* "left word right", cut short if it has grown long. */
extern char *cover_join_texts(char *left, const char *word, const char *right);

#endif /* PUSHIDX_COVER_H */
