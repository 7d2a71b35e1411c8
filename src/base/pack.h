/*
 * pack.h
 *	  Non-null datums in a flat buffer that needs no type information to read.
 *
 * Unlike datumSerialize(), this keeps values aligned, so they are used where they
 * lie, shared memory included, without a copy.
 */
#ifndef PUSHIDX_BASE_PACK_H
#define PUSHIDX_BASE_PACK_H

#include "lib/stringinfo.h"
#include "nodes/pg_list.h"

/* Each value follows a word with its padded size, which is zero for a plain Datum. */
typedef uint64 PackHeader;

extern void pack_datum(StringInfo buffer, Datum value, int typlen, bool typbyval);
extern void pack_align(StringInfo buffer);

/* A list of C strings and NULLs, unaligned.  Reading makes copies. */
extern void pack_strings(StringInfo buffer, List *strings);
extern List *pack_next_strings(const char **cursor);

/* Return the value at *cursor, and step past it. */
static inline Datum
pack_next(const char **cursor)
{
	PackHeader size = *(const PackHeader *) *cursor;
	const char *value = *cursor + sizeof(PackHeader);

	*cursor = value + (size > 0 ? size : MAXALIGN(sizeof(Datum)));
	return size > 0 ? PointerGetDatum(value) : *(const Datum *) value;
}

#endif /* PUSHIDX_BASE_PACK_H */
