/*
 * run_as.c
 *	  Running a user's statement, from an update script, with only that user's privileges.
 *
 * SET ROLE would not be safe, since the user's code could undo it, change the script's settings, or
 * leave a deferred trigger for the superuser to fire.  The update script creates the SQL function
 * run_as() just for its own use, and drops it again.
 */
#include "postgres.h"

#include "commands/extension.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"

PG_FUNCTION_INFO_V1(pushidx_run_as);

/*
 * run_as(role oid, statement text): run the statement as a security-restricted operation of that
 * role.  After an error, the transaction's abort restores the role and the settings.
 */
Datum
pushidx_run_as(PG_FUNCTION_ARGS)
{
	char *statement = text_to_cstring(PG_GETARG_TEXT_PP(1));
	Oid caller;
	int context;
	int level;

	if (!creating_extension || !superuser())
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("only an extension's script can run a statement as another role")));
	GetUserIdAndSecContext(&caller, &context);
	SetUserIdAndSecContext(PG_GETARG_OID(0),
						   context | SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	level = NewGUCNestLevel();

	/* Objects that the statement creates must not become members of the extension. */
	creating_extension = false;
	SPI_connect();
	if (SPI_execute(statement, false, 0) < 0)
		elog(ERROR, "could not run \"%s\"", statement);
	SPI_finish();
	creating_extension = true;

	AtEOXact_GUC(false, level);
	SetUserIdAndSecContext(caller, context);
	PG_RETURN_VOID();
}
