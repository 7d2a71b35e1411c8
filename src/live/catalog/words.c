/*
 * words.c
 *	  Finding every name that a function's body could contain.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "parser/scansup.h"

#include "base/compat.h"
#include "live/catalog/words.h"

/* Each name costs the caller a few lookups in the catalog. */
#define MAX_WORDS 10000

/* Add a name, shortened as the server would shorten it. */
static void
add_name(Words *words, char *name)
{
	bool found;

	if (*name == '\0' || (words->is_incomplete |= list_length(words->names) == MAX_WORDS))
		return;
	truncate_identifier(name, strlen(name), false);
	(void) hash_search(words->set, name, HASH_ENTER, &found);
	if (!found)
		words->names = lappend(words->names, name);
}

/* Can this byte be a part of an identifier that has no quotes? */
static bool
is_in_identifier(char c)
{
	return IS_HIGHBIT_SET(c) || isalnum((unsigned char) c) || c == '_' || c == '$';
}

/* Add the names in a text, which must last as long as the Words. */
void
words_read(Words *words, char *text)
{
	const char *end;

	if (words->set == NULL)
		words->set = hash_create("pushidx words", 64,
								 &(HASHCTL){.keysize = NAMEDATALEN,
											.entrysize = NAMEDATALEN,
											.hcxt = CurrentMemoryContext},
								 HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
	words->texts = lappend(words->texts, text);
	words->is_incomplete |= strstr(text, "\"\"") != NULL || strstr(text, "&\"") != NULL;

	for (const char *at = text; *at != '\0' && !words->is_incomplete; at = Max(end, at + 1))
	{
		CHECK_FOR_INTERRUPTS();
		for (end = at; is_in_identifier(*end);)
			end++;
		if (end > at)
			add_name(words, downcase_truncate_identifier(at, (int) (end - at), false));
	}

	/* A quote in a comment or a literal may have no partner, so any quote may open a name. */
	for (const char *at = strchr(text, '"'); at != NULL && (end = strchr(at + 1, '"')) != NULL;
		 at = end)
		add_name(words, pnstrdup(at + 1, end - at - 1));
}

/* Is this among the names? */
bool
words_have(const Words *words, const char *name)
{
	return words->set != NULL && hash_search(words->set, name, HASH_FIND, NULL) != NULL;
}

/* Does one of the texts have these characters, which may be an operator's name? */
bool
words_have_symbol(const Words *words, const char *symbol)
{
	foreach_ptr(const char, text, words->texts)
		if (strstr(text, symbol) != NULL)
			return true;
	return false;
}
