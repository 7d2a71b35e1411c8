/*
 * within.h
 *	  within(): are two numbers or moments at most so far apart?
 */
#ifndef PUSHIDX_PREDICATE_WITHIN_H
#define PUSHIDX_PREDICATE_WITHIN_H

typedef struct TypedValue
{
	Oid type; /* not a domain */
	Datum value;
} TypedValue;

/*
 * A value of this type that none within the tolerance of the centre is below, if the direction
 * is -1, or above, if it is 1.
 */
extern Datum within_limit(TypedValue centre, TypedValue tolerance, Oid type, int direction);

#endif /* PUSHIDX_PREDICATE_WITHIN_H */
