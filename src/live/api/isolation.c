/*
 * isolation.c
 *	  The SQL function check_snapshot(), which keeps the install script's bookkeeping of rules from
 *	  acting on an old snapshot.
 *
 * The server's own DDL always sees the present catalogs.  But under REPEATABLE READ and
 * SERIALIZABLE, the install script's SQL sees the catalogs and pushidx's tables as they were when
 * the transaction began, and would miss a newer rule.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "base/sqlcall.h"

PG_FUNCTION_INFO_V1(pushidx_check_snapshot);

/* Return a summary of the rules that concern these relations, as the snapshot shows them. */
static char *
bookkeeping_as_of(Snapshot snapshot, Datum rels)
{
	Datum summary;

	PushActiveSnapshot(snapshot);
	summary = OidFunctionCall1(sql_function("bookkeeping"), rels);
	PopActiveSnapshot();
	return TextDatumGetCString(summary);
}

/*
 * check_snapshot(rels): raise a serialization failure if the transaction's snapshot shows other
 * rules for these relations than a new snapshot does.
 */
Datum
pushidx_check_snapshot(PG_FUNCTION_ARGS)
{
	char *seen;

	if (!IsolationUsesXactSnapshot())
		PG_RETURN_VOID();
	seen = bookkeeping_as_of(GetTransactionSnapshot(), PG_GETARG_DATUM(0));
	if (strcmp(seen, bookkeeping_as_of(GetLatestSnapshot(), PG_GETARG_DATUM(0))) != 0)
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("could not serialize access due to a concurrent change of a rule"),
						errhint("Retry the transaction.")));
	PG_RETURN_VOID();
}
