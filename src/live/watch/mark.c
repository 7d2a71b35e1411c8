/*
 * mark.c
 *	  The triggers that record a table's watch, and the replica identity that it had before.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/catalog.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/namespace.h"
#include "catalog/pg_depend.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "commands/extension.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/sqlcall.h"
#include "base/sysscan.h"
#include "live/catalog/row_key.h"
#include "live/watch/mark.h"

/*
 * A BEFORE TRUNCATE trigger is not cloned to partitions, and does not affect COPY or the executor.
 */
#define MARK_TRIGGER_TYPE (TRIGGER_TYPE_BEFORE | TRIGGER_TYPE_TRUNCATE)

/*
 * The names of each kind's trigger and function.  pg_restore --clean drops triggers in the reverse
 * order of their names.  The names must make it drop the identity's mark first, because dropping
 * the watch's mark removes the identity's mark too.
 */
static const struct
{
	const char *trigger;
	const char *function;
} names[] = {
	[MARK_WATCH] = {"pushidx_watch", WATCH_FUNCTION},
	[MARK_IDENTITY] = {"pushidx_watch_identity", "mark_identity"},
};

/*
 * Returns the trigger function of a kind of mark.  Returns InvalidOid if the extension is not
 * installed, since anyone could then have made a schema and a function of those names.
 */
static Oid
mark_function(MarkKind kind)
{
	Oid function =
		GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(names[kind].function),
						PointerGetDatum(buildoidvector(NULL, 0)),
						ObjectIdGetDatum(get_namespace_oid(EXTENSION_SCHEMA, true)));

	return OidIsValid(function) && OidIsValid(get_extension_oid("pushidx", true)) ? function
																				  : InvalidOid;
}

/*
 * Returns the identity that a row of pg_trigger saves.  The trigger's arguments are the identity's
 * letter and the name of its index, each ended by a zero byte.
 */
static ReplicaIdentity
read_identity(Relation catalog, HeapTuple tuple)
{
	int nargs = ((Form_pg_trigger) GETSTRUCT(tuple))->tgnargs;
	bool isnull;
	char *args;

	if (nargs == 0)
		return (ReplicaIdentity){REPLICA_IDENTITY_DEFAULT};
	args = VARDATA_ANY(DatumGetByteaPP(
		heap_getattr(tuple, Anum_pg_trigger_tgargs, RelationGetDescr(catalog), &isnull)));
	return (ReplicaIdentity){args[0], nargs > 1 ? pstrdup(args + strlen(args) + 1) : NULL};
}

/* Returns the mark that a row of pg_trigger stands for, or NULL if it is no mark of this kind. */
static Mark *
read_mark(Relation catalog, HeapTuple tuple, MarkKind kind)
{
	Form_pg_trigger trigger = (Form_pg_trigger) GETSTRUCT(tuple);
	Mark *mark;

	if (trigger->tgfoid != mark_function(kind))
		return NULL;
	mark = palloc(sizeof(Mark));
	*mark = (Mark){kind, trigger->oid, trigger->tgrelid, read_identity(catalog, tuple),
				   trigger->tgtype};
	return mark;
}

/* Returns a table's mark of this kind, or NULL if it has none. */
Mark *
mark_find(Oid relid, MarkKind kind)
{
	Mark *mark = NULL;

	foreach_catalog_row(scan, sysscan_by_oid(TriggerRelationId, TriggerRelidNameIndexId,
											 Anum_pg_trigger_tgrelid, relid, NULL))
		if (!((Form_pg_trigger) GETSTRUCT(scan.tuple))->tgisinternal &&
			(mark = read_mark(scan.rel, scan.tuple, kind)) != NULL)
			break;
	return mark;
}

/* Is this table itself watched? */
bool
mark_has_watch(Oid relid)
{
	return mark_find(relid, MARK_WATCH) != NULL;
}

/*
 * Read a trigger under a snapshot, and return its Mark, or NULL if the trigger is not a mark.  A
 * NULL snapshot stands for the catalog snapshot.
 */
static Mark *
fetch_mark(Oid trigger, Snapshot snapshot)
{
	Mark *mark = NULL;

	foreach_catalog_row(scan, sysscan_by_oid(TriggerRelationId, TriggerOidIndexId,
											 Anum_pg_trigger_oid, trigger, snapshot))
		if ((mark = read_mark(scan.rel, scan.tuple, MARK_WATCH)) == NULL)
			mark = read_mark(scan.rel, scan.tuple, MARK_IDENTITY);
	return mark;
}

/* Returns a trigger's Mark, or NULL if the trigger is not a mark. */
Mark *
mark_of_trigger(Oid trigger)
{
	return fetch_mark(trigger, NULL);
}

/*
 * Returns the OIDs of the watched tables, up to a limit.  The marks are found through pg_depend,
 * because pg_trigger has no index on the function.
 */
