/*
 * refit_names.c
 *	  Telling a refit's indexes from a user's, and finding the one that has taken over.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/index.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/snapmgr.h"

#include "am/am.h"
#include "am/refit_names.h"

/* Each is followed by a number.  A retired index has the OID of the one that took over. */
#define STAND_IN_PREFIX "pushidx_refit_new_"
#define RETIRED_PREFIX "pushidx_refit_old_"

/* An earlier stand-in may have become the user's, name and all. */
char *
refit_name_stand_in(Relation index)
{
	for (Oid number = RelationGetRelid(index);; number++)
	{
		char *name = psprintf(STAND_IN_PREFIX "%u", number);

		if (!OidIsValid(get_relname_relid(name, RelationGetNamespace(index))))
			return name;
	}
}

char *
refit_name_retired(Oid successor)
{
	return psprintf(RETIRED_PREFIX "%u", successor);
}

static Oid
oid_in_name(const char *name, const char *prefix)
{
	const char *digits = name + strlen(prefix);

	if (strncmp(name, prefix, strlen(prefix)) != 0 || digits[strspn(digits, "0123456789")] != '\0')
		return InvalidOid;
	return atooid(digits);
}

static bool
has_reserved_name(Oid index)
{
	const char *name = get_rel_name(index);

	return name != NULL && (OidIsValid(oid_in_name(name, STAND_IN_PREFIX)) ||
							OidIsValid(oid_in_name(name, RETIRED_PREFIX)));
}

static bool
are_alike(Oid a, Oid b)
{
	bool alike;

	/* An expression may be TOASTed. */
	PushActiveSnapshot(GetTransactionSnapshot());
	alike =
		get_index_column_opclass(a, 1) == get_index_column_opclass(b, 1) &&
		strcmp(pg_get_indexdef_columns(a, false), pg_get_indexdef_columns(b, false)) == 0 &&
		equal(am_stored_tree(a, Anum_pg_index_indpred), am_stored_tree(b, Anum_pg_index_indpred));
	PopActiveSnapshot();
	return alike;
}

/*
 * A dump that ran beside a refit can have the index under its retired name, and no other.  So a
 * valid one counts only if the table has another that does its work.  And CREATE INDEX on a
 * partitioned table attaches any index that fits, even a leftover, which is then the user's.
 */
bool
refit_is_leftover(Oid index)
{
	ListCell *cell;

	if (!has_reserved_name(index) || get_rel_relispartition(index))
		return false;
	if (!get_index_isvalid(index))
		return true;
	foreach(cell, am_list_indexes(IndexGetRelation(index, false)))
	{
		Oid other = lfirst_oid(cell);

		if (!has_reserved_name(other) && get_index_isvalid(other) && are_alike(index, other))
			return true;
	}
	return false;
}

Oid
refit_successor(Oid index)
{
	const char *name = get_rel_name(index);
	Oid successor = name != NULL ? oid_in_name(name, RETIRED_PREFIX) : InvalidOid;

	return IndexGetRelation(successor, true) == IndexGetRelation(index, true) ? successor
																			  : InvalidOid;
}

/* An index that somebody holds exclusively is passed over: it may be any user's. */
static bool
has_replaced(Oid index, Oid gone)
{
	bool replaced = false;

	if (!ConditionalLockRelationOid(index, AccessShareLock))
		return false;
	if (am_owns_index(index) && get_index_isvalid(index) &&
		(!RecoveryInProgress() || get_rel_persistence(index) == RELPERSISTENCE_PERMANENT))
	{
		Relation rel = index_open(index, NoLock);

		replaced = side_open(rel, false)->store.meta.replaces == gone;
		index_close(rel, NoLock);
	}
	UnlockRelationOid(index, AccessShareLock);
	return replaced;
}

Oid
refit_follow(Oid index)
{
	Oid heap;
	ListCell *cell;

	AcceptInvalidationMessages();
	heap = IndexGetRelation(index, true);
	if (OidIsValid(heap))
	{
		LockRelationOid(heap, AccessShareLock);
		LockRelationOid(index, AccessShareLock);
	}
	if (!OidIsValid(index) || get_rel_name(index) != NULL)
		return index;
	foreach(cell, am_list_indexes(heap))
		if (has_replaced(lfirst_oid(cell), index))
			return refit_follow(lfirst_oid(cell));
	return index;
}
