/*
 * version.c
 *	  Whether this database's SQL objects are of the version that the library expects.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_extension.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "base/sysscan.h"
#include "base/version.h"

/* The default_version of pushidx.control. */
#define LIBRARY_VERSION "0.2.0"

/*
 * Is the extension installed with another version than the library's?  Returns false if it is not
 * installed.  Once the versions are known to agree, this process does not look again.
 */
bool
version_is_outdated(void)
{
	static bool known_current;
	ScanKeyData key;
	bool outdated = false;

	if (known_current)
		return false;
	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum("pushidx"));
	foreach_catalog_row(scan,
						sysscan_begin(ExtensionRelationId, ExtensionNameIndexId, NULL, 1, &key))
	{
		bool isnull;
		Datum version = heap_getattr(scan.tuple, Anum_pg_extension_extversion,
									 RelationGetDescr(scan.rel), &isnull);

		outdated = strcmp(TextDatumGetCString(version), LIBRARY_VERSION) != 0;

		/* Our own transaction's update may yet be rolled back. */
		known_current = !outdated && !TransactionIdIsCurrentTransactionId(
										 HeapTupleHeaderGetXmin(scan.tuple->t_data));
	}
	return outdated;
}

/* Raise an error if the extension has yet to be updated. */
void
version_require_current(void)
{
	if (version_is_outdated())
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("live queries are paused until ALTER EXTENSION pushidx UPDATE has been run"),
			 errdetail("The server has loaded version %s, and this database has another.",
					   LIBRARY_VERSION),
			 errhint("Run it as a superuser.  Durable channels lose nothing meanwhile.")));
}

/*
 * Warn in the server's log that this database has yet to be updated.  This is done when the server
 * starts, since nothing else would point out a database that nobody uses.
 */
void
version_warn_outdated(void)
{
	ereport(WARNING,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg("database \"%s\" is waiting for ALTER EXTENSION pushidx UPDATE",
					get_database_name(MyDatabaseId)),
			 errdetail("Until then its live queries are paused, and its slot holds back WAL.")));
}
