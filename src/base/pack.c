/*
 * pack.c
 *	  Non-null datums in a flat buffer that needs no type information to read.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/datum.h"

#include "base/pack.h"

/* Pad with zeroes, so that equal contents compare equal. */
void
pack_align(StringInfo buffer)
{
	while (buffer->len != MAXALIGN(buffer->len))
		appendStringInfoCharMacro(buffer, '\0');
}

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
