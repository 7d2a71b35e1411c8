/*
 * rights.c
 *	  Keeping one subscriber's rights from passing to another through a function's cached plans.
 *
 * PL/pgSQL checks the right to call a function once in a transaction.  The right to use a schema,
 * or a function that is inlined or folded to a constant, is checked only when a plan is made.  So
 * whoever runs the same code next is not checked at all.
 *
 * The decoder can change roles several times for one row, which is too often to drop all plans each
 * time.  So we note the objects that subscribers' code has used and that are not open to PUBLIC,
 * and drop the plans only for a role that may not use one of those.  Rules' owners count as
 * subscribers here.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/objectaccess.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/memutils.h"
#include "utils/plancache.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "live/catalog/catalog.h"
#include "live/sandbox/rights.h"

/* With more objects than this, dropping the plans costs less than checking each for every role. */
#define MAX_CHECKED_OBJECTS 32

/* Each time, PL/pgSQL leaves some kilobytes behind that are freed only with the transaction. */
#define MAX_DROPS 1000

static object_access_hook_type next_object_access;
static needs_fmgr_hook_type next_needs_fmgr_hook;

static Oid acting;	/* the argument of rights_assume() */
static int64 drops; /* how often the plans have been dropped in this transaction */

/* The OIDs that have been noted since the plans were last dropped, in TopMemoryContext. */
static List *functions;
static List *schemas;

/* Note an object that is being used, unless that is open to all or done with another's rights. */
static void
note_use(List **objects, Oid object, bool (*may_use)(Oid object, Oid role))
{
	MemoryContext caller;

	if (!OidIsValid(acting) || GetUserId() != acting || list_member_oid(*objects, object) ||
		may_use(object, ACL_ID_PUBLIC))
		return;
	caller = MemoryContextSwitchTo(TopMemoryContext);
	*objects = lappend_oid(*objects, object);
	MemoryContextSwitchTo(caller);
}

/*
 * The object access hook.  Only a schema that is named outright counts, since the server makes a
 * plan anew if the search path leads to other schemas.
 */
static void
object_access(ObjectAccessType access, Oid catalog, Oid oid, int subid, void *arg)
{
	if (next_object_access != NULL)
		next_object_access(access, catalog, oid, subid, arg);
	if (access == OAT_FUNCTION_EXECUTE)
		note_use(&functions, oid, compat_may_execute);
	else if (access == OAT_NAMESPACE_SEARCH &&
			 ((ObjectAccessNamespaceSearch *) arg)->ereport_on_violation)
		note_use(&schemas, oid, compat_may_use_schema);
}

/* The needs_fmgr_hook, which is the only hook that hears of a function that is inlined. */
static bool
note_inlining(Oid function)
{
	note_use(&functions, function, compat_may_execute);
	return next_needs_fmgr_hook != NULL && next_needs_fmgr_hook(function);
}

static void
end_transaction(XactEvent event, void *arg)
{
	drops = 0;
}

/* Install the hooks, when the library is loaded. */
void
rights_init(void)
{
	next_object_access = object_access_hook;
	object_access_hook = object_access;
	next_needs_fmgr_hook = needs_fmgr_hook;
	needs_fmgr_hook = note_inlining;
	RegisterXactCallback(end_transaction, NULL);
}

/* Is it certain that the role may use all that has been noted? */
static bool
may_use_all(Oid role)
{
	if (list_length(functions) + list_length(schemas) > MAX_CHECKED_OBJECTS)
		return false;
	foreach_oid(function, functions)
		if (!SearchSysCacheExists1(PROCOID, ObjectIdGetDatum(function)) ||
			!compat_may_execute(function, role))
			return false;
	foreach_oid(schema, schemas)
		if (!SearchSysCacheExists1(NAMESPACEOID, ObjectIdGetDatum(schema)) ||
			!compat_may_use_schema(schema, role))
			return false;
	return true;
}

/* Would this role's code have the plans dropped, when that has been done too often already? */
bool
rights_are_too_costly(Oid role)
{
	return unlikely(drops >= MAX_DROPS) && OidIsValid(role) && !may_use_all(role);
}

/* Say whose code runs from now on.  The role is invalid if no subscriber's does. */
void
rights_assume(Oid role)
{
	static Oid checked;
	static uint64 checked_at;

	acting = role;
	if (!OidIsValid(role) || (role == checked && checked_at == catalog_clock()))
		return;
	checked = InvalidOid;
	checked_at = catalog_clock();
	if (!may_use_all(role))
	{
		ResetPlanCache();
		drops++;
		list_free(functions);
		list_free(schemas);
		functions = schemas = NIL;
	}
	checked = role;
}
