/*
 * near_index.c
 *	  The index condition that near() implies, which is "point <@ box".
 *
 * The server's point indexes mishandle a stored NaN.  GiST's scans are corrected in gist_nan.c.
 * SP-GiST's k-d tree puts valid points on the wrong side of a split, so it is not used.  SP-GiST's
 * quadtree, the default, raises an error before it would have to place a NaN.
 */
#include "postgres.h"

#include "access/spgist.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "catalog/pg_type.h"
#include "nodes/pathnodes.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "predicate/gist_nan.h"
#include "predicate/near.h"
#include "predicate/support.h"

PG_FUNCTION_INFO_V1(pushidx_near_box);
PG_FUNCTION_INFO_V1(pushidx_near_support);

/*
 * near_box(centre, km): the box around a circle, or NULL if nothing is in the circle.  An index
 * scan takes one box, so across the date line the box is the whole band of latitudes.
 */
Datum
pushidx_near_box(PG_FUNCTION_ARGS)
{
	BOX *box = palloc(sizeof(BOX));
	Region region;

	if (!near_arg_is_valid(fcinfo, 0) ||
		!near_region(PG_GETARG_POINT_P(0), PG_GETARG_FLOAT8(1), &region))
		PG_RETURN_NULL();
	box->low = (Point){region.west <= region.east ? region.west : -180, region.south};
	box->high = (Point){region.west <= region.east ? region.east : 180, region.north};
	PG_RETURN_BOX_P(box);
}

static bool
is_kd_tree(const SupportRequestIndexCondition *request)
{
	return request->index->relam == SPGIST_AM_OID &&
		   get_opfamily_proc(request->opfamily, POINTOID, POINTOID, SPGIST_CHOOSE_PROC) ==
			   F_SPG_KD_CHOOSE;
}

/* Predicate.imply for near().  For a GiST index, it also turns on the correction for NaN. */
static List *
imply(const Match *match)
{
	List *name = list_make2(makeString("pg_catalog"), makeString("<@"));
	Node *box;

	if (match->request != NULL && is_kd_tree(match->request))
		return NIL;
	if (match->request != NULL && match->request->index->relam == GIST_AM_OID)
		gist_nan_correct_scans();
	box = support_call(match, "near_box", BOXOID, list_make2(match->other, match->threshold));
	return list_make1(support_condition(match, OpernameGetOprid(name, POINTOID, BOXOID), box));
}

Datum
pushidx_near_support(PG_FUNCTION_ARGS)
{
	static const Predicate near = {imply, 0.001};

	PG_RETURN_POINTER(support_answer(&near, (Node *) PG_GETARG_POINTER(0)));
}
