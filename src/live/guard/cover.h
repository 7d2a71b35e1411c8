/*
 * cover.h
 *	  Covers: an OR of terms that holds for every row that a clause or a filter accepts.
 */
#ifndef PUSHIDX_GUARD_COVER_H
#define PUSHIDX_GUARD_COVER_H

#include "live/guard/term.h"

/*
 * A cover.  A NULL pointer stands for "true", and a cover with no terms for "false".
 *
 * If there is a fallback, that one check admits every row that any of the terms does.  The cover of
 * an enclosing AND uses the fallback when these terms cannot go into its keys, or would make too
 * many keys.
 */
typedef struct Cover
{
	List *terms;
	char *text;			   /* as users see it */
	bool is_or;			   /* does the text need parentheses inside an AND? */
	const Check *fallback; /* NULL if there is none */
} Cover;

extern Cover *cover_make(List *terms, char *text);
extern Cover *cover_never(void);
extern Cover *cover_hashes(const ShapePart *part, uint64 *hashes, int count, const Check *check,
						   char *text);
extern Cover *cover_checks(List *checks, char *text);
extern char *cover_join_texts(char *left, const char *word, const char *right);

#endif /* PUSHIDX_GUARD_COVER_H */
