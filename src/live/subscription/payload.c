/*
 * payload.c
 *	  Writing a row's columns, and its key, as JSON objects.
 *
 * to_json() looks its argument's type up on every call, so the commonest types are written here,
 * and only the rest go through it.  The decoder and the readers that load rows share this code.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"

#include "base/compat.h"
#include "live/subscription/payload.h"

/* An edit's key and two versions must fit in one allocation together. */
#define MAX_ROW_JSON (256 * 1024 * 1024)

/* How to write one column. */
typedef struct PayloadColumn
{
	int index; /* attnum - 1 */
	Oid type;  /* without domains; ANYENUMOID for an enum that has no cast to json */
	bool is_key;
	char *label; /* the quoted name and a colon */
	int label_length;
	int16 typlen;
	bool typbyval;
	FmgrInfo to_json; /* for the types that write_value() has no case for */
	int start;		  /* of its label and value, in the row that was encoded last */
	int length;		  /* likewise */
} PayloadColumn;

/* A set of columns, ready for payload_encode(). */
struct Payload
{
	int ncolumns;
	PayloadColumn columns[FLEXIBLE_ARRAY_MEMBER];
};

/* The least trusted kind of code that writing these columns can run, such as a cast to json. */
Trust
payload_trust(const TableInfo *table, const Bitmapset *columns)
{
	Trust trust = TRUST_SAFE;

	foreach_column(attnum, columns)
		trust = Max(trust, table->columns[attnum - 1].json_trust);
	return trust;
}

/* Prepare to write these columns of a table.  The result is in the current memory context. */
Payload *
payload_compile(const TableInfo *table, const Bitmapset *columns)
{
	Payload *payload =
		palloc0(offsetof(Payload, columns) + bms_num_members(columns) * sizeof(PayloadColumn));
	StringInfoData label;

	initStringInfo(&label);
	foreach_column(attnum, columns)
	{
		Form_pg_attribute attr = TupleDescAttr(table->desc, attnum - 1);
		PayloadColumn *column = &payload->columns[payload->ncolumns++];
		Oid type = getBaseType(attr->atttypid);
		bool is_plain_enum =
			type_is_enum(type) && table->columns[attnum - 1].json_trust == TRUST_SAFE;

		column->index = attnum - 1;
		column->type = is_plain_enum ? ANYENUMOID : type;
		column->typlen = attr->attlen;
		column->typbyval = attr->attbyval;
		column->is_key = bms_is_member(attnum, table->key);

		resetStringInfo(&label);
		escape_json(&label, NameStr(attr->attname));
		appendStringInfoChar(&label, ':');
		column->label = pstrdup(label.data);
		column->label_length = label.len;

		fmgr_info(F_TO_JSON, &column->to_json);
		fmgr_info_set_expr((Node *) makeFuncExpr(F_TO_JSON, JSONOID,
												 list_make1(makeNullConst(type, -1, InvalidOid)),
												 InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL),
						   &column->to_json);
	}
	pfree(label.data);
	return payload;
}

/* Raise an error if a row of this size is too large for an event. */
static inline void
check_size(Size size)
{
	if (unlikely(size > (Size) MAX_ROW_JSON))
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
						errmsg("a row takes more than 256 MB, as JSON or uncompressed"),
						errhint("Leave its widest column out of the subscription's columns.")));
}

/* Refuse a row that is too large from its values' headers, before any of them is detoasted. */
static inline void
check_raw_size(const Payload *payload, const Datum *values, const bool *isnull)
{
	Size size = 0;

	for (int i = 0; i < payload->ncolumns; i++)
	{
		const PayloadColumn *column = &payload->columns[i];
		Datum value = values[column->index];

		if (column->typlen != -1 || isnull[column->index] ||
			(VARATT_IS_SHORT(DatumGetPointer(value)) &&
			 !VARATT_IS_EXTERNAL(DatumGetPointer(value))))
			continue;
		size += toast_raw_datum_size(value) * (column->type == BYTEAOID ? 2 : 1);
	}
	check_size(size);
}

/*
 * Make room for "length" more bytes, and return where they go.  Most pieces are a few bytes long,
 * and for those a call of the server's StringInfo functions costs more than the copy.
 */
static inline char *
make_room(StringInfo out, int length)
{
	if (unlikely(length >= out->maxlen - out->len))
		enlargeStringInfo(out, length);
	return out->data + out->len;
}

static inline void
write_bytes(StringInfo out, const char *bytes, int length)
{
	memcpy(make_room(out, length), bytes, length);
	out->len += length;
}

static void
write_integer(StringInfo out, int64 value)
{
	char *digits = make_room(out, MAXINT8LEN);

	out->len += pg_lltoa(value, digits);
}

static inline bool
any_needs_escape(const char *bytes, int length)
{
	uint8 found = 0;

	for (int i = 0; i < length; i++)
		found |= ((uint8) bytes[i] < ' ') | (bytes[i] == '"') | (bytes[i] == '\\');
	return found != 0;
}

