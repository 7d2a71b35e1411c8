/*
 * refit_call.c
 *	  The refit() procedure: which indexes a call means, and whether it may refit them.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/pg_inherits.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/sqlcall.h"
#include "vector/am/am.h"
#include "vector/am/opened.h"
#include "vector/am/refit_names.h"
#include "vector/am/refit_shmem.h"
#include "vector/refit/refit.h"

PG_FUNCTION_INFO_V1(pushidx_refit);

/*
 * Lock the index and its table, and return the table.  Raises an error unless the caller owns the
 * index and it can be refitted.
 */
static Oid
require_refittable(Oid index, LOCKMODE mode)
{
	Oid heap;
	Relation rel;

	if (OidIsValid(IndexGetRelation(index, true)))
		opened_require_owner(index);
	heap = opened_lock(index, mode);
	if (!OidIsValid(heap) || !am_owns_index(index))
		opened_refuse(index, "Name an index made USING pushidx.");
	rel = index_open(index, NoLock);
	if (RELATION_IS_OTHER_TEMP(rel) || (rel->rd_rel->relkind == RELKIND_INDEX &&
										(!rel->rd_index->indisvalid || refit_is_leftover(index))))
		opened_refuse(index, "It is invalid, or another session's.");
	index_close(rel, NoLock);
	return heap;
}

/* Return the index itself or, for a partitioned index, those of its partitions. */
static List *
list_wanted(Oid index)
{
	List *all = NIL;

	(void) require_refittable(index, AccessShareLock);
	foreach_oid(member, find_all_inheritors(index, NoLock, NULL))
	{
		if (get_rel_relkind(member) != RELKIND_INDEX)
			continue;
		(void) require_refittable(member, AccessShareLock);
		all = lappend_oid(all, member);
	}
	return all;
}

/*
 * Refit one index.  Commit first, so as to wait for the locks with no snapshot: another refit of
 * the table would wait for that snapshot in turn.
 */
static void
refit_wanted(Oid index)
{
	Oid heap;

	SPI_commit();
	(void) opened_lock(index, REFIT_LOCK);
	heap = require_refittable(index, REFIT_LOCK);

	/* If the refit fails or is cancelled, ask for a refit worker, which will drop the stand-in. */
	PG_TRY();
	{
		refit_index(heap, index);
	}
	PG_CATCH();
	{
		refit_request();
		PG_RE_THROW();
	}
	PG_END_TRY();
}

/* CALL refit(index).  Only a temporary index can be refitted where we may not commit. */
Datum
pushidx_refit(PG_FUNCTION_ARGS)
{
	bool is_atomic = fcinfo->context == NULL || castNode(CallContext, fcinfo->context)->atomic ||
					 IsSubTransaction();

	arg_require(fcinfo, 0, "index");
	PreventCommandIfReadOnly("pushidx.refit()");
	SPI_connect_ext(is_atomic ? 0 : SPI_OPT_NONATOMIC);
	foreach_oid(index, list_wanted(PG_GETARG_OID(0)))
	{
		if (get_rel_name(index) != NULL && get_rel_persistence(index) == RELPERSISTENCE_TEMP)
			refit_temporary(IndexGetRelation(index, false), index);
		else if (!is_atomic)
			refit_wanted(index);
		else
			ereport(ERROR,
					(errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
					 errmsg("pushidx.refit() cannot run inside a transaction block or a function"),
					 errhint("It commits as it goes; CALL it as a statement by itself.")));
	}
	SPI_finish();
	PG_RETURN_VOID();
}
