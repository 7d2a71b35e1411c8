/*
 * token.c
 *	  Taking a tsvector or a jsonb value apart into tokens.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "tsearch/ts_type.h"

#include "live/catalog/catalog.h"
#include "live/index/part.h"
#include "live/index/token.h"

/* A longer prefix of a lexeme has the token of its first so many bytes. */
#define MAX_LEXEME_PREFIX 12

static void
add_token(TokenList *list, uint64 token)
{
	if ((list->is_partial = list->count == MAX_TOKENS))
		return;
	if (list->count == list->capacity)
	{
		Size size = (list->capacity = Max(list->capacity * 2, 128)) * sizeof(uint64);

		list->tokens = list->tokens == NULL ? palloc(size) : repalloc(list->tokens, size);
	}
	list->tokens[list->count++] = token;
}

/* Return a lexeme's token.  Text search compares lexemes by their bytes, under any collation. */
uint64
token_of_lexeme(const char *lexeme, int length)
{
	return hash_bytes_extended((const unsigned char *) lexeme, length, 0);
}

/* Return the token that TOKENS_PREFIXES gives for every lexeme with this nonempty prefix. */
uint64
token_of_prefix(const char *prefix, int length)
{
	uint64 hashes[MAX_PREFIX_BYTES];

	Assert(length > 0);
	return hashes[part_hash_prefixes(prefix, Min(length, MAX_LEXEME_PREFIX), hashes) - 1];
}

/* Append the tokens that one lexeme of a tsvector gives. */
void
token_add_lexeme(TokenList *list, TokenKind kind, const char *lexeme, int length)
{
	uint64 hashes[MAX_PREFIX_BYTES];

	add_token(list, token_of_lexeme(lexeme, length));
	if (kind != TOKENS_PREFIXES)
		return;
	length = part_hash_prefixes(lexeme, Min(length, MAX_LEXEME_PREFIX), hashes);
	for (int i = 0; i < length; i++)
		add_token(list, hashes[i]);
}

/* Return the place of the value that an object at "parent" has under this key. */
uint64
token_json_place(uint64 parent, const char *key, int length)
{
	return digest_add_bytes(parent, key, length);
}

/* Return the token of a scalar at a place.  Equal numbers have one token, whatever their scale. */
uint64
token_of_scalar(uint64 place, const JsonbValue *scalar)
{
	uint64 hash = 0;

	JsonbHashScalarValueExtended(scalar, &hash, 0);
	return digest_add(place, hash);
}

/*
 * Return the token of a key at the top.  It is that of the same string as a value there, since the
 * operator ? finds either.
 */
uint64
token_of_key(const char *key, int length)
{
	JsonbValue string = {.type = jbvString, .val.string = {length, unconstify(char *, key)}};

	return token_of_scalar(JSON_TOP, &string);
}

/* Append the tokens of all scalars in a container, and if asked those of its own keys. */
static void
add_container(TokenList *list, JsonbContainer *container, uint64 place, bool with_keys)
{
	JsonbIterator *iterator = JsonbIteratorInit(container);
	JsonbIteratorToken step;
	JsonbValue value;
	uint64 inner = place;

	check_stack_depth();
	while (!list->is_partial && (step = JsonbIteratorNext(&iterator, &value, true)) != WJB_DONE)
	{
		CHECK_FOR_INTERRUPTS();
		if (step == WJB_KEY)
		{
			inner = token_json_place(place, value.val.string.val, value.val.string.len);
			if (with_keys)
				add_token(list, token_of_key(value.val.string.val, value.val.string.len));
		}
		else if (step != WJB_VALUE && step != WJB_ELEM)
			continue;
		else if (value.type == jbvBinary)
			add_container(list, value.val.binary.data, inner, false);
		else
			add_token(list, token_of_scalar(inner, &value));
	}
}

/* Remove duplicates, and keep the order.  Sorting would take longer than all the rest. */
static TokenList
make_distinct(TokenList list)
{
	int kept = 0;
	Size mask;
	int *slots; /* open addressing; holds an index into the list, plus one */

	if (list.count <= 1)
		return list;
	mask = pg_nextpower2_64((uint64) list.count * 2) - 1;
	slots = palloc0((mask + 1) * sizeof(int));
	for (int i = 0; i < list.count; i++)
	{
		uint64 token = list.tokens[i];
		Size slot = hash_mix(token) & mask;

		CHECK_FOR_INTERRUPTS();
		while (slots[slot] != 0 && list.tokens[slots[slot] - 1] != token)
			slot = (slot + 1) & mask;
		if (slots[slot] == 0)
		{
			list.tokens[kept++] = token;
			slots[slot] = kept;
		}
	}
	pfree(slots);
	list.count = kept;
	return list;
}

/* Return the distinct tokens of a jsonb value's scalars. */
TokenList
token_read_scalars(Datum json)
{
	TokenList list = {0};

	add_container(&list, &DatumGetJsonbP(json)->root, JSON_TOP, false);
	return make_distinct(list);
}

/* Return the distinct tokens of a value, which may be toasted. */
TokenList
token_read(TokenKind kind, Datum value)
{
	TokenList list = {0};

	if (kind == TOKENS_JSON)
		add_container(&list, &DatumGetJsonbP(value)->root, JSON_TOP, true);
	else
	{
		TSVector vector = DatumGetTSVector(value);
		const WordEntry *words = ARRPTR(vector);

		for (int i = 0; i < vector->size; i++)
			token_add_lexeme(&list, kind, STRPTR(vector) + words[i].pos, words[i].len);
	}
	return make_distinct(list);
}
