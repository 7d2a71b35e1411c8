/*
 * refit_names.c
 *	  Telling a refit's indexes, and its build, from a user's.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/ruleutils.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "vector/am/am.h"
#include "vector/am/refit_names.h"

/* The reserved names, each followed by a number.  Only version 0.1.0 leaves the second kind. */
#define STAND_IN_PREFIX "pushidx_refit_new_"
#define RETIRED_PREFIX "pushidx_refit_old_"

/* The indexes with reserved names that this transaction has built.  The list is in its memory. */
static List *suspects;

/* The index that this process is building for a refit, or InvalidOid; and the seed to give it. */
static Oid building_index;
static uint64 building_seed;

/*
 * Return an unused name for an index's stand-in.  The first choice may be taken, as an earlier
 * stand-in can have become a user's index, name and all.
 */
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

/* Return the number in a name that is the prefix and then only digits, or else InvalidOid. */
static Oid
oid_in_name(const char *name, const char *prefix)
{
	const char *digits = name + strlen(prefix);

	if (strncmp(name, prefix, strlen(prefix)) != 0 || digits[strspn(digits, "0123456789")] != '\0')
		return InvalidOid;
	return atooid(digits);
}

static bool
refit_name_is_reserved(Oid index)
{
	const char *name = get_rel_name(index);

	return name != NULL && (OidIsValid(oid_in_name(name, STAND_IN_PREFIX)) ||
							OidIsValid(oid_in_name(name, RETIRED_PREFIX)));
}

/* Have two indexes the same operator class, column or expression, and predicate? */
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
 * Is this index left over from a refit, and so to be dropped?  The caller has locked the table.
 *
 * An invalid index with a reserved name is a leftover.  So is the valid copy that ALTER COLUMN ...
 * TYPE makes of a stand-in.  But a dump made by version 0.1.0 can have the user's own index under a
 * reserved name, or attached to a partitioned index.  So a valid index counts only if the table has
 * another that does its work.
 */
bool
refit_is_leftover(Oid index)
{
	if (!refit_name_is_reserved(index) || get_rel_relispartition(index))
		return false;
	if (!get_index_isvalid(index))
		return true;
	foreach_oid(other, am_list_indexes(IndexGetRelation(index, false)))
		if (!refit_name_is_reserved(other) && get_index_isvalid(other) && are_alike(index, other))
			return true;
	return false;
}

/*
 * A transaction callback that drops, just before the commit, the suspects that are leftovers.  A
 * suspect may be gone again, or may be the only index that does its work.
 */
static void
drop_copies(XactEvent event, void *arg)
{
	List *noted = suspects;

	suspects = NIL;
	foreach_oid(suspect,
				event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE ? noted : NIL)
	{
		ObjectAddress copy = {RelationRelationId, suspect};

		if (!refit_is_leftover(copy.objectId))
			continue;
		PushActiveSnapshot(GetTransactionSnapshot());
		performDeletion(&copy, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
		PopActiveSnapshot();
	}
}

/*
 * Every build calls this.  If the index may be the valid copy that ALTER COLUMN ... TYPE makes of a
 * leftover, have it dropped before the commit would let a dump see it.
 *
 * This skips a table that was created in this transaction, which has had no refit.  It also skips a
 * table on which we lack AccessExclusiveLock, as the drop would have to wait for other sessions.
 */
void
refit_note_copy(Relation heap, Relation index)
{
	static bool registered;
	MemoryContext caller;

	if (!refit_name_is_reserved(RelationGetRelid(index)) ||
		heap->rd_createSubid != InvalidSubTransactionId ||
		!CheckRelationLockedByMe(heap, AccessExclusiveLock, false))
		return;
	if (!registered)
		RegisterXactCallback(drop_copies, NULL);
	registered = true;
	caller = MemoryContextSwitchTo(TopTransactionContext);
	suspects = lappend_oid(suspects, RelationGetRelid(index));
	MemoryContextSwitchTo(caller);
}

/*
 * Declare that this process is about to build an index for a refit, with the given seed; or, with
 * InvalidOid, that it no longer is.  The server's index_build() has no way to pass that on.
 */
void
refit_set_building(Oid index, uint64 seed)
{
	building_index = index;
	building_seed = seed;
}

/* Is this build a refit's?  If so, *seed is the seed that the index had. */
bool
refit_is_building(Relation index, uint64 *seed)
{
	*seed = building_seed;
	return building_index == RelationGetRelid(index);
}
