/*
 * words.h
 *	  Finding every name that a function's body could contain.
 *
 * The server's lexer would be exact, but it raises errors, and the decoder must not fail on a body
 * that somebody has stored unchecked.  So comments and literals count like the rest of the text.
 */
#ifndef PUSHIDX_CATALOG_WORDS_H
#define PUSHIDX_CATALOG_WORDS_H

#include "utils/hsearch.h"

/* The names in some texts.  Start with a zeroed struct, and stay in one memory context. */
typedef struct Words
{
	HTAB *set;
	List *names;		/* the same names as C strings, in the order in which they were found */
	List *texts;		/* that have been read */
	bool is_incomplete; /* there were too many, or some name is written with escapes */
} Words;

extern void words_read(Words *words, char *text);
extern bool words_have(const Words *words, const char *name);
extern bool words_have_symbol(const Words *words, const char *symbol);

#endif /* PUSHIDX_CATALOG_WORDS_H */
