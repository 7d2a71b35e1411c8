/*
 * vacuumer.c
 *	  The vacuumer, which vacuums the table of durable events sooner than autovacuum would.
 *
 * A VACUUM takes time in proportion to the number of stored events, so it has a worker that nobody
 * waits for.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/vacuum.h"
#include "nodes/makefuncs.h"
#include "utils/memutils.h"

#include "base/fault.h"
#include "live/store/stored.h"
#include "worker/vacuumer.h"

/* Autovacuum comes once a minute, which is a gigabyte of events at full speed. */
#define VACUUM_AFTER_ROWS 100000

/* The channel writer reports deleted events here, and enough of them request a VACUUM. */
void
vacuumer_count_purged(int64 rows)
{
	if (rows > 0 && (pg_atomic_add_fetch_u64(&database->purged, rows) >= VACUUM_AFTER_ROWS ||
					 fault_is_set("always_vacuum")))
	{
		pg_atomic_write_u64(&database->purged, 0);
		(void) job_request(JOB_VACUUM);
	}
}

/* One round of JOB_VACUUM: vacuum durable_events, unless the table is locked or gone. */
Outcome
vacuumer_round(void)
{
	VacuumStmt *statement = makeNode(VacuumStmt);

	fault_point("vacuum_events");
	statement->is_vacuumcmd = true;
	statement->options = list_make3(makeDefElem("skip_locked", NULL, -1),
									makeDefElem("truncate", (Node *) makeString("off"), -1),
									makeDefElem("parallel", (Node *) makeInteger(0), -1));
	statement->rels = list_make1(
		makeVacuumRelation(makeRangeVar(EXTENSION_SCHEMA, "durable_events", -1), InvalidOid, NIL));

	/* VACUUM commits transactions, and keeps its own state under PortalContext. */
	PortalContext = CurrentMemoryContext;
	StartTransactionCommand();
	if (OidIsValid(stored_relid(STORED_EVENTS)))
		ExecVacuum(make_parsestate(NULL), statement, true);
	PortalContext = NULL;
	CommitTransactionCommand();
	return OUTCOME_DONE;
}
