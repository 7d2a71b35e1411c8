/*
 * keys.c
 *	  The values of filter columns, as the 64-bit keys that an index stores and compares.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"
#include "utils/uuid.h"

#include "base/compat.h"
#include "vector/index/keys.h"
#include "vector/math/float_order.h"

#define FIRST_KEY (NULL_KEY + 1)
#define LAST_KEY PG_UINT64_MAX
#define SIGN_BIT (UINT64CONST(1) << 63)

/* The offsets that one time zone has had are less than this far apart. */
#define ZONE_SLACK (2 * USECS_PER_DAY)

/* Return how many keys a column of this type has, or zero if it cannot be a filter column. */
int
keys_of_type(Oid type)
{
	switch (type)
	{
		case BOOLOID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case FLOAT4OID:
		case FLOAT8OID:
		case NUMERICOID:
		case DATEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
		case ANYENUMOID:
			return 1;
		case TEXTOID:
		case UUIDOID:
			return 2;
		default:
			return 0;
	}
}

/* Raise an error unless a new index has a vector and then only filter columns. */
void
keys_require_columns(Relation index)
{
	int columns = IndexRelationGetNumberOfKeyAttributes(index);

	if (keys_of_type(index->rd_opcintype[0]) > 0)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_OBJECT),
						errmsg("the first column of a pushidx index must be a vector"),
						errhint("Put the vector first, and the columns to filter by after it.")));
	if (columns > 1 + MAX_FILTER_COLUMNS)
		ereport(ERROR, (errcode(ERRCODE_TOO_MANY_COLUMNS),
						errmsg("a pushidx index cannot have more than %d filter columns",
							   MAX_FILTER_COLUMNS),
						errhint("Keep the columns whose conditions leave out the most rows.")));
	for (int column = 1; column < columns; column++)
		if (keys_of_type(index->rd_opcintype[column]) == 0)
			ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
							errmsg("a filter column cannot be of type %s",
								   format_type_be(index->rd_opcintype[column])),
							errhint("An index has one vector.  Make another index for this one.")));
}

/* Return the position of a column's first key, which is the one for equality. */
static int
first_position(Relation index, int column)
{
	int position = 0;

	for (int i = 1; i < column; i++)
		position += keys_of_type(index->rd_opcintype[i]);
	return position;
}

/* Return how many keys each row of an index has. */
int
keys_count(Relation index)
{
	return first_position(index, IndexRelationGetNumberOfKeyAttributes(index));
}

static uint64
integer_key(int64 value)
{
	return Max((uint64) value ^ SIGN_BIT, FIRST_KEY);
}

static uint64
prefix_key(const void *bytes, Size length)
{
	uint64 key = 0;

	for (Size i = 0; i < sizeof(key); i++)
		key = key << 8 | (i < length ? ((const uint8 *) bytes)[i] : 0);
	return Max(key, FIRST_KEY);
}

/*
 * Return a date or a time as a Timestamp.  Dates beyond all timestamps come just before infinity.
 */
static Timestamp
read_time(Oid type, Datum value)
{
	DateADT date;

	if (type != DATEOID)
		return DatumGetTimestamp(value);
	date = DatumGetDateADT(value);
	if (DATE_NOT_FINITE(date))
		return DATE_IS_NOBEGIN(date) ? DT_NOBEGIN : DT_NOEND;
	return date < END_TIMESTAMP / USECS_PER_DAY ? date * USECS_PER_DAY : DT_NOEND - 1;
}

/* Return the key that orders a value.  Types that can be compared have keys on one scale. */
static uint64
order_key(Oid type, Datum value)
{
	text *string;

	switch (type)
	{
		case BOOLOID:
			return integer_key(DatumGetBool(value));
		case INT2OID:
			return integer_key(DatumGetInt16(value));
		case INT4OID:
			return integer_key(DatumGetInt32(value));
		case INT8OID:
			return integer_key(DatumGetInt64(value));
		case ANYENUMOID:
			return integer_key(DatumGetObjectId(value));
		case FLOAT4OID:
			return float_order(DatumGetFloat4(value));
		case FLOAT8OID:
			return float_order(DatumGetFloat8(value));
		case NUMERICOID:
			return float_order(
				DatumGetFloat8(DirectFunctionCall1(numeric_float8_no_overflow, value)));
		case DATEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return integer_key(read_time(type, value));
		case UUIDOID:
			return prefix_key(DatumGetUUIDP(value)->data, UUID_LEN);
		case TEXTOID:
			string = DatumGetTextPP(value);
			return prefix_key(VARDATA_ANY(string), VARSIZE_ANY_EXHDR(string));
		default:
			elog(ERROR, "type %u has no keys", type);
	}
}

/*
 * Return the key that stands for a value in a test of equality.  A hash has only 32 bits, as a
 * search must read all of them for each row that passes.
 */