List *
mark_list_watched(int limit)
{
	Oid function = mark_function(MARK_WATCH);
	List *relids = NIL;
	ScanKeyData keys[2];

	if (!OidIsValid(function))
		return NIL;
	ScanKeyInit(&keys[0], Anum_pg_depend_refclassid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(ProcedureRelationId));
	ScanKeyInit(&keys[1], Anum_pg_depend_refobjid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(function));
	foreach_catalog_row(
		scan, sysscan_begin(DependRelationId, DependReferenceIndexId, NULL, lengthof(keys), keys))
	{
		Form_pg_depend link = (Form_pg_depend) GETSTRUCT(scan.tuple);
		Mark *mark;

		if (list_length(relids) >= limit)
			break;
		if (link->classid == TriggerRelationId && link->deptype == DEPENDENCY_NORMAL &&
			(mark = mark_of_trigger(link->objid)) != NULL)
			relids = lappend_oid(relids, mark->relid);
	}
	return relids;
}

static void
add_dependency(Oid trigger, Oid catalog, Oid object, DependencyType type)
{
	recordDependencyOn(&(ObjectAddress){TriggerRelationId, trigger},
					   &(ObjectAddress){catalog, object}, type);
}

/* Add the dependency that makes DROP EXTENSION drop the mark, without CASCADE. */
static void
tie_to_extension(Oid trigger, MarkKind kind)
{
	add_dependency(trigger, ProcedureRelationId, mark_function(kind), DEPENDENCY_AUTO);
}

/* Return C strings in the form of pg_trigger.tgargs, where each ends with a zero byte. */
static Datum
pack_arguments(List *arguments)
{
	StringInfoData args;

	initStringInfo(&args);
	foreach_ptr(const char, argument, arguments)
		appendBinaryStringInfo(&args, argument, strlen(argument) + 1);
	return PointerGetDatum(cstring_to_text_with_len(args.data, args.len));
}

/* Insert a mark's row into pg_trigger, and return its OID.  The arguments are C strings. */
static Oid
insert_trigger(Oid relid, MarkKind kind, List *arguments)
{
	Relation catalog = table_open(TriggerRelationId, RowExclusiveLock);
	Oid trigger = GetNewOidWithIndex(catalog, TriggerOidIndexId, Anum_pg_trigger_oid);
	Datum values[Natts_pg_trigger] = {0};
	bool nulls[Natts_pg_trigger] = {0};
	NameData name;

	namestrcpy(&name, names[kind].trigger);

	values[Anum_pg_trigger_oid - 1] = ObjectIdGetDatum(trigger);
	values[Anum_pg_trigger_tgrelid - 1] = ObjectIdGetDatum(relid);
	values[Anum_pg_trigger_tgname - 1] = NameGetDatum(&name);
	values[Anum_pg_trigger_tgfoid - 1] = ObjectIdGetDatum(mark_function(kind));
	values[Anum_pg_trigger_tgtype - 1] = Int16GetDatum(MARK_TRIGGER_TYPE);
	values[Anum_pg_trigger_tgenabled - 1] = CharGetDatum(TRIGGER_FIRES_ON_ORIGIN);
	values[Anum_pg_trigger_tgnargs - 1] = Int16GetDatum(list_length(arguments));
	values[Anum_pg_trigger_tgattr - 1] = PointerGetDatum(buildint2vector(NULL, 0));
	values[Anum_pg_trigger_tgargs - 1] = pack_arguments(arguments);
	nulls[Anum_pg_trigger_tgqual - 1] = true;
	nulls[Anum_pg_trigger_tgoldtable - 1] = true;
	nulls[Anum_pg_trigger_tgnewtable - 1] = true;

	CatalogTupleInsert(catalog, heap_form_tuple(RelationGetDescr(catalog), values, nulls));
	table_close(catalog, RowExclusiveLock);
	return trigger;
}

/* Set pg_class.relhastriggers.  The update also makes every session reread the table's triggers. */
static void
set_has_triggers(Oid relid)
{
	Relation catalog = table_open(RelationRelationId, RowExclusiveLock);
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relid));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", relid);
	((Form_pg_class) GETSTRUCT(tuple))->relhastriggers = true;
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, RowExclusiveLock);
}

/*
 * Add a mark to a table, under a ShareUpdateExclusiveLock, which blocks no reader or writer.
 *
 * CreateTrigger() is not used, because it locks out the table's writers so that each of them fires
 * the new trigger.  A mark does not need that, and with such locks the update of the extension,
 * which marks all watched tables in one transaction, would deadlock with the application.
 */
static void
add_mark(Oid relid, MarkKind kind, List *arguments)
{
	Relation rel = table_open(relid, ShareUpdateExclusiveLock);
	Oid trigger;

	if (!OidIsValid(mark_function(kind)))
		elog(ERROR, "function %s.%s() is missing", EXTENSION_SCHEMA, names[kind].function);
	if (OidIsValid(get_trigger_oid(relid, names[kind].trigger, true)))
		ereport(ERROR, (errcode(ERRCODE_DUPLICATE_OBJECT),
						errmsg("table \"%s\" has a trigger named \"%s\" that is not pushidx's",
							   RelationGetRelationName(rel), names[kind].trigger),
						errhint("Rename that trigger.")));

	trigger = insert_trigger(relid, kind, arguments);
	add_dependency(trigger, RelationRelationId, relid, DEPENDENCY_AUTO);
	add_dependency(trigger, ProcedureRelationId, mark_function(kind), DEPENDENCY_NORMAL);
	tie_to_extension(trigger, kind);
	set_has_triggers(relid);
	table_close(rel, NoLock);
	CommandCounterIncrement();
}

