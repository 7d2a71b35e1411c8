/*
 * follow.c
 *	  What a statement's DDL means for watches, stored subscriptions and rules.
 *
 * The decoder finds out by itself what has become of the subscriptions in memory.  This file does
 * what must be part of the statement's own transaction.
 */
#include "postgres.h"

#include <limits.h>

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "catalog/pg_publication_rel.h"
#include "catalog/pg_rewrite.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/sqlcall.h"
#include "base/version.h"
#include "live/follow.h"
#include "live/identity.h"
#include "live/publication.h"
#include "live/rename.h"
#include "live/watch.h"

/* What is done once for a statement.  Each list holds the OIDs of relations. */
typedef struct Summary
{
	List *dropped;
	List *rewritten; /* views that have been given a rewrite rule */
	List *altered;	 /* tables that may be published differently, by a change of their own */
	List *published; /* the same, by a change of a publication */
} Summary;

static bool
relation_exists(Oid relid)
{
	return SearchSysCacheExists1(RELOID, ObjectIdGetDatum(relid));
}

/* This comes first, because the extension may have gone with the marks. */
static void
follow_dropped_marks(List *notes)
{
	List *identities = NIL;
	ListCell *cell;

	foreach(cell, notes)
	{
		Note *note = lfirst(cell);

		if (note->kind == NOTE_MARK_DROPPED && note->mark.kind == MARK_IDENTITY)
			identities = lappend(identities, &note->mark);
	}
	foreach(cell, notes)
	{
		const Note *note = lfirst(cell);

		if (note->kind == NOTE_MARK_DROPPED && note->mark.kind == MARK_WATCH)
			watch_removed(note->object, identities);
	}
}

static void
follow_parent(Oid relid, Oid parent, Summary *summary)
{
	if (!relation_exists(relid) || get_rel_relkind(parent) != RELKIND_PARTITIONED_TABLE)
		return;
	summary->altered = lappend_oid(summary->altered, relid);
	if (!identity_is_covered(parent))
		return;
	if (identity_find_parent(relid) == parent)
		(void) identity_claim(relid, false);
	else
		identity_release(relid, NIL);
}

/* NULL unless the note is of a column that has been renamed. */
static char *
new_column_name(const Note *note)
{
	char *name;

	if (note->kind != NOTE_COLUMN_ALTERED || note->column.name == NULL)
		return NULL;
	name = get_attname(note->object, note->column.attnum, true);
	return name != NULL && strcmp(name, note->column.name) != 0 ? name : NULL;
}

/* The relation that a row of pg_rewrite is for; invalid if the row is gone. */
static Oid
rewritten_relation(Oid rule)
{
	Relation catalog = table_open(RewriteRelationId, AccessShareLock);
	Oid relid = InvalidOid;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_rewrite_oid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(rule));
	scan = systable_beginscan(catalog, RewriteOidIndexId, true, NULL, 1, &key);
	if (HeapTupleIsValid(tuple = systable_getnext(scan)))
		relid = ((Form_pg_rewrite) GETSTRUCT(tuple))->ev_class;
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return relid;
}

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
			if (relation_exists(relid) && (get_rel_namespace(relid) != note->table.schema ||
										   get_rel_persistence(relid) != note->table.persistence))
				summary->altered = lappend_oid(summary->altered, relid);
			break;
		case NOTE_COLUMN_ADDED:
			summary->altered = lappend_oid(summary->altered, relid);
			break;
		case NOTE_COLUMN_ALTERED:
			if (new_column_name(note) != NULL && watch_has(relid))
				rename_record(relid, note->column.name, new_column_name(note));
			break;
		case NOTE_PARENT_CHANGED:
			follow_parent(relid, note->parent, summary);
			break;
		case NOTE_REWRITE_RULE_MADE:
			relid = rewritten_relation(note->object);
			if (get_rel_relkind(relid) == RELKIND_VIEW &&
				get_rel_persistence(relid) != RELPERSISTENCE_TEMP)
				summary->rewritten = lappend_oid(summary->rewritten, relid);
			break;
		case NOTE_TABLE_PUBLISHED:
			publication_lock_for_publication();
			relid = GetSysCacheOid1(PUBLICATIONREL, Anum_pg_publication_rel_prrelid,
									ObjectIdGetDatum(note->object));
			summary->published = lappend_oid(summary->published, relid);
			break;
		case NOTE_PUBLICATION_CHANGED:
			publication_lock_for_publication();
			summary->published = list_concat(summary->published, mark_list_watched(INT_MAX));
			break;
		case NOTE_MARK_DROPPED:
			break;
	}
}

/* The covered tables among these and their partitions, each once. */
static List *
list_covered(List *relids)
{
	List *covered = NIL;
	ListCell *cell;

	list_sort(relids, list_oid_cmp);
	list_deduplicate_oid(relids);
	foreach(cell, relids)
		covered = list_concat(covered, identity_list_covered(lfirst_oid(cell)));
	list_sort(covered, list_oid_cmp);
	list_deduplicate_oid(covered);
	return covered;
}

/* Call one of the install script's functions with an oid[], unless that would be empty. */
static void
call_with_relations(const char *function, List *relids)
{
	ArrayBuildState *array = NULL;
	ListCell *cell;

	foreach(cell, relids)
		array = accumArrayResult(array, ObjectIdGetDatum(lfirst_oid(cell)), false, OIDOID,
								 CurrentMemoryContext);
	if (array != NULL)
		(void) OidFunctionCall1(sql_function(function),
								makeArrayResult(array, CurrentMemoryContext));
}

static void
follow_notes(List *notes)
{
	Summary summary = {0};
	List *altered;
	ListCell *cell;

	foreach(cell, notes)
	{
		CHECK_FOR_INTERRUPTS();
		follow_note(lfirst(cell), &summary);
	}
	if ((altered = list_covered(summary.altered)) != NIL)
		publication_lock_for_table();
	publication_check(altered);
	publication_check(list_covered(summary.published));
	call_with_relations("protect_definitions", summary.rewritten);
	call_with_relations("forget_dropped", summary.dropped);
}

/*
 * Until the extension is updated, the event triggers of its old version do all but this.  No table
 * has a mark yet, and to record a rename that no subscription needs does no harm.
 */
static void
follow_while_outdated(List *notes)
{
	ListCell *cell;

	foreach(cell, notes)
	{
		const Note *note = lfirst(cell);

		if (new_column_name(note) != NULL)
			rename_record(note->object, note->column.name, new_column_name(note));
	}
}

/* pg_upgrade makes the objects one by one, and brings the contents of our tables itself. */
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
