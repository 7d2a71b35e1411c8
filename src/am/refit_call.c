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
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

#include "am/am.h"
#include "am/opened.h"
#include "am/refit.h"
#include "am/refit_board.h"
#include "base/sqlcall.h"

/* An index that was asked for, whose OID another refit may change before we have its lock. */
typedef struct Wanted
{
	Oid heap;
	Oid index;
	Oid schema;
	char *name;
} Wanted;

PG_FUNCTION_INFO_V1(pushidx_refit);

/* It locks the table before the index, as every command does. */
static void
require_refittable(Oid index)
{
	Oid heap = IndexGetRelation(index, true);
	Relation rel;

	if (!OidIsValid(heap))
		opened_refuse(index, "Name an index made USING pushidx.");
	opened_require_owner(index);
	LockRelationOid(heap, AccessShareLock);
	rel = index_open(index, AccessShareLock);
	if (!am_owns_index(index))
		opened_refuse(index, "Name an index made USING pushidx.");
	if (RELATION_IS_OTHER_TEMP(rel) ||
		(rel->rd_rel->relkind == RELKIND_INDEX && !OidIsValid(refit_successor(index)) &&
		 (!rel->rd_index->indisvalid || refit_is_leftover(index))))
		opened_refuse(index, "It is invalid, or another session's.");
	index_close(rel, NoLock);
}

/* The index itself, or those of a partitioned one's partitions. */
static List *
list_wanted(Oid index)
{
	List *all = NIL;
	ListCell *cell;

	require_refittable(index);
	foreach(cell, find_all_inheritors(index, NoLock, NULL))
	{
		Oid member = lfirst_oid(cell);
		Wanted *wanted;

		if (get_rel_relkind(member) != RELKIND_INDEX)
			continue;
		require_refittable(member);
		if (OidIsValid(refit_successor(member)))
			member = refit_successor(member);
		wanted = palloc(sizeof(Wanted));
		*wanted = (Wanted){IndexGetRelation(member, false), member, get_rel_namespace(member),
						   get_rel_name(member)};
		all = lappend(all, wanted);
	}
	return all;
}

/* We wait with no snapshot, which another refit of the table would wait for in turn. */
static void
refit_wanted(const Wanted *wanted)
{
	Oid index = wanted->index;

	SPI_commit();
	LockRelationOid(wanted->heap, REFIT_LOCK);
	if (get_rel_name(index) == NULL || refit_is_leftover(index))
		index = get_relname_relid(wanted->name, wanted->schema);
	if (IndexGetRelation(index, true) != wanted->heap)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_OBJECT),
						errmsg("index \"%s\" was dropped before its refit began", wanted->name)));
	LockRelationOid(index, REFIT_LOCK);
	require_refittable(index);

	/* If we are stopped, a worker will clear up. */
	PG_TRY();
	{
		refit_index(wanted->heap, index);
	}
	PG_CATCH();
	{
		refit_demand();
		PG_RE_THROW();
	}
	PG_END_TRY();
}

Datum
pushidx_refit(PG_FUNCTION_ARGS)
{
	bool is_atomic = fcinfo->context == NULL || castNode(CallContext, fcinfo->context)->atomic ||
					 IsSubTransaction();
	ListCell *cell;

	arg_require(fcinfo, 0, "index");
	PreventCommandIfReadOnly("pushidx.refit()");
	SPI_connect_ext(is_atomic ? 0 : SPI_OPT_NONATOMIC);
	foreach(cell, list_wanted(refit_follow(PG_GETARG_OID(0))))
	{
		const Wanted *wanted = lfirst(cell);

		if (get_rel_persistence(wanted->index) == RELPERSISTENCE_TEMP)
			refit_temporary(wanted->heap, wanted->index);
		else if (!is_atomic)
			refit_wanted(wanted);
		else
			ereport(ERROR,
					(errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
					 errmsg("pushidx.refit() cannot run inside a transaction block or a function"),
					 errhint("It commits as it goes; CALL it as a statement by itself.")));
	}
	SPI_finish();
	PG_RETURN_VOID();
}
