/*
 * ordinal.h
 *	  Ordinals: numbers and times as 64-bit positions in the same order.
 *
 * Values of all the types of one scale can be compared by their ordinals: a greater value never has
 * a lesser ordinal.  Values of other types get their positions from an order map.
 */
#ifndef PUSHIDX_INDEX_ORDINAL_H
#define PUSHIDX_INDEX_ORDINAL_H

/* A family of types whose ordinals can be compared with each other. */
typedef enum Scale
{
	SCALE_NONE, /* the type has no ordinals */
	SCALE_INTEGER,
	SCALE_REAL,		/* integers can be read on this scale too */
	SCALE_CALENDAR, /* date and timestamp */
	SCALE_OWN		/* a 64-bit count that is compared only with its own type */
} Scale;

extern Scale ordinal_scale(Oid type);
extern uint64 ordinal_of(Datum value, Oid type, Scale scale);
extern bool ordinal_is_exact(uint64 ordinal, Oid type);

#endif /* PUSHIDX_INDEX_ORDINAL_H */