static uint64
equality_key(Oid type, Oid collation, Datum value)
{
	uint32 hash;

	if (type == TEXTOID)
		hash = DatumGetUInt32(DirectFunctionCall1Coll(hashtext, collation, value));
	else if (type == UUIDOID)
		hash = hash_bytes(DatumGetUUIDP(value)->data, UUID_LEN);
	else
		return order_key(type, value);
	return Max(hash, FIRST_KEY);
}

/* Return a row's keys, given the values of all the index's columns. */
RowKeys
keys_of_row(Relation index, const Datum *values, const bool *isnull)
{
	RowKeys row = {{NULL_KEY}};
	uint64 *keys = row.keys;

	for (int column = 1; column < IndexRelationGetNumberOfKeyAttributes(index); column++)
	{
		Oid type = index->rd_opcintype[column];

		if (!isnull[column])
			keys[0] = equality_key(type, index->rd_indcollation[column], values[column]);
		if (!isnull[column] && keys_of_type(type) == 2)
			keys[1] = order_key(type, values[column]);
		keys += keys_of_type(type);
	}
	return row;
}

/*
 * Can keys tell which rows fail a comparison?  The bytes of text give only the order of the C
 * collation, but the equality of every deterministic one.
 */
bool
keys_can_test(const Comparison *comparison, Oid column_type, Oid column_collation)
{
	Oid collation = comparison->collation;

	if (column_type != TEXTOID)
		return true;
	if (!OidIsValid(collation))
		return false;
	if (comparison->strategy != BTEqualStrategyNumber)
		return compat_collation_is_c(collation);
	return collation == column_collation || (get_collation_isdeterministic(collation) &&
											 get_collation_isdeterministic(column_collation));
}

/*
 * Return the keys that may stand for a time, in a column that has a time zone if the time has none,
 * or the reverse.  The operators put the local time in the session's zone.  That cannot be undone
 * exactly, so a column of local times gets a wider range.
 */
static KeyRange
keys_across_zones(Oid column_type, Timestamp time)
{
	int overflow = 0;
	TimestampTz zoned;

	if (TIMESTAMP_NOT_FINITE(time))
		return (KeyRange){0, integer_key(time), integer_key(time)};
	zoned = IS_VALID_TIMESTAMP(time) ? timestamp2timestamptz_opt_overflow(time, &overflow) : 0;
	if (!IS_VALID_TIMESTAMP(time) || overflow != 0)
		return (KeyRange){0, FIRST_KEY, LAST_KEY};
	if (column_type == TIMESTAMPTZOID)
		return (KeyRange){0, integer_key(zoned), integer_key(zoned)};
	time -= zoned - time;
	return (KeyRange){0, integer_key(time - ZONE_SLACK), integer_key(time + ZONE_SLACK)};
}

/* Do all the values that have a key in this range equal the value that it was made from? */
static bool
is_one_value(Oid type, KeyRange range)
{
	return keys_of_type(type) == 1 && type != NUMERICOID && range.low == range.high &&
		   range.low > FIRST_KEY && range.high < LAST_KEY - 1;
}

/* Return a range that holds the key of every row for which a comparison is true. */
KeyRange
keys_of_comparison(Relation index, const Comparison *comparison, Datum value)
{
	int column = comparison->column;
	Oid column_type = index->rd_opcintype[column];
	Oid collation = index->rd_indcollation[column];
	StrategyNumber strategy = comparison->strategy;
	Oid type = comparison->type;
	KeyRange range;
	bool excluded;

	if (!keys_can_test(comparison, column_type, collation))
		return keys_of_null_test(index, column, false);
	if (type == NAMEOID)
	{
		value = DirectFunctionCall1(name_text, value);
		type = TEXTOID;
	}

	if ((type == TIMESTAMPTZOID) != (column_type == TIMESTAMPTZOID))
		range = keys_across_zones(column_type, read_time(type, value));
	else if (strategy == BTEqualStrategyNumber)
		range.low = range.high = equality_key(type, collation, value);
	else
		range.low = range.high = order_key(type, value);

	range.position = first_position(index, column);
	if (strategy == BTEqualStrategyNumber)
		return range;
	range.position += keys_of_type(column_type) - 1;
	excluded = (strategy == BTLessStrategyNumber || strategy == BTGreaterStrategyNumber) &&
			   is_one_value(type, range);
	if (strategy < BTEqualStrategyNumber)
		return (KeyRange){range.position, FIRST_KEY, range.high - excluded};
	return (KeyRange){range.position, range.low + excluded, LAST_KEY};
}

/* Return the range for IS NULL or IS NOT NULL. */
KeyRange
keys_of_null_test(Relation index, int column, bool is_null)
{
	int position = first_position(index, column);

	return is_null ? (KeyRange){position, NULL_KEY, NULL_KEY}
				   : (KeyRange){position, FIRST_KEY, LAST_KEY};
}
