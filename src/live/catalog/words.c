/*
 * words.c
 *	  Finding every name that a function's body could contain.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/pg_list.h"
#include "parser/scansup.h"

#include "base/compat.h"
#include "live/catalog/words.h"

/* Each name costs the caller a few lookups in the catalog. */
#define MAX_WORDS 10000

static bool
is_full(const Words *words)
{
	return list_length(words->names) == MAX_WORDS;
}

/* Add a name, shortened as the server would shorten it. */
static void
add_name(Words *words, char *name)
{
	bool found;

	if (*name == '\0' || is_full(words))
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

/* Return the name that follows an opening quote, or as much of it as the server would keep. */
static char *
read_quoted(const char *at)
{
	char name[NAMEDATALEN + MAX_MULTIBYTE_CHAR_LEN];
	size_t length = 0;

	while (length < sizeof(name) && *at != '\0' && (*at != '"' || *++at == '"'))
		name[length++] = *at++;
	return pnstrdup(name, length);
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

	for (const char *at = text; *at != '\0' && !is_full(words); at = Max(end, at + 1))
	{
		CHECK_FOR_INTERRUPTS();
		for (end = at; is_in_identifier(*end);)
			end++;
		if (end > at)
			add_name(words, downcase_truncate_identifier(at, (int) (end - at), false));
	}

	/* A quote in a comment or a literal may have no partner, so any quote may open a name. */
	for (const char *at = text; (at = strchr(at, '"')) != NULL && !is_full(words); at++)
		add_name(words, read_quoted(at + 1));
	words->is_incomplete |=
		is_full(words) || strstr(text, "U&\"") != NULL || strstr(text, "u&\"") != NULL;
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
