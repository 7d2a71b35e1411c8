/*
 * rename.c
 *	  Following the renames of columns that stored subscriptions name.
 */
#include "postgres.h"

#include "base/compat.h"
#include "live/durable/rename.h"
#include "live/store/durable.h"
#include "live/subscription/registry.h"

/* A row of pushidx.durable_renames. */
typedef struct Rename
{
	Oid relid;
	char *from;
	char *to;
} Rename;

/*
 * Returns the renames since the subscription was made, oldest first.  "until" is lowered to the id
 * of the first, so the same list holds for all later subscriptions with ids below that.
 */
List *
rename_list_since(int64 subscription, int64 *until)
{
	List *renames = NIL;

	foreach_stored(scan, STORED_RENAMES, &subscription, 1, true)
	{
		Rename *rename = palloc(sizeof(Rename));

		*rename =
			(Rename){DatumGetObjectId(scan.row.values[RENAME_TBL]),
					 stored_string(&scan.row, RENAME_OLD), stored_string(&scan.row, RENAME_NEW)};
		renames = lappend(renames, rename);
		*until = Min(*until, stored_int(&scan.row, RENAME_ID));
	}
	return renames;
}

/* Returns what the table's column of this name is called after the renames in the list. */
const char *
rename_follow(List *renames, Oid relid, const char *name)
{
	foreach_ptr(const Rename, rename, renames)
		if (rename->relid == relid && strcmp(rename->from, name) == 0)
			name = rename->to;
	return name;
}

/*
 * Log that a column of a watched table has been renamed.  The rename's lock on the table keeps
 * subscribers out, so no subscription to it can take an id meanwhile.
 */
void
rename_record(Oid relid, const char *from, const char *to)
{
	if (durable_any_exist())
		stored_insert(STORED_RENAMES,
					  &(ResultRow){NUM_RENAME_COLUMNS,
								   {Int64GetDatum(registry_take_id()), ObjectIdGetDatum(relid),
									CStringGetTextDatum(from), CStringGetTextDatum(to)}});
}
