/*
 * update.c
 *	  Keeping durable subscriptions from being reset by ALTER EXTENSION pushidx UPDATE.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_proc.h"
#include "utils/lsyscache.h"

#include "live/catalog/catalog.h"
#include "live/durable/update.h"
#include "live/filter/policy_digest.h"
#include "live/store/stored.h"

PG_FUNCTION_INFO_V1(pushidx_own_functions_digest);

static uint64
function_version(HeapTuple tuple)
{
	return catalog_row_version(((Form_pg_proc) GETSTRUCT(tuple))->oid, tuple);
}

/*
 * Returns what the functions in schema pushidx add to a digest of 0.1.0.  The update script creates
 * this function in that schema just to call it, so it leaves itself out of the sum.
 */
Datum
pushidx_own_functions_digest(PG_FUNCTION_ARGS)
{
	Oid self = fcinfo->flinfo->fn_oid;

	PG_RETURN_INT64(catalog_sum(ProcedureRelationId, InvalidOid, Anum_pg_proc_pronamespace,
								get_func_namespace(self), function_version) -
					catalog_sum(ProcedureRelationId, ProcedureOidIndexId, Anum_pg_proc_oid, self,
								function_version));
}

/*
 * Resolve a copy of the subscription again, with "shift" added to the digest of all functions, and
 * return the digest that results.
 */
static uint64
shifted_digest(Resolving trial, Relation rel, uint64 shift)
{
	PG_TRY();
	{
		policy_functions_shift = shift;
		resolve_source(&trial, rel, trial.table);
	}
	PG_FINALLY();
	{
		policy_functions_shift = 0;
	}
	PG_END_TRY();
	return trial.digest + trial.reads_digest;
}

/*
 * True if this resolved subscription would have had the given digest before the extension's update.
 * This runs in the recovery worker, in a transaction.
 */
bool
update_explains(const Resolving *resolving, Relation rel, uint64 digest)
{
	uint64 shift = 0;

	if (!resolving->resolution.renewable)
		return false;
	foreach_stored(scan, STORED_UPDATES, NULL, 0, false)
		shift += stored_int(&scan.row, UPDATE_OWN_FUNCTIONS);
	return shift != 0 && shifted_digest(*resolving, rel, shift) == digest;
}

/*
 * Record that a dump made by 0.1.0 is being restored.  Its grants come later, and perhaps in
 * another session.  The record is a row of durable_updates with the value zero, which shifts no
 * digest.
 */
void
update_note_old_dump(void)
{
	if (!update_came_from_old_dump())
		stored_insert(STORED_UPDATES, &(ResultRow){NUM_UPDATE_COLUMNS});
}

/* True if a dump made by 0.1.0 has been restored into this database. */
bool
update_came_from_old_dump(void)
{
	return OidIsValid(stored_relid(STORED_UPDATES)) &&
		   stored_exists(STORED_UPDATES, &(int64){0}, 1);
}
