/*
 * follow.c
 *	  Acting on a statement's DDL, for the sake of watches, stored subscriptions and rules.
 *
 * This runs in the process and the transaction that did the DDL, and does only what must be a part
 * of that transaction.  The decoder finds out by itself what the DDL means for the subscriptions in
 * memory.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_class.h"
#include "catalog/pg_publication_rel.h"
#include "catalog/pg_rewrite.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/sqlcall.h"
#include "base/version.h"
#include "live/ddl/follow.h"
#include "live/durable/rename.h"
#include "live/watch/coverage.h"
#include "live/watch/identity.h"
#include "live/watch/publication.h"
#include "live/watch/watch.h"

/*
 * The work that is collected from a statement's notes, and done once.  The lists hold relation
 * OIDs.
 */
typedef struct Summary
{
	List *dropped;
	List *own;				  /* altered tables in our schema */
	List *triggered;		  /* tables with an altered trigger */
	List *rewritten;		  /* views that have been given a rewrite rule */
	List *altered;			  /* tables whose own change may conflict with a publication */
	List *published;		  /* tables that have been added to a publication */
	bool publication_changed; /* in a way that may affect any table */
} Summary;

static bool
relation_exists(Oid relid)
{
	return SearchSysCacheExists1(RELOID, ObjectIdGetDatum(relid));
}

/*
 * Unwatch the tables whose watch marks have been dropped.  This is separate from the other notes,
 * because it must be done even if the extension was dropped along with the marks.
 */
static void
follow_dropped_marks(List *notes)
{
	List *identities = NIL;

	foreach_ptr(Note, note, notes)
		if (note->kind == NOTE_MARK_DROPPED && note->mark.kind == MARK_IDENTITY)
			identities = lappend(identities, &note->mark);
	foreach_ptr(const Note, note, notes)
	{
		if (note->kind == NOTE_MARK_DROPPED && note->mark.kind == MARK_WATCH)
			watch_removed(note->object, identities);
	}
}

/*
 * A table has been attached to or detached from a parent.  If a watch covers the parent, set the
 * table's replica identity or put it back.
 */
static void
follow_parent(Oid relid, Oid parent, Summary *summary)
{
	if (!relation_exists(relid) || get_rel_relkind(parent) != RELKIND_PARTITIONED_TABLE)
		return;
	summary->altered = lappend_oid(summary->altered, relid);
	if (!coverage_includes(parent))
		return;
	if (coverage_find_parent(relid) == parent)
		(void) identity_claim(relid, false);
	else
		identity_release(relid, NIL);
}

/* Returns the new name if the note is of a column that has been renamed, and otherwise NULL. */
static char *
new_column_name(const Note *note)
{
	char *name;

	if (note->kind != NOTE_COLUMN_ALTERED || note->column.name == NULL)
		return NULL;
	name = get_attname(note->object, note->column.attnum, true);
	return name != NULL && strcmp(name, note->column.name) != 0 ? name : NULL;
}

/* An index has been altered.  If it was renamed, a saved replica identity may have to follow. */
static void
follow_index(Oid index, const char *old_name)
{
	Oid relid = IndexGetRelation(index, true);

	if (OidIsValid(relid) && strcmp(get_rel_name(index), old_name) != 0)
		identity_rename_index(relid, old_name, get_rel_name(index));
}

/*
 * Returns the relation OID in a column of an object's catalog row, or InvalidOid if the row is
 * gone.
 */
static Oid
find_relation(Oid catalog, Oid object, AttrNumber column)
{
	Relation rel = table_open(catalog, AccessShareLock);
	HeapTuple tuple = get_catalog_object_by_oid(rel, get_object_attnum_oid(catalog), object);
	Oid relid = InvalidOid;
	bool isnull;

	if (HeapTupleIsValid(tuple))
		relid = DatumGetObjectId(heap_getattr(tuple, column, RelationGetDescr(rel), &isnull));
	table_close(rel, AccessShareLock);
	return relid;
}

/* Add the table to the summary if it is in schema pushidx. */
static void
follow_own_table(Oid relid, Summary *summary)
{
	if (get_rel_namespace(relid) == get_namespace_oid(EXTENSION_SCHEMA, false))
		summary->own = lappend_oid(summary->own, relid);
}

