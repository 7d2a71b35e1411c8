/*
 * cover.h
 *	  Approximating a filter from above by an OR of terms.
 */
#ifndef PUSHIDX_GUARD_COVER_H
#define PUSHIDX_GUARD_COVER_H

#include "live/guard/term.h"

/* Terms of which one must hold.  A NULL Cover is true, and one with no terms false. */
typedef struct Cover
{
	List *terms;
	char *text;			  /* as users see it */
	bool is_or;			  /* does the text need parentheses inside an AND? */
	const Check *instead; /* if not NULL, this one test can stand for all the terms */
} Cover;

typedef struct Choice
{
	const TableInfo *table;
	bool frugal; /* must each term be on one basic part? */
	bool only_equalities;
} Choice;

/* NULL if nothing less than true will do. */
extern Cover *cover_clause(Node *clause, const Choice *choice);

/* For the recognisers. */
extern Cover *cover_make(List *terms, char *text);
extern Cover *cover_never(void);

/* A term for each distinct hash, with the check if there is one; and a term for each check. */
extern Cover *cover_hashes(const ShapePart *part, uint64 *hashes, int count, const Check *check,
						   char *text);
extern Cover *cover_checks(List *checks, char *text);

/* "left word right", cut short if it has grown long. */
extern char *cover_join_texts(char *left, const char *word, const char *right);

#endif /* PUSHIDX_GUARD_COVER_H */
