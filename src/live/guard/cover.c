/*
 * cover.c
 *	  Making covers, which are ORs of terms, from hashes and from checks.
 */
#include "postgres.h"

#include "base/compat.h"
#include "live/guard/cover.h"

#define MAX_TEXT_LENGTH 500

Cover *
cover_make(List *terms, char *text)
{
	Cover *cover = palloc(sizeof(Cover));

	*cover = (Cover){terms, text};
	return cover;
}

/* Return the cover of a clause that no row satisfies. */
Cover *
cover_never(void)
{
	return cover_make(NIL, "never");
}

/*
 * Make a cover with a term for each distinct hash, each with "check" unless that is NULL.  This
 * reorders the hashes.
 */
Cover *
cover_hashes(const ShapePart *part, uint64 *hashes, int count, const Check *check, char *text)
{
	List *terms = NIL;

	count = part_sort_hashes(hashes, count);
	for (int i = 0; i < count; i++)
	{
		Term *term = palloc0(sizeof(Term));

		(void) term_add_hash(term, part, hashes[i]);
		if (check != NULL)
			(void) term_add_check(term, check);
		terms = lappend(terms, term);
	}
	return cover_make(terms, text);
}

/* Make a cover with a term for each Check in a List. */
Cover *
cover_checks(List *checks, char *text)
{
	List *terms = NIL;

	foreach_ptr(Check, check, checks)
	{
		terms = lappend(terms, palloc0(sizeof(Term)));
		(void) term_add_check(llast(terms), check);
	}
	return cover_make(terms, text);
}

/* Return "left word right".  Once "left" is long, it ends in "..." and grows no further. */
char *
cover_join_texts(char *left, const char *word, const char *right)
{
	size_t length = strlen(left);

	if (length <= MAX_TEXT_LENGTH)
		return psprintf("%s %s %s", left, word, right);
	return strcmp(left + length - 3, "...") == 0 ? left : psprintf("%s %s ...", left, word);
}
