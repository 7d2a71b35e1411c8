/*
 * rename.c
 *	  Following the renames of columns that stored subscriptions name.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "live/durable/rename.h"
#include "live/store/durable.h"
#include "live/subscription/registry.h"

typedef struct Rename
{
	Oid relid;
	char *from;
	char *to;
} Rename;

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

/* The table's lock keeps subscribers off it. */
void
rename_record(Oid relid, const char *from, const char *to)
{
	if (durable_any_exist())
		stored_insert(STORED_RENAMES,
					  &(ResultRow){NUM_RENAME_COLUMNS,
								   {Int64GetDatum(registry_take_id()), ObjectIdGetDatum(relid),
									CStringGetTextDatum(from), CStringGetTextDatum(to)}});
}
