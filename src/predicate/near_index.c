/*
 * near_index.c
 *	  The index conditions that near() implies.
 *
 * The usual one is "point <@ box".  But the server's point indexes mishandle a stored NaN:
 *
 * - GiST takes it for the upper bound of every key above it, and then finds that no box overlaps
 *	 those keys, so the sound points under them are lost.  The lower bounds stay right.  If the root
 *	 shows such a key, we ask only for points to the west and south of the box's far corner.
 * - SP-GiST's k-d tree files sound points on the wrong side of a split, and nothing shows that.  So
 *	 it is not used.  Its quadtree, the default, raises an error before it would have to place one.
 */
#include "postgres.h"

#include <math.h>

#include "access/genam.h"
#include "access/gist_private.h"
#include "access/spgist.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "nodes/pathnodes.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/plancache.h"
#include "utils/rel.h"

#include "base/version.h"
#include "predicate/near.h"
#include "predicate/support.h"

/* More than the server's strict comparisons of points overlook. */
#define CORNER_MARGIN (10 * EPSILON)

PG_FUNCTION_INFO_V1(pushidx_near_box);
PG_FUNCTION_INFO_V1(pushidx_near_gist_box);
PG_FUNCTION_INFO_V1(pushidx_near_corner);
PG_FUNCTION_INFO_V1(pushidx_near_support);

static bool
key_has_nan(Relation index, IndexTuple tuple)
{
	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
	{
		bool isnull;
		Datum key;

		if (TupleDescAttr(RelationGetDescr(index), i)->atttypid != BOXOID ||
			index->rd_opcintype[i] != POINTOID)
			continue;
		key = index_getattr(tuple, i + 1, RelationGetDescr(index), &isnull);
		if (!isnull && (isnan(DatumGetBoxP(key)->high.x) || isnan(DatumGetBoxP(key)->high.y)))
			return true;
	}
	return false;
}

/* Has a NaN reached the keys of a GiST index's root?  If the root is a leaf, it hides nothing. */
static bool
gist_hides_points(Oid oid)
{
	Relation index = index_open(oid, AccessShareLock);
	bool found = false;
	Buffer buffer;
	Page page;

	if (index->rd_rel->relkind != RELKIND_INDEX || index->rd_rel->relam != GIST_AM_OID)
		ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
						errmsg("\"%s\" is not a GiST index", RelationGetRelationName(index)),
						errhint("Call pushidx.near(), and leave this to the planner.")));
	buffer = ReadBuffer(index, GIST_ROOT_BLKNO);
	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	gistcheckpage(index, buffer);
	page = BufferGetPage(buffer);
	for (OffsetNumber offset = FirstOffsetNumber;
		 !found && !GistPageIsLeaf(page) && offset <= PageGetMaxOffsetNumber(page); offset++)
		found = key_has_nan(index, (IndexTuple) PageGetItem(page, PageGetItemId(page, offset)));
	UnlockReleaseBuffer(buffer);
	index_close(index, AccessShareLock);
	return found;
}

/*
 * The box around the circle that the first two arguments give, or NULL if nothing is in it.  An
 * index scan takes one box, so across the date line it is the whole band of latitudes.
 */
static BOX *
enclose(FunctionCallInfo fcinfo)
{
	BOX *box = palloc(sizeof(BOX));
	Region region;

	if (!near_region(PG_GETARG_POINT_P(0), PG_GETARG_FLOAT8(1), &region))
		return NULL;
	box->low = (Point){region.west <= region.east ? region.west : -180, region.south};
	box->high = (Point){region.west <= region.east ? region.east : 180, region.north};
	return box;
}

Datum
pushidx_near_box(PG_FUNCTION_ARGS)
{
	BOX *box = enclose(fcinfo);

	fcinfo->isnull = box == NULL;
	PG_RETURN_BOX_P(box);
}

/* It runs as each scan starts, since the index's first NaN may have come after the planning. */
Datum
pushidx_near_gist_box(PG_FUNCTION_ARGS)
{
	if (gist_hides_points(PG_GETARG_OID(2)))
	{
		ResetPlanCache();
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("index \"%s\" has been given a point with NaN since this query was "
							   "planned",
							   get_rel_name(PG_GETARG_OID(2))),
						errhint("Run the transaction again.")));
	}
	return pushidx_near_box(fcinfo);
}

Datum
pushidx_near_corner(PG_FUNCTION_ARGS)
{
	BOX *box = enclose(fcinfo);

	if (box == NULL)
		PG_RETURN_NULL();
	box->high.x += CORNER_MARGIN;
	box->high.y += CORNER_MARGIN;
	PG_RETURN_POINT_P(&box->high);
}

static Expr *
condition(const Match *match, char *name, Node *value)
{
	List *qualified = list_make2(makeString("pg_catalog"), makeString(name));

	return support_condition(match, OpernameGetOprid(qualified, POINTOID, exprType(value)), value);
}

/* The functions that this needs come with ALTER EXTENSION pushidx UPDATE. */
static List *
imply_for_gist(const Match *match, List *circle)
{
	Oid index = match->request->index->indexoid;
	Node *value;

	if (gist_hides_points(index))
	{
		if (version_is_outdated())
			return NIL;
		value = support_call(match, "near_corner", POINTOID, circle);
		return list_make2(condition(match, "<<", value),
						  condition(match, "<<|", copyObject(value)));
	}

	/* A cached plan is made again once other transactions have ended, as they may bring a NaN. */
	match->request->root->glob->transientPlan = true;
	if (version_is_outdated())
		value = support_call(match, "near_box", BOXOID, circle);
	else
		value = support_call(match, "near_gist_box", BOXOID,
							 lappend(circle, makeConst(REGCLASSOID, -1, InvalidOid, sizeof(Oid),
													   ObjectIdGetDatum(index), false, true)));
	return list_make1(condition(match, "<@", value));
}

static List *
imply(const Match *match)
{
	const SupportRequestIndexCondition *request = match->request;
	List *circle = list_make2(match->other, match->threshold);

	if (request != NULL && request->index->relam == GIST_AM_OID && !request->index->hypothetical)
		return imply_for_gist(match, circle);
	if (request != NULL && request->index->relam == SPGIST_AM_OID &&
		get_opfamily_proc(request->opfamily, POINTOID, POINTOID, SPGIST_CHOOSE_PROC) ==
			F_SPG_KD_CHOOSE)
		return NIL;
	return list_make1(condition(match, "<@", support_call(match, "near_box", BOXOID, circle)));
}

Datum
pushidx_near_support(PG_FUNCTION_ARGS)
{
	static const Predicate near = {imply, 0.001};

	PG_RETURN_POINTER(support_answer(&near, (Node *) PG_GETARG_POINTER(0)));
}
