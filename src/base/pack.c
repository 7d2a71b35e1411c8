/*
 * pack.c
 *	  Packing datums and strings in a flat buffer that can be read without type information.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/datum.h"

#include "base/compat.h"
#include "base/pack.h"

#define TAG_STRING 's'
#define TAG_NULL 'n'
#define TAG_END '\0'

/* Pad the buffer to MAXALIGN.  The padding is zeroes, so that equal contents compare equal. */
void
pack_align(StringInfo buffer)
{
	while (buffer->len != MAXALIGN(buffer->len))
		appendStringInfoCharMacro(buffer, '\0');
}

/* Append a datum, detoasted, to a buffer whose length is aligned.  pack_next() reads it. */
void
pack_datum(StringInfo buffer, Datum value, int typlen, bool typbyval)
{
	const char *data = (const char *) &value;
	Size size = sizeof(Datum);
	PackHeader header = 0;

	if (!typbyval)
	{
		data = typlen == -1 ? (char *) PG_DETOAST_DATUM(value) : DatumGetPointer(value);
		size = datumGetSize(PointerGetDatum(data), false, typlen);
		header = MAXALIGN(size);
	}
	appendBinaryStringInfo(buffer, (const char *) &header, sizeof(header));
	appendBinaryStringInfo(buffer, data, size);
	pack_align(buffer);
}

/* Append a row as one datum, with its external values brought inline. */
void
pack_row(StringInfo buffer, TupleDesc desc, Datum *values, bool *isnull)
{
	HeapTuple tuple = heap_form_tuple(desc, values, isnull);
	Datum row = heap_copy_tuple_as_datum(tuple, desc);

	pack_datum(buffer, row, -1, false);
	pfree(DatumGetPointer(row));
	heap_freetuple(tuple);
}

/* Append a C string with its terminator, and return its offset.  This does not keep alignment. */
uint32
pack_string(StringInfo buffer, const char *string)
{
	uint32 offset = buffer->len;

	appendBinaryStringInfo(buffer, string, strlen(string) + 1);
	return offset;
}

/* Append a list of C strings and NULLs.  This neither needs nor keeps alignment. */
void
pack_strings(StringInfo buffer, List *strings)
{
	foreach_ptr(const char, string, strings)
	{
		appendStringInfoChar(buffer, string != NULL ? TAG_STRING : TAG_NULL);
		if (string != NULL)
			(void) pack_string(buffer, string);
	}
	appendStringInfoChar(buffer, TAG_END);
}

/* Returns a copy of the list that pack_strings() wrote at *cursor, and moves the cursor past it. */
List *
pack_next_strings(const char **cursor)
{
	List *strings = NIL;

	for (char tag; (tag = *(*cursor)++) != TAG_END;)
	{
		strings = lappend(strings, tag == TAG_STRING ? pstrdup(*cursor) : NULL);
		if (tag == TAG_STRING)
			*cursor += strlen(*cursor) + 1;
	}
	return strings;
}
