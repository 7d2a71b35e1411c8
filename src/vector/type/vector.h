/*
 * vector.h
 *	  Reading a vector out of a datum: real[], or pgvector's vector or halfvec.
 */
#ifndef PUSHIDX_TYPE_VECTOR_H
#define PUSHIDX_TYPE_VECTOR_H

#define AM_NAME "pushidx"

#define MAX_VECTOR_DIMS 16000

/* The strategy of "vector <@> ball", through which distances become index conditions. */
#define BALL_STRATEGY 4

/* The SQL types that can hold a vector: real[], and pgvector's vector and halfvec. */
typedef enum VectorFormat
{
	FORMAT_ARRAY,
	FORMAT_VECTOR,
	FORMAT_HALFVEC
} VectorFormat;

/* A vector's elements, which may point into the datum that it was read from. */
typedef struct Vector
{
	int dims;
	const float *values;
} Vector;

/* A centre and a radius, which travel as one bytea; see ball.h. */
typedef struct Ball
{
	int32 header;
	int32 dims;
	double radius;
	float centre[FLEXIBLE_ARRAY_MEMBER];
} Ball;

extern VectorFormat vector_format(Oid type);

extern Vector vector_read(Datum datum, VectorFormat format);
extern void vector_require_finite(Vector vector);
extern void vector_require_dims(int dims, int expected);

extern Ball *vector_read_ball(Datum datum);

#endif /* PUSHIDX_TYPE_VECTOR_H */
