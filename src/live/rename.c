/*
 * rename.c
 *	  Following the renames of columns that stored subscriptions name.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "commands/event_trigger.h"
#include "utils/builtins.h"

#include "channel/durable.h"
#include "live/registry.h"
#include "live/rename.h"
#include "live/watch.h"

typedef struct Rename
{
	Oid relid;
	char *from;
	char *to;
} Rename;

PG_FUNCTION_INFO_V1(pushidx_follow_renames);

List *
rename_list_since(int64 subscription, int64 *until)
{
	List *renames = NIL;
	StoredScan scan;

	stored_begin(&scan, STORED_RENAMES, &subscription, 1, true);
	while (stored_next(&scan))
	{
		Rename *rename = palloc(sizeof(Rename));

		*rename = (Rename){DatumGetObjectId(scan.row.values[RENAME_TBL]),
						   TextDatumGetCString(scan.row.values[RENAME_OLD]),
						   TextDatumGetCString(scan.row.values[RENAME_NEW])};
		renames = lappend(renames, rename);
		*until = Min(*until, stored_int(&scan.row, RENAME_ID));
	}
	stored_end(&scan);
	return renames;
}

const char *
rename_follow(List *renames, Oid relid, const char *name)
{
	ListCell *cell;

	foreach(cell, renames)
	{
		const Rename *rename = lfirst(cell);

		if (rename->relid == relid && strcmp(rename->from, name) == 0)
			name = rename->to;
	}
	return name;
}

/* An event trigger.  The table's lock keeps subscribers off it. */
Datum
pushidx_follow_renames(PG_FUNCTION_ARGS)
{
	RenameStmt *rename;
	Oid relid;
	ListCell *cell;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo))
		elog(ERROR, "not fired by event trigger manager");
	rename = (RenameStmt *) ((EventTriggerData *) fcinfo->context)->parsetree;
	if (!IsA(rename, RenameStmt) || rename->renameType != OBJECT_COLUMN ||
		!OidIsValid(relid = RangeVarGetRelid(rename->relation, NoLock, true)) ||
		!durable_any_exist())
		PG_RETURN_VOID();

	foreach(cell, find_all_inheritors(relid, NoLock, NULL))
		if (watch_has(lfirst_oid(cell)))
			stored_insert(STORED_RENAMES, &(ResultRow){NUM_RENAME_COLUMNS,
													   {Int64GetDatum(registry_take_id()),
														ObjectIdGetDatum(lfirst_oid(cell)),
														CStringGetTextDatum(rename->subname),
														CStringGetTextDatum(rename->newname)}});
	PG_RETURN_VOID();
}
