/*
 * scout.c
 *	  Finding the databases that need workers, when the server starts.
 *
 * The launcher cannot read any database's tables.  So it starts a short-lived worker, the scout, in
 * each database in turn.  The scout requests a decoder if anything there needs one, and a refit
 * worker if there are vector indexes.  From then on such requests come from backends.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_database.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/version.h"
#include "live/store/durable.h"
#include "live/subscription/command.h"
#include "live/watch/watch.h"
#include "shmem/spawn.h"
#include "vector/am/am.h"
#include "vector/am/refit_shmem.h"
#include "worker/scout.h"
#include "worker/slot.h"

extern PGDLLEXPORT void pushidx_scout_main(Datum arg);
PG_FUNCTION_INFO_V1(pushidx_finish_update);

/*
 * The OIDs of the databases to scout, in TopMemoryContext.  Templates are left out, since a
 * connection to one would get in the way of CREATE DATABASE.
 */
static List *
list_databases(void)
{
	List *oids = NIL;
	Relation rel;
	TableScanDesc scan;
	HeapTuple tuple;

	StartTransactionCommand();
	(void) GetTransactionSnapshot();
	rel = table_open(DatabaseRelationId, AccessShareLock);
	scan = table_beginscan_catalog(rel, 0, NULL);
	MemoryContextSwitchTo(TopMemoryContext);
	while (HeapTupleIsValid(tuple = heap_getnext(scan, ForwardScanDirection)))
	{
		Form_pg_database form = (Form_pg_database) GETSTRUCT(tuple);

		if (form->datallowconn && !form->datistemplate && !database_is_invalid_form(form))
			oids = lappend_oid(oids, form->oid);
	}
	table_endscan(scan);
	table_close(rel, AccessShareLock);
	CommitTransactionCommand();
	return oids;
}

/*
 * Start the next scout, if a database is left and the last scout has finished.  The launcher calls
 * this in each round.  All databases are scouted again if a request for a refit has been lost.
 * Returns true if the scout is waiting for a process, so that the launcher should call again soon.
 */
bool
scout_schedule(void)
{
	static bool listed;
	static List *unscouted;
	static Spawn scout;

	if (!listed || (unscouted == NIL && refit_slots_overflowed()))
		unscouted = list_databases();
	listed = true;
	if (unscouted == NIL || spawn_is_running(&scout))
		return false;
	if (!spawn_worker(&scout, TENURE_RESIDENT, "pushidx scout", "pushidx_scout_main",
					  llast_oid(unscouted), 0))
		return true;
	unscouted = list_delete_last(unscouted);
	return false;
}

/* True if this database has a watched table, a durable channel, or a decoder's slot. */
static bool
needs_decoder(void)
{
	return wal_level >= WAL_LEVEL_LOGICAL &&
		   (watch_exists() || durable_any_exist() || slot_retained_bytes(MyDatabaseId) >= 0);
}

/* Main function of a scout.  The argument is the database's OID. */
void
pushidx_scout_main(Datum arg)
{
	spawn_unblock_signals(die);
	BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(arg), InvalidOid, 0);

	StartTransactionCommand();
	if (am_list_indexes(InvalidOid) != NIL)
		refit_request();
	if (version_is_outdated())
		version_warn_outdated();
	else if (needs_decoder())
	{
		database_attach();
		database_request_decoder();
	}
	CommitTransactionCommand();
}

/*
 * SQL function that an update script calls last.  The scout skips a database whose extension is
 * outdated, so this has the decoder started when the update commits.
 */
Datum
pushidx_finish_update(PG_FUNCTION_ARGS)
{
	if (shmem_is_preloaded() && needs_decoder())
	{
		registry_attach();
		command_list_add(COMMAND_WATCH, InvalidOid, InvalidDsaPointer);
	}
	PG_RETURN_VOID();
}
