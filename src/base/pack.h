/*
 * pack.h
 *	  Packing datums and strings in a flat buffer that can be read without type information.
 *
 * Unlike datumSerialize(), this keeps values aligned, so that they can be used in place without a
 * copy, in shared memory too.  A datum must not be null.
 */
#ifndef PUSHIDX_BASE_PACK_H
#define PUSHIDX_BASE_PACK_H

#include "access/htup_details.h"
#include "lib/stringinfo.h"
#include "nodes/pg_list.h"

/* The word before each datum: its padded size, or zero if it is passed by value. */
typedef uint64 PackHeader;

extern void pack_datum(StringInfo buffer, Datum value, int typlen, bool typbyval);
extern void pack_row(StringInfo buffer, TupleDesc desc, Datum *values, bool *isnull);
extern void pack_align(StringInfo buffer);
extern uint32 pack_string(StringInfo buffer, const char *string);
extern void pack_strings(StringInfo buffer, List *strings);
extern List *pack_next_strings(const char **cursor);

/* Returns the datum at *cursor, without copying it, and moves the cursor past it. */
static inline Datum
pack_next(const char **cursor)
{
	PackHeader size = *(const PackHeader *) *cursor;
	const char *value = *cursor + sizeof(PackHeader);

	*cursor = value + (size > 0 ? size : MAXALIGN(sizeof(Datum)));
	return size > 0 ? PointerGetDatum(value) : *(const Datum *) value;
}

/* Likewise for a row that pack_row() has packed. */
static inline HeapTupleData
pack_next_row(const char **cursor)
{
	HeapTupleHeader header = (HeapTupleHeader) DatumGetPointer(pack_next(cursor));

	return (HeapTupleData){.t_len = HeapTupleHeaderGetDatumLength(header), .t_data = header};
}

#endif /* PUSHIDX_BASE_PACK_H */