/* The length of the bytes once escape_json() has escaped them, up to six times "length". */
static Size
escaped_length(const char *bytes, int length)
{
	Size size = length;

	for (int i = 0; i < length; i++)
	{
		char c = bytes[i];

		if (c == '"' || c == '\\' || c == '\b' || c == '\f' || c == '\n' || c == '\r' || c == '\t')
			size += 1;
		else if ((uint8) c < ' ')
			size += 5;
	}
	return size;
}

/* Write a JSON string.  Text that needs no escapes is copied as it is. */
static void
write_text(StringInfo out, const text *value)
{
	const char *bytes = VARDATA_ANY(value);
	int length = VARSIZE_ANY_EXHDR(value);
	int plain = 0;

	/* The compiler makes vector instructions of a loop whose length it knows. */
	while (length - plain >= 16 && !any_needs_escape(bytes + plain, 16))
		plain += 16;
	if (any_needs_escape(bytes + plain, Min(length - plain, 16)))
	{
		if (out->len + (Size) 6 * length > (Size) MAX_ROW_JSON)
			check_size(out->len + escaped_length(bytes, length));
		escape_json(out, text_to_cstring(value));
		return;
	}
	write_bytes(out, "\"", 1);
	write_bytes(out, bytes, length);
	write_bytes(out, "\"", 1);
}

/* Write a JSON number; or a string for NaN and the infinities, as to_json() does. */
static void
write_numeric(StringInfo out, Datum value)
{
	Numeric number = DatumGetNumeric(value);
	char *digits = DatumGetCString(DirectFunctionCall1(numeric_out, NumericGetDatum(number)));

	if (numeric_is_nan(number) || numeric_is_inf(number))
		escape_json(out, digits);
	else
		appendStringInfoString(out, digits);
}

/* Write a column's value, which is not NULL. */
static void
write_value(StringInfo out, PayloadColumn *column, Datum value)
{
	text *json;

	switch (column->type)
	{
		case BOOLOID:
			appendStringInfoString(out, DatumGetBool(value) ? "true" : "false");
			break;
		case INT2OID:
			write_integer(out, DatumGetInt16(value));
			break;
		case INT4OID:
			write_integer(out, DatumGetInt32(value));
			break;
		case INT8OID:
			write_integer(out, DatumGetInt64(value));
			break;
		case NUMERICOID:
			write_numeric(out, value);
			break;
		case TEXTOID:
		case VARCHAROID:
		case BPCHAROID:
			write_text(out, DatumGetTextPP(value));
			break;
		case ANYENUMOID:
			escape_json(out, DatumGetCString(DirectFunctionCall1(enum_out, value)));
			break;
		default:
			json = DatumGetTextPP(FunctionCall1(&column->to_json, value));
			check_size(out->len + VARSIZE_ANY_EXHDR(json));
			appendBinaryStringInfo(out, VARDATA_ANY(json), VARSIZE_ANY_EXHDR(json));
			break;
	}
}

/* True if a value that is not NULL is the same as in the row that was encoded last. */
static inline bool
is_unchanged(const PayloadColumn *column, const Datum *values, const EncodedRow *last)
{
	int i = column->index;

	if (last == NULL || last->isnull[i])
		return false;
	return values[i] == last->values[i] ||
		   (!column->typbyval && datumIsEqual(values[i], last->values[i], false, column->typlen));
}

/*
 * Encode a row and its key.  The arrays are indexed by attnum - 1.  The result is in the current
 * memory context, and its texts have no terminators.
 *
 * "last" is NULL, or the row of the previous call for this payload.  The text of that row is reused
 * for the values that are the same.
 */
RowJson
payload_encode(Payload *payload, const Datum *values, const bool *isnull, const EncodedRow *last)
{
	StringInfoData row;
	StringInfoData key;

	check_raw_size(payload, values, isnull);
	initStringInfo(&row);
	initStringInfo(&key);
	for (int i = 0; i < payload->ncolumns; i++)
	{
		PayloadColumn *column = &payload->columns[i];
		int start = row.len + 1;

		write_bytes(&row, i == 0 ? "{" : ",", 1);
		if (!isnull[column->index] && is_unchanged(column, values, last))
			write_bytes(&row, last->json + column->start, column->length);
		else
		{
			write_bytes(&row, column->label, column->label_length);
			if (isnull[column->index])
				write_bytes(&row, "null", 4);
			else
				write_value(&row, column, values[column->index]);
		}
		column->start = start;
		column->length = row.len - start;

		if (column->is_key)
		{
			write_bytes(&key, key.len == 0 ? "{" : ",", 1);
			write_bytes(&key, row.data + start, column->length);
		}
	}
	write_bytes(&row, row.len > 0 ? "}" : "{}", row.len > 0 ? 1 : 2);
	write_bytes(&key, key.len > 0 ? "}" : "{}", key.len > 0 ? 1 : 2);

	check_size(row.len);
	return (RowJson){{key.data, key.len}, {row.data, row.len}};
}
