/*
 * label.c
 *	  Taking the values out of a guard's text, and putting parameters back.
 *
 * What is left is the same for subscriptions of one form, so shared memory holds it only once.
 */
#include "postgres.h"

#include "lib/stringinfo.h"

#include "live/guard/label.h"

/* The byte after this is a parameter's number, or LITERAL_ESCAPE. */
#define ESCAPE '\1'
#define MAX_PARAMS 32
#define LITERAL_ESCAPE (MAX_PARAMS + 1)

/*
 * Replace each parameter's text by its number, preferring the longest match.  "params" has C
 * strings or NULLs.  A match by chance does no harm, since label_restore() undoes it too.
 */
char *
label_abridge(const char *text, const List *params)
{
	char *label = palloc(2 * strlen(text) + 1);
	char *end = label;

	while (*text != '\0')
	{
		int number = *text == ESCAPE ? LITERAL_ESCAPE : 0;
		size_t longest = 0;

		for (int i = 0; i < Min(list_length(params), MAX_PARAMS); i++)
		{
			const char *param = list_nth(params, i);
			size_t length = 0;

			while (param != NULL && param[length] != '\0' && param[length] == text[length])
				length++;
			if (length > longest && param[length] == '\0')
			{
				number = i + 1;
				longest = length;
			}
		}
		if (number != 0)
			*end++ = ESCAPE;
		*end++ = (char) (number != 0 ? number : *text);
		text += Max(longest, 1);
	}
	*end = '\0';
	return label;
}

/* Return the text that label_abridge() was given.  The parameters must be the same. */
char *
label_restore(const char *label, const List *params)
{
	StringInfoData text;

	initStringInfo(&text);
	for (; *label != '\0'; label++)
	{
		if (*label != ESCAPE)
			appendStringInfoChar(&text, *label);
		else if (*++label == LITERAL_ESCAPE)
			appendStringInfoChar(&text, ESCAPE);
		else
			appendStringInfoString(&text, list_nth(params, *label - 1));
	}
	return text.data;
}

/* Return the length of the quoted text at the start of a string.  A doubled quote continues it. */
static size_t
quoted_length(const char *text)
{
	size_t length = 1;

	while (text[length] != '\0' && (text[length] != *text || text[length + 1] == *text))
		length += text[length] == *text ? 2 : 1;
	return length + (text[length] != '\0');
}

/* Return a guard's text with a question mark in place of each value, or of each list of values. */
char *
label_conceal(const char *text)
{
	StringInfoData result;

	initStringInfo(&result);
	while (*text != '\0')
	{
		bool is_word = isalpha((unsigned char) *text) || *text == '_' || IS_HIGHBIT_SET(*text);
		bool is_value = *text == '\'' || isdigit((unsigned char) *text) ||
						(*text == '-' && isalnum((unsigned char) text[1]));
		size_t length = 1;

		if (*text == '\'' || *text == '"')
			length = quoted_length(text);
		else if (is_word || is_value)
			length += strcspn(text + 1, is_word ? " ,()[]'\"" : " ,()[]");
		is_value |= is_word &&
					(strncmp(text, "true", length) == 0 || strncmp(text, "false", length) == 0 ||
					 strncmp(text, "NaN", length) == 0 || strncmp(text, "Infinity", length) == 0) &&
					length >= 3;

		if (!is_value)
			appendBinaryStringInfo(&result, text, length);
		else if (result.len >= 3 && strcmp(result.data + result.len - 3, "?, ") == 0)
			result.data[result.len -= 2] = '\0';
		else
			appendStringInfoChar(&result, '?');
		text += length;
	}
	return result.data;
}
