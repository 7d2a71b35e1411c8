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

/* A range of longitudes and latitudes.  If it crosses the date line, west is greater than east. */
typedef struct Region
{
	double west;
	double east;
	double south;
	double north;
} Region;

extern bool near_is_on_globe(const Point *point);

extern bool near_arg_is_valid(FunctionCallInfo fcinfo, int number);

extern bool near_region(const Point *centre, double km, Region *region);

#endif /* PUSHIDX_PREDICATE_NEAR_H */
