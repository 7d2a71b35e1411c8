/*
 * refit_names.c
 *	  Telling a refit's indexes from a user's.
 */
#include "postgres.h"

#include "catalog/index.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/snapmgr.h"

#include "vector/am/am.h"
#include "vector/am/refit_names.h"

/* Each is followed by a number.  Only version 0.1.0 leaves an index of the second kind. */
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

static Oid
oid_in_name(const char *name, const char *prefix)
{
	const char *digits = name + strlen(prefix);

	if (strncmp(name, prefix, strlen(prefix)) != 0 || digits[strspn(digits, "0123456789")] != '\0')
		return InvalidOid;
	return atooid(digits);
}

bool
refit_name_is_reserved(Oid index)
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
 * ALTER COLUMN ... TYPE makes a valid copy of a stand-in.  But a dump made by version 0.1.0 can
 * have the user's own index under a reserved name, or attached to a partitioned one.  So a valid
 * index counts only if the table has another that does its work.
 */
bool
refit_is_leftover(Oid index)
{
	ListCell *cell;

	if (!refit_name_is_reserved(index) || get_rel_relispartition(index))
		return false;
	if (!get_index_isvalid(index))
		return true;
	foreach(cell, am_list_indexes(IndexGetRelation(index, false)))
	{
		Oid other = lfirst_oid(cell);

		if (!refit_name_is_reserved(other) && get_index_isvalid(other) && are_alike(index, other))
			return true;
	}
	return false;
}