/* Act on one note, or add its relation to the summary. */
static void
follow_note(const Note *note, Summary *summary)
{
	Oid relid = note->object;

	switch (note->kind)
	{
		case NOTE_RELATION_DROPPED:
			summary->dropped = lappend_oid(summary->dropped, relid);
			break;
		case NOTE_TABLE_ALTERED:
			follow_own_table(relid, summary);
			if (relation_exists(relid) && (get_rel_namespace(relid) != note->table.schema ||
										   get_rel_persistence(relid) != note->table.persistence))
				summary->altered = lappend_oid(summary->altered, relid);
			break;
		case NOTE_COLUMN_ADDED:
			summary->altered = lappend_oid(summary->altered, relid);
			break;
		case NOTE_COLUMN_ALTERED:
			if (new_column_name(note) == NULL || !mark_has_watch(relid))
				break;
			rename_record(relid, note->column.name, new_column_name(note));
			mark_rename_column(relid, note->column.name, new_column_name(note));
			break;
		case NOTE_INDEX_ALTERED:
			follow_index(relid, note->index_name);
			break;
		case NOTE_PARENT_CHANGED:
			follow_parent(relid, note->parent, summary);
			break;
		case NOTE_TRIGGER_ALTERED:
			relid = find_relation(TriggerRelationId, note->object, Anum_pg_trigger_tgrelid);
			summary->triggered = list_append_unique_oid(summary->triggered, relid);
			follow_own_table(relid, summary);
			break;
		case NOTE_REWRITE_RULE_MADE:
			relid = find_relation(RewriteRelationId, note->object, Anum_pg_rewrite_ev_class);
			if (get_rel_relkind(relid) == RELKIND_VIEW &&
				get_rel_persistence(relid) != RELPERSISTENCE_TEMP)
				summary->rewritten = lappend_oid(summary->rewritten, relid);
			break;
		case NOTE_TABLE_PUBLISHED:
			relid = GetSysCacheOid1(PUBLICATIONREL, Anum_pg_publication_rel_prrelid,
									ObjectIdGetDatum(note->object));
			summary->published = lappend_oid(summary->published, relid);
			break;
		case NOTE_PUBLICATION_CHANGED:
			summary->publication_changed = true;
			break;
		case NOTE_MARK_DROPPED:
			break;
	}
}

/* Call one of the install script's functions with an oid[], unless that would be empty. */
static void
call_with_relations(const char *function, List *relids)
{
	ArrayBuildState *array = NULL;

	foreach_oid(relid, relids)
		array =
			accumArrayResult(array, ObjectIdGetDatum(relid), false, OIDOID, CurrentMemoryContext);
	if (array != NULL)
		(void) OidFunctionCall1(sql_function(function),
								makeArrayResult(array, CurrentMemoryContext));
}

/*
 * Act on each note, and then on the summary.  The SQL functions are in routines/90-ddl.sql and
 * routines/71-rules.sql.
 */
static void
follow_notes(List *notes)
{
	Summary summary = {0};

	foreach_ptr(Note, note, notes)
	{
		CHECK_FOR_INTERRUPTS();
		follow_note(note, &summary);
	}
	publication_follow_tables(summary.altered);
	publication_follow_members(summary.published);
	if (summary.publication_changed)
		publication_follow_all();
	call_with_relations("protect_tables", summary.own);
	call_with_relations("protect_rule_tables", summary.triggered);
	call_with_relations("protect_definitions", summary.rewritten);
	call_with_relations("forget_dropped", summary.dropped);
}

/*
 * Record the renames of columns, in a database whose extension has yet to be updated.  The event
 * triggers of the old version handle all other DDL.  This function cannot tell which tables are
 * watched, since none has a mark yet, but recording a rename that no subscription needs does no
 * harm.
 */
static void
follow_while_outdated(List *notes)
{
	foreach_ptr(const Note, note, notes)
		if (new_column_name(note) != NULL)
			rename_record(note->object, note->column.name, new_column_name(note));
}

/*
 * Act on the Notes of a statement that is done, or raise an error to refuse the statement.  This
 * does nothing under pg_upgrade, which creates the objects one by one, and brings the contents of
 * our tables itself.
 */
void
follow_ddl(List *notes)
{
	if (IsBinaryUpgrade)
		return;
	CommandCounterIncrement();
	PushActiveSnapshot(GetTransactionSnapshot());
	follow_dropped_marks(notes);
	if (version_is_outdated())
		follow_while_outdated(notes);
	else if (OidIsValid(get_extension_oid("pushidx", true)))
		follow_notes(notes);
	PopActiveSnapshot();
}
