/*
 * ordinal.c
 *	  Converting numbers and times to 64-bit positions in the same order.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/date.h"

#include "live/index/ordinal.h"
#include "vector/math/float_order.h"

#define SIGN_BIT (UINT64CONST(1) << 63)

/* The ordinal of every date that is later than all finite timestamps. */
#define LATE_DATE (PG_UINT64_MAX - 1)

/* Return the scale of a base type. */
Scale
ordinal_scale(Oid type)
{
	switch (type)
	{
		case INT2OID:
		case INT4OID:
		case INT8OID:
			return SCALE_INTEGER;
		case FLOAT4OID:
		case FLOAT8OID:
		case NUMERICOID:
			return SCALE_REAL;
		case DATEOID:
		case TIMESTAMPOID:
			return SCALE_CALENDAR;
		case TIMESTAMPTZOID:
		case TIMEOID:
		case MONEYOID:
			return SCALE_OWN;
		default:
			return SCALE_NONE;
	}
}

static uint64
from_integer(int64 value, Scale scale)
{
	return scale == SCALE_REAL ? float_order((double) value) : (uint64) value ^ SIGN_BIT;
}

/* Return the ordinal of the timestamp at which a date begins. */
static uint64
from_date(DateADT date)
{
	if (DATE_NOT_FINITE(date))
		return DATE_IS_NOBEGIN(date) ? 0 : PG_UINT64_MAX;
	if (date >= TIMESTAMP_END_JULIAN - POSTGRES_EPOCH_JDATE)
		return LATE_DATE;
	return from_integer(date * USECS_PER_DAY, SCALE_CALENDAR);
}

/* Return a value's ordinal on "scale", which is its type's, or SCALE_REAL for an integer. */
uint64
ordinal_of(Datum value, Oid type, Scale scale)
{
	switch (type)
	{
		case INT2OID:
			return from_integer(DatumGetInt16(value), scale);
		case INT4OID:
			return from_integer(DatumGetInt32(value), scale);
		case FLOAT4OID:
			return float_order(DatumGetFloat4(value));
		case FLOAT8OID:
			return float_order(DatumGetFloat8(value));
		case NUMERICOID:
			return float_order(
				DatumGetFloat8(DirectFunctionCall1(numeric_float8_no_overflow, value)));
		case DATEOID:
			return from_date(DatumGetDateADT(value));
		default:
			return from_integer(DatumGetInt64(value), scale);
	}
}

/* Does only one value have this ordinal?  If not, a strict comparison must still admit it. */
bool
ordinal_is_exact(uint64 ordinal, Oid type)
{
	return type != NUMERICOID && (type != DATEOID || ordinal != LATE_DATE);
}
