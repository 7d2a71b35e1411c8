/*
 * near.c
 *	  Distances on the Earth: distance_km() and near().
 */
#include "postgres.h"

#include <math.h>

#include "utils/float.h"

#include "predicate/near.h"

#define EARTH_RADIUS_KM 6371.0088

/* A region's radius is enlarged by this many radians, about 6 cm, which outweighs any rounding. */
#define ANGLE_SLACK 1e-8

PG_FUNCTION_INFO_V1(pushidx_distance_km);
PG_FUNCTION_INFO_V1(pushidx_near);

/* Are the longitude and latitude in range?  False for NaN too. */
bool
near_is_on_globe(const Point *point)
{
	return fabs(point->x) <= 180 && fabs(point->y) <= 90;
}

/* Returns false for a point that is not finite.  Any other point off the globe is an error. */
static bool
is_valid_point(const Point *point)
{
	if (!isfinite(point->x) || !isfinite(point->y))
		return false;
	if (!near_is_on_globe(point))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("point (%g,%g) is not on the globe", point->x, point->y),
				 errhint("Give the longitude first, from -180 to 180, and then the latitude, "
						 "from -90 to 90.")));
	return true;
}

static inline double
squared(double value)
{
	return value * value;
}

/*
 * The cosine of an angle in degrees.  It is exactly zero at a right angle, so that all the
 * longitudes of a pole are one place.
 */
static double
cosine(double degrees)
{
	return sin((90 - fabs(degrees)) * RADIANS_PER_DEGREE);
}

/*
 * Return the great-circle distance, or NaN if a point is not finite, by the haversine formula.  The
 * haversine's complement is the haversine of the way to the antipode, and is computed as such,
 * which keeps far distances as precise as near ones.
 */
static double
distance_km(const Point *a, const Point *b)
{
	double across = fabs(a->x - b->x);
	double parallels;
	double there;
	double back;

	if (!is_valid_point(a) || !is_valid_point(b))
		return get_float8_nan();
	across = Min(across, 360 - across) / 2;
	parallels = cosine(a->y) * cosine(b->y);
	there = squared(sin(fabs(a->y - b->y) / 2 * RADIANS_PER_DEGREE)) +
			parallels * squared(sin(across * RADIANS_PER_DEGREE));
	back = squared(sin(fabs(a->y + b->y) / 2 * RADIANS_PER_DEGREE)) +
		   parallels * squared(cosine(across));
	return 2 * EARTH_RADIUS_KM * atan2(sqrt(there), sqrt(back));
}

Datum
pushidx_distance_km(PG_FUNCTION_ARGS)
{
	PG_RETURN_FLOAT8(distance_km(PG_GETARG_POINT_P(0), PG_GETARG_POINT_P(1)));
}

/*
 * Is a call's argument on the globe?  An index scan, or a live query's guard, silently skips a row
 * whose point is off the globe, so near() must not raise an error for such a row either.  A finite
 * constant or parameter off the globe is an error, as every plan evaluates it.
 */
bool
near_arg_is_valid(FunctionCallInfo fcinfo, int number)
{
	const Point *point = PG_GETARG_POINT_P(number);

	return near_is_on_globe(point) ||
		   (get_fn_expr_arg_stable(fcinfo->flinfo, number) && is_valid_point(point));
}

/* near(a, b, km): are two points at most this far apart? */
Datum
pushidx_near(PG_FUNCTION_ARGS)
{
	bool first = near_arg_is_valid(fcinfo, 0);
	bool second = near_arg_is_valid(fcinfo, 1);

	PG_RETURN_BOOL(first && second &&
				   distance_km(PG_GETARG_POINT_P(0), PG_GETARG_POINT_P(1)) <= PG_GETARG_FLOAT8(2));
}

/*
 * Compute a region that holds every point within "km" of the centre.  Returns false if there is no
 * such point.
 */
bool
near_region(const Point *centre, double km, Region *region)
{
	double angle = km / EARTH_RADIUS_KM + ANGLE_SLACK;
	double height = angle / RADIANS_PER_DEGREE;
	double width;

	if (!is_valid_point(centre) || !(km >= 0))
		return false;
	*region = (Region){-180, 180, Max(centre->y - height, -90), Min(centre->y + height, 90)};

	/* Around a pole lie all longitudes.  Elsewhere, two meridians touch the circle. */
	if (region->south == -90 || region->north == 90)
		return true;
	width = asin(Min(sin(angle) / cosine(centre->y) * (1 + 1e-12), 1)) / RADIANS_PER_DEGREE;
	region->west = centre->x - width + (centre->x - width <= -180 ? 360 : 0);
	region->east = centre->x + width - (centre->x + width >= 180 ? 360 : 0);
	return true;
}
