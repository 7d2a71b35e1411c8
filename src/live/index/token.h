/*
 * token.h
 *	  Tokens: hashes of the pieces that a document consists of.
 *
 * A tsvector's tokens stand for its lexemes, and those of a jsonb value for its scalars, each with
 * the keys that lead to it.  A guard on a document names tokens that the row must have.  Both sides
 * get their tokens from this module, so they cannot disagree.
 */
#ifndef PUSHIDX_INDEX_TOKEN_H
#define PUSHIDX_INDEX_TOKEN_H

#include "utils/jsonb.h"

/* What a value is, and which tokens it gives. */
typedef enum TokenKind
{
	TOKENS_LEXEMES,	 /* a tsvector: one for each lexeme */
	TOKENS_PREFIXES, /* the same, and one for each prefix of a lexeme */
	TOKENS_JSON		 /* a jsonb value: one for each scalar, and for each key at the top */
} TokenKind;

/* Reading a jsonb value stops at this many tokens.  No tsvector is large enough to have them. */
#define MAX_TOKENS (4 * 1024 * 1024)

/* A growing array in local memory.  It is empty when zeroed. */
typedef struct TokenList
{
	uint64 *tokens;
	int count;
	int capacity;
	bool is_partial; /* have some been left out? */
} TokenList;

/*
 * A place in a jsonb value is a hash of the keys that lead there.  Arrays on the way do not count,
 * because neither containment nor a lax path tells an array from its elements in all cases.
 */
#define JSON_TOP UINT64CONST(0)

extern uint64 token_of_lexeme(const char *lexeme, int length);
extern uint64 token_of_prefix(const char *prefix, int length);
extern uint64 token_json_place(uint64 parent, const char *key, int length);
extern uint64 token_of_scalar(uint64 place, const JsonbValue *scalar);
extern uint64 token_of_key(const char *key, int length);
extern void token_add_lexeme(TokenList *list, TokenKind kind, const char *lexeme, int length);
extern TokenList token_read_scalars(Datum json);
extern TokenList token_read(TokenKind kind, Datum value);

#endif /* PUSHIDX_INDEX_TOKEN_H */
