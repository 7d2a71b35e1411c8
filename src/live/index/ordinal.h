/*
 * ordinal.h
 *	  Numbers and moments as 64-bit positions that keep their order.
 *
 * Values of all the types of one scale can be compared by their ordinals: a greater value never
 * has a lesser one.  Other types take their positions from a ladder.
 */
#ifndef PUSHIDX_INDEX_ORDINAL_H
#define PUSHIDX_INDEX_ORDINAL_H

typedef enum Scale
{
	SCALE_NONE,
	SCALE_INTEGER,
	SCALE_REAL, /* integers can be read on this scale too */
	SCALE_CALENDAR,
	SCALE_OWN /* a count that is compared with its own type alone */
} Scale;

extern Scale ordinal_scale(Oid type);
extern uint64 ordinal_of(Datum value, Oid type, Scale scale);

/* Is no other value of the type's scale given this ordinal? */
extern bool ordinal_is_exact(uint64 ordinal, Oid type);

#endif /* PUSHIDX_INDEX_ORDINAL_H */
