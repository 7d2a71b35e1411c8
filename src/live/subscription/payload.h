/*
 * payload.h
 *	  Writing a row's columns, and its key, as JSON objects.
 *
 * The text is what to_json() gives for the same columns.  The caller must have pinned the settings
 * that affect output, and must be in the sandbox unless the payload is TRUST_SAFE and the row is
 * small.
 */
#ifndef PUSHIDX_SUBSCRIPTION_PAYLOAD_H
#define PUSHIDX_SUBSCRIPTION_PAYLOAD_H

#include "live/channel/event.h"
#include "live/filter/table.h"

typedef struct Payload Payload;

/* One version of a row, as the texts of an event. */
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
extern RowJson payload_encode(Payload *payload, const Datum *values, const bool *isnull,
							  const EncodedRow *last);

#endif /* PUSHIDX_SUBSCRIPTION_PAYLOAD_H */
