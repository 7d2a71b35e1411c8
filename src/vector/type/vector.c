/*
 * vector.c
 *	  Reading a vector out of a datum: real[], or pgvector's vector or halfvec.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "vector/type/vector.h"

/* How pgvector stores both its types. */
typedef struct ForeignVector
{
	int32 header;
	int16 dims;
	int16 unused;
	char elements[FLEXIBLE_ARRAY_MEMBER];
} ForeignVector;

/*
 * Return a type's format, or raise an error if it is no vector. pgvector's types are known by name.
 */
VectorFormat
vector_format(Oid type)
{
	HeapTuple tuple;
	Form_pg_type form;
	bool is_vector;
	bool is_known;

	if (type == FLOAT4ARRAYOID)
		return FORMAT_ARRAY;
	tuple = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for type %u", type);
	form = (Form_pg_type) GETSTRUCT(tuple);

	/* The name can be trusted for a base type, which only a superuser can make. */
	is_vector = strcmp(NameStr(form->typname), "vector") == 0;
	is_known = form->typtype == TYPTYPE_BASE && form->typlen == -1 &&
			   (is_vector || strcmp(NameStr(form->typname), "halfvec") == 0);
	ReleaseSysCache(tuple);
	if (!is_known)
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH),
						errmsg("type %s is not a vector", format_type_be(type)),
						errhint("Cast it to real[].")));
	return is_vector ? FORMAT_VECTOR : FORMAT_HALFVEC;
}

/* Read a real[], which must have one dimension and no NULLs. */
static Vector
read_array(Datum datum)
{
	ArrayType *array = DatumGetArrayTypeP(datum);

	if (ARR_NDIM(array) != 1)
		ereport(ERROR, (errcode(ERRCODE_DATA_EXCEPTION),
						errmsg("a vector must be a one-dimensional array that is not empty"),
						errhint("Use NULL for a row that has no vector.")));
	if (array_contains_nulls(array))
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
						errmsg("a vector must not have NULL elements"),
						errhint("Use NULL for the whole vector, or 0 for the element.")));
	return (Vector){ARR_DIMS(array)[0], (const float *) ARR_DATA_PTR(array)};
}

/*
 * Convert a half to a float.  A half has a sign, 5 bits of exponent and 10 of fraction; pgvector's
 * are all finite.
 */
static float
widen_half(uint16 half)
{
	uint32 bits = (uint32) (half & 0x8000) << 16 | (uint32) (half & 0x7FFF) << 13;
	float value;

	memcpy(&value, &bits, sizeof(value));
	return value * 0x1p112F;
}

/* Read one of pgvector's types.  A halfvec's elements are converted into new memory. */
static Vector
read_foreign(Datum datum, VectorFormat format)
{
	const ForeignVector *vector = (const ForeignVector *) PG_DETOAST_DATUM(datum);
	Size element = format == FORMAT_VECTOR ? sizeof(float) : sizeof(uint16);
	float *values;

	if (VARSIZE(vector) < sizeof(ForeignVector) || vector->dims < 1 ||
		VARSIZE(vector) != sizeof(ForeignVector) + vector->dims * element)
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("vector's size does not match its dimensions")));
	if (format == FORMAT_VECTOR)
		return (Vector){vector->dims, (const float *) vector->elements};

	values = palloc(vector->dims * sizeof(float));
	for (int i = 0; i < vector->dims; i++)
		values[i] = widen_half(((const uint16 *) vector->elements)[i]);
	return (Vector){vector->dims, values};
}

/*
 * Read a vector.  This checks its form, but not that its elements are finite, since a caller that
 * computes a distance can often tell that from the result.
 */
Vector
vector_read(Datum datum, VectorFormat format)
{
	return format == FORMAT_ARRAY ? read_array(datum) : read_foreign(datum, format);
}

/* Raise an error if an element is NaN or infinite. */
void
vector_require_finite(Vector vector)
{
	int bad = 0;

	for (int i = 0; i < vector.dims; i++)
		bad |= !(fabsf(vector.values[i]) <= FLT_MAX);
	if (bad)
		ereport(ERROR, (errcode(ERRCODE_DATA_EXCEPTION),
						errmsg("a vector must not have NaN or infinite elements"),
						errhint("Use NULL for a vector that could not be computed.")));
}

void
vector_require_dims(int dims, int expected)
{
	if (dims != expected)
		ereport(ERROR,
				(errcode(ERRCODE_DATA_EXCEPTION),
				 errmsg("expected a vector of %d dimensions, not %d", expected, dims),
				 errhint("Vectors that are compared, or are in one index, must be equally long.")));
}

/* Return an aligned copy of a ball.  Anyone can write a bytea, so it is checked. */
Ball *
vector_read_ball(Datum datum)
{
	Ball *ball = (Ball *) PG_DETOAST_DATUM_COPY(datum);

	if (VARSIZE(ball) < sizeof(Ball) || ball->dims < 1 ||
		VARSIZE(ball) != sizeof(Ball) + ball->dims * sizeof(float))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("not the result of pushidx_internal.ball()"),
				 errhint("Write the condition with pushidx.similar(), or as distance < radius.")));
	vector_require_finite((Vector){ball->dims, ball->centre});
	return ball;
}
