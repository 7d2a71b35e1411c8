/*
 * payload.h
 *	  Writing a row's columns, and its key, as JSON objects.
 *
 * The text is what to_json() gives for the same columns.  Settings must be pinned,
 * and the sandbox is needed unless the payload is TRUST_SAFE and the row is small.
 */
#ifndef PUSHIDX_SUBSCRIPTION_PAYLOAD_H
#define PUSHIDX_SUBSCRIPTION_PAYLOAD_H

#include "live/channel/event.h"
#include "live/filter/table.h"

typedef struct Payload Payload;

typedef struct RowJson
{
	EventText key;
	EventText row;
} RowJson;

/* A row, and what payload_encode() made of it. */
typedef struct EncodedRow
{
	const Datum *values;
	const bool *isnull;
	const char *json;
} EncodedRow;

extern Trust payload_trust(const TableInfo *table, const Bitmapset *columns);
extern Payload *payload_compile(const TableInfo *table, const Bitmapset *columns);

/*
 * The arrays are indexed by attnum - 1.  The result is in the current context, and has no
 * terminators.  "last" is NULL, or the row of this payload's previous call, whose text is
 * taken for the values that are the same.
 */
extern RowJson payload_encode(Payload *payload, const Datum *values, const bool *isnull,
							  const EncodedRow *last);

#endif /* PUSHIDX_SUBSCRIPTION_PAYLOAD_H */
