/*
 * equality.h
 *	  The hashing of equality guards, which element guards and bind_on use too.
 */
#ifndef PUSHIDX_GUARD_EQUALITY_H
#define PUSHIDX_GUARD_EQUALITY_H

#include "live/index/part.h"

extern bool equality_find_hashes(Oid operator, Oid functions[2]);
extern ShapePart *equality_bound_part(Form_pg_attribute column, Oid operator);
extern uint64 equality_bound_share(const ShapePart *part, Datum value);

#endif /* PUSHIDX_GUARD_EQUALITY_H */
