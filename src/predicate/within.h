/*
 * within.h
 *	  within(): are two numbers, dates or timestamps at most a tolerance apart?
 */
#ifndef PUSHIDX_PREDICATE_WITHIN_H
#define PUSHIDX_PREDICATE_WITHIN_H

/* A number, date, timestamp or interval, with its type. */
typedef struct TypedValue
{
	Oid type; /* not a domain */
	Datum value;
} TypedValue;

extern Datum within_limit(TypedValue centre, TypedValue tolerance, Oid type, int direction);

#endif /* PUSHIDX_PREDICATE_WITHIN_H */
