/*
 * equality.h
 *	  Equality guards: the value's hash goes into the key.
 */
#ifndef PUSHIDX_GUARD_EQUALITY_H
#define PUSHIDX_GUARD_EQUALITY_H

#include "live/index/part.h"

/* The hash functions for an equality's left and right sides.  False if it has none to use. */
extern bool equality_find_hashes(Oid operator, Oid functions[2]);

/* The part that a bind_on column's values are indexed under. */
extern ShapePart *equality_bound_part(Form_pg_attribute column, Oid operator);
extern uint64 equality_bound_share(const ShapePart *part, Datum value);

#endif /* PUSHIDX_GUARD_EQUALITY_H */