/* Record that a table is watched. */
void
mark_add_watch(Oid relid)
{
	add_mark(relid, MARK_WATCH, NIL);
}

/*
 * Record the names of a watched table's key columns in its mark, unless it has those already.  The
 * caller holds at least a ShareUpdateExclusiveLock on the table.
 */
void
mark_record_key(Oid relid, List *columns)
{
	int attnums[] = {Anum_pg_trigger_tgnargs, Anum_pg_trigger_tgargs};
	Datum values[] = {Int16GetDatum(list_length(columns)), pack_arguments(columns)};
	bool nulls[] = {false, false};

	if (datumIsEqual(values[1], pack_arguments(row_key_recorded_names(relid)), false, -1))
		return;
	LockRelationOid(TriggerRelationId, RowExclusiveLock);
	foreach_catalog_row(scan,
						sysscan_by_oid(TriggerRelationId, TriggerOidIndexId, Anum_pg_trigger_oid,
									   mark_find(relid, MARK_WATCH)->trigger, NULL))
		CatalogTupleUpdate(scan.rel, &scan.tuple->t_self,
						   heap_modify_tuple_by_cols(scan.tuple, RelationGetDescr(scan.rel),
													 lengthof(attnums), attnums, values, nulls));
	CacheInvalidateRelcacheByRelid(relid);
	CommandCounterIncrement();
}

/* A column of a watched table has been renamed.  If its mark names that column, update the mark. */
void
mark_rename_column(Oid relid, const char *from, char *to)
{
	List *columns = NIL;

	foreach_ptr(char, name, row_key_recorded_names(relid))
		columns = lappend(columns, strcmp(name, from) == 0 ? to : name);
	mark_record_key(relid, columns);
}

/* Record the replica identity to put back when the table is no longer covered by a watch. */
void
mark_add_identity(Oid relid, ReplicaIdentity identity)
{
	List *arguments = list_make1(pnstrdup(&identity.kind, 1));

	add_mark(relid, MARK_IDENTITY,
			 identity.index != NULL ? lappend(arguments, identity.index) : arguments);
}

/*
 * Remove a table's marks of this kind; its owner may have made several by hand.  Returns whether
 * there were any.
 */
bool
mark_remove(Oid relid, MarkKind kind)
{
	bool found = false;
	Mark *mark;

	while ((mark = mark_find(relid, kind)) != NULL)
	{
		performDeletion(&(ObjectAddress){TriggerRelationId, mark->trigger}, DROP_RESTRICT,
						PERFORM_DELETION_INTERNAL);
		found = true;
	}
	return found;
}

/* Raise an error unless the current user may add and remove this table's marks. */
void
mark_require_owner(Oid relid)
{
	if (!compat_owns(RelationRelationId, relid))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("must be owner of table %s", get_rel_name(relid)),
						errhint("Only its owner may watch or unwatch a table.")));
}

/*
 * Check a trigger that CREATE TRIGGER has just written, as in a restore.  Returns its Mark, or NULL
 * if the trigger is not a mark.  Raises an error if the user may not make this mark, or if the
 * trigger replaces a mark with something else.
 *
 * This does not check that the table can be subscribed to, because a restore may not have added its
 * primary key yet.  subscribe() checks that.
 */
Mark *
mark_admit(Oid trigger)
{
	Mark *replaced = mark_of_trigger(trigger);
	Mark *mark = fetch_mark(trigger, SnapshotSelf);
	char relkind;

	if (replaced != NULL && (mark == NULL || mark->kind != replaced->kind))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("cannot replace a trigger that records the watch of table \"%s\"",
							   get_rel_name(replaced->relid)),
						errhint("Have its owner call pushidx.unwatch() first.")));
	if (mark == NULL)
		return NULL;

	mark_require_owner(mark->relid);
	if (!compat_may_execute(sql_function("watch"), GetUserId()))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied to watch table %s", get_rel_name(mark->relid)),
						errhint("That takes the right to execute pushidx.watch().")));

	relkind = get_rel_relkind(mark->relid);
	if (mark->trigger_type != MARK_TRIGGER_TYPE ||
		get_rel_persistence(mark->relid) == RELPERSISTENCE_TEMP ||
		(relkind != RELKIND_RELATION && relkind != RELKIND_PARTITIONED_TABLE))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("function %s.%s() is only for BEFORE TRUNCATE triggers on tables "
							   "that are not temporary",
							   EXTENSION_SCHEMA, names[mark->kind].function),
						errhint("Call pushidx.watch() instead.")));
	tie_to_extension(trigger, mark->kind);
	return mark;
}
