/*
 * near.h
 *	  Distances on the Earth: distance_km() and near().
 *
 * A point's x is its longitude and y its latitude, in degrees.
 */
#ifndef PUSHIDX_PREDICATE_NEAR_H
#define PUSHIDX_PREDICATE_NEAR_H

#include "fmgr.h"
#include "utils/geo_decls.h"

/* In degrees.  If it crosses the date line, its west is greater than its east. */
typedef struct Region
{
	double west;
	double east;
	double south;
	double north;
} Region;

extern bool near_is_on_globe(const Point *point);

/* Is a call's argument on the globe?  A finite constant or parameter that is not is an error. */
extern bool near_arg_is_valid(FunctionCallInfo fcinfo, int number);

/* A region that holds all that is near the centre.  False if nothing is. */
extern bool near_region(const Point *centre, double km, Region *region);

#endif /* PUSHIDX_PREDICATE_NEAR_H */
