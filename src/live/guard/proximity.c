/*
 * proximity.c
 *	  Area and vector guards: near(), similar(), and a limit on one of the distances.
 */
#include "postgres.h"

#include <math.h>

#include "utils/lsyscache.h"

#include "live/guard/describe.h"
#include "live/guard/kinds.h"
#include "predicate/near.h"

/*
 * Points have no statistics.  For estimates, they are taken to be spread over a country of this
 * radius.
 */
#define COUNTRY_KM 300.0

/* The vector distance functions that have guards: ours and pgvector's. */
static const struct
{
	const char *library;
	const char *symbol;
	Metric metric;
} distances[] = {
	{"pushidx", "pushidx_cosine_distance", METRIC_COSINE},
	{"pushidx", "pushidx_l2_distance", METRIC_L2},
	{"pushidx", "pushidx_negative_inner_product", METRIC_IP},
	{"vector", "cosine_distance", METRIC_COSINE},
	{"vector", "l2_distance", METRIC_L2},
	{"vector", "vector_negative_inner_product", METRIC_IP},
	{"vector", "halfvec_cosine_distance", METRIC_COSINE},
	{"vector", "halfvec_l2_distance", METRIC_L2},
	{"vector", "halfvec_negative_inner_product", METRIC_IP},
};

/* Make the check for a region's latitudes between these two longitudes. */
static Check *
check_area(const ShapePart *part, const Region *region, double west, double east, double km)
{
	AreaBound area = {bound_grid_point(west, region->south), bound_grid_point(east, region->north)};

	return check_make(part, (Bound){.area = area}, Min(pow(km / COUNTRY_KM, 2), 1));
}

/* Cover "within km of a point" by a rectangle, or by two if it crosses the date line. */
static Cover *
cover_area(const Call *call, double km, const TableInfo *table)
{
	ShapePart *part = part_make(call->expr, (ShapePart){PART_AREA});
	Region region;
	List *checks;

	if (!near_region(DatumGetPointP(call->constant->constvalue), km, &region))
		return cover_never();
	if (region.west <= region.east)
		checks = list_make1(check_area(part, &region, region.west, region.east, km));
	else
		checks = list_make2(check_area(part, &region, region.west, 180, km),
							check_area(part, &region, -180, region.east, km));
	return cover_checks(checks, describe_call(call, part, NULL, table));
}

/* Cover "within this distance of a vector" by a sketch.  NULL if it cannot be sketched. */
static Cover *
cover_vector(const Call *call, Metric metric, double radius, const TableInfo *table)
{
	Oid type = getBaseType(call->constant->consttype);
	Vector vector = vector_read(call->constant->constvalue, vector_format(type));
	SketchForm form;
	ShapePart *part;
	Sketch *sketch;
	Check *check;

	vector_require_finite(vector);
	if (vector.dims > MAX_VECTOR_DIMS)
		return NULL;
	form = sketch_form(metric, vector.dims);
	sketch = palloc0(sketch_head_size(&form) + sketch_tail_size(&form));
	if (isnan(radius) || !sketch_build(&form, vector, sketch))
		return cover_never();
	if (sketch->norm == 0)
		return NULL;
	sketch->radius = (float) radius;

	part = part_make(
		call->expr, (ShapePart){PART_VECTOR, .type = type, .variant = metric, .dims = vector.dims});
	check = check_make(part, (Bound){0}, 1);
	check->sketch = sketch;
	return cover_checks(list_make1(check),
						describe_call(call, part, psprintf("[%d dimensions]", vector.dims), table));
}

/* Cover an upper limit on a call.  NULL unless the call is one of the known distances. */
static Cover *
from_distance(const Call *call, double limit, const TableInfo *table)
{
	if (clause_calls(call, "pushidx", "pushidx_distance_km"))
		return cover_area(call, limit, table);
	for (size_t i = 0; i < lengthof(distances); i++)
		if (clause_calls(call, distances[i].library, distances[i].symbol))
			return cover_vector(call, distances[i].metric, limit, table);
	return NULL;
}

/* Recognize near(), similar(), and an upper limit on a distance; see kinds.h. */
Cover *
proximity_recognize(Node *clause, const TableInfo *table)
{
	Call call;
	Cover *cover;
	Threshold threshold;

	if (clause_read_threshold(clause, &call, &threshold))
	{
		if (!threshold.is_upper || (cover = from_distance(&call, threshold.value, table)) == NULL)
			return NULL;
		cover->text = describe_threshold(cover->text, &threshold);
		return cover;
	}
	if (!clause_read_call(clause, &call) || call.third == NULL)
		return NULL;
	if (clause_calls(&call, "pushidx", "pushidx_near"))
		return cover_area(&call, DatumGetFloat8(call.third->constvalue), table);
	if (clause_calls(&call, "pushidx", "pushidx_similar"))
		return cover_vector(&call, METRIC_COSINE, 1 - DatumGetFloat8(call.third->constvalue),
							table);
	return NULL;
}
