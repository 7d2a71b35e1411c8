/*
 * stored.c
 *	  The tables that durable channels are kept in.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relscan.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "live/store/stored.h"

#define MAX_KEYS 3

typedef struct TableLayout
{
	const char *name;
	const char *columns;		   /* their names, each followed by a space */
	Oid types[MAX_RESULT_COLUMNS]; /* invalid after the last column */
} TableLayout;

/* The enums of stored.h number these columns, so a table is opened only if it has exactly these. */
/* clang-format off */
static const TableLayout tables[] = {
	[STORED_CHANNELS] = {"durable_channels", "id format name owner notify idle_microseconds first_seq ",
		{INT8OID, INT2OID, TEXTOID, REGROLEOID, BOOLOID, INT8OID, INT8OID}},
	[STORED_CURSORS] = {"durable_cursors", "channel seq bytes ", {INT8OID, INT8OID, INT8OID}},
	[STORED_TAILS] = {"durable_tails",
		"channel seq bytes discarded_seq discarded_bytes events resets origin lsn ",
		{INT8OID, INT8OID, INT8OID, INT8OID, INT8OID, INT8OID, INT8OID, INT8OID, PG_LSNOID}},
	[STORED_EVENTS] = {"durable_events", "channel seq subscriptions op cause tbl key new old lsn "
		"xid committed_at last_in_xact detail bytes events stored_at ",
		{INT8OID, INT8OID, INT8ARRAYOID, TEXTOID, TEXTOID, REGCLASSOID, JSONOID, JSONOID, JSONOID,
		 PG_LSNOID, XID8OID, TIMESTAMPTZOID, BOOLOID, TEXTOID, INT8OID, INT8OID, TIMESTAMPTZOID}},
	[STORED_SUBSCRIPTIONS] = {"durable_subscriptions", "channel id ready digest expires_at params "
		"frozen tbl subscriber renewable initial filter names columns split_on bind_on claims ",
		{INT8OID, INT8OID, BOOLOID, INT8OID, TIMESTAMPTZOID, TEXTARRAYOID, TEXTARRAYOID,
		 REGCLASSOID, REGROLEOID, BOOLOID, BOOLOID, TEXTOID, TEXTARRAYOID, TEXTARRAYOID,
		 TEXTARRAYOID, TEXTOID, TEXTARRAYOID}},
	[STORED_BINDINGS] = {"durable_bindings", "channel subscription hash xid position value ",
		{INT8OID, INT8OID, INT8OID, INT8OID, INT8OID, TEXTOID}},
	[STORED_STEPS] = {"durable_steps", "channel xid position subscription kind value ",
		{INT8OID, INT8OID, INT8OID, INT8OID, CHAROID, TEXTOID}},
	[STORED_RENAMES] = {"durable_renames", "id tbl old_name new_name ",
		{INT8OID, REGCLASSOID, TEXTOID, TEXTOID}},
	[STORED_PROGRESS] = {"durable_progress", "origin lsn ", {INT8OID, PG_LSNOID}},
	[STORED_UPDATES] = {"durable_updates", "own_functions ", {INT8OID}},
	[STORED_DORMANT] = {"durable_dormant", "channel id restored_by state tried_at digest detail ",
		{INT8OID, INT8OID, OIDOID, CHAROID, INT8OID, TEXTOID, TEXTOID}},
	[STORED_RULES] = {"rule_records", "channel format name tbl definition src dst top_k "
		"approximate max_pairs depth subscriptions seq stamp pairs rebuilt_at last_error ",
		{INT8OID, INT2OID, TEXTOID, REGCLASSOID, REGCLASSOID, REGCLASSOID, REGCLASSOID, INT4OID,
		 BOOLOID, INT8OID, INT4OID, INT8ARRAYOID, INT8OID, TEXTOID, INT8OID, TIMESTAMPTZOID, TEXTOID}},
};
/* clang-format on */

/* True if the descriptor has exactly the layout's columns, by name and by type. */
static bool
has_layout(TupleDesc desc, const TableLayout *layout)
{
	const char *next = layout->columns;

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);
		size_t length = strlen(NameStr(column->attname));

		if (strncmp(next, NameStr(column->attname), length) != 0 || next[length] != ' ' ||
			column->atttypid != layout->types[i])
			return false;
		next += length + 1;
	}
	return *next == '\0';
}

bool
stored_lock_extension(void)
{
	Oid extension = get_extension_oid("pushidx", true);

	if (!OidIsValid(extension))
		return false;
	LockDatabaseObject(ExtensionRelationId, extension, 0, AccessShareLock);
	return extension == get_extension_oid("pushidx", true);
}

Oid
stored_relid(StoredTable table)
{
	return get_relname_relid(tables[table].name, get_namespace_oid(EXTENSION_SCHEMA, true));
}

/* The lock is kept, and so the same for readers and writers: it stops only DDL. */
static Relation
open_table(StoredTable table)
{
	Oid relid = stored_relid(table);
	Relation rel = OidIsValid(relid) ? try_table_open(relid, RowExclusiveLock) : NULL;

	if (rel == NULL && !OidIsValid(get_extension_oid("pushidx", true)))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("extension \"pushidx\" has been dropped"),
						errhint("Its channels and subscriptions have ended with it.")));
	if (rel != NULL)
		list_free(RelationGetIndexList(rel));
	if (rel == NULL || !has_layout(RelationGetDescr(rel), &tables[table]) ||
		!OidIsValid(rel->rd_pkindex))
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("table pushidx.%s is missing or has been altered", tables[table].name),
				 errhint("Run ALTER EXTENSION pushidx UPDATE, or undo the change.")));
	return rel;
}

void
stored_begin(StoredScan *scan, StoredTable table, const int64 *keys, int nkeys, bool after)
{
	ScanKeyData conditions[MAX_KEYS];

	for (int i = 0; i < nkeys; i++)
	{
		bool is_bound = after && i == nkeys - 1;

		ScanKeyInit(&conditions[i], i + 1,
					is_bound ? BTGreaterStrategyNumber : BTEqualStrategyNumber,
					is_bound ? F_INT8GT : F_INT8EQ, Int64GetDatum(keys[i]));
	}
	scan->rel = open_table(table);
	scan->index = index_open(scan->rel->rd_pkindex, AccessShareLock);
	CommandCounterIncrement();
	scan->snapshot = RegisterSnapshot(GetLatestSnapshot());
	scan->scan =
		systable_beginscan_ordered(scan->rel, scan->index, scan->snapshot, nkeys, conditions);
	scan->writer = NULL;
	scan->row.ncolumns = RelationGetNumberOfAttributes(scan->rel);
}

bool
stored_next(StoredScan *scan)
{
	CHECK_FOR_INTERRUPTS();
	if ((scan->tuple = systable_getnext_ordered(scan->scan, ForwardScanDirection)) == NULL)
		return false;
	heap_deform_tuple(scan->tuple, RelationGetDescr(scan->rel), scan->row.values, scan->row.nulls);
	return true;
}

static RowWriter *
scan_writer(StoredScan *scan)
{
	if (scan->writer == NULL)
		scan->writer = row_writer_begin(scan->rel);
	return scan->writer;
}

void
stored_update(StoredScan *scan)
{
	row_writer_update(scan_writer(scan), scan->scan->slot, &scan->row);
}

void
stored_delete(StoredScan *scan)
{
	row_writer_delete(scan_writer(scan), scan->scan->slot);
}

void
stored_end(StoredScan *scan)
{
	if (scan->writer != NULL)
		row_writer_end(scan->writer);
	systable_endscan_ordered(scan->scan);
	UnregisterSnapshot(scan->snapshot);
	index_close(scan->index, NoLock);
	table_close(scan->rel, NoLock);
}

bool
stored_exists(StoredTable table, const int64 *keys, int nkeys)
{
	StoredScan scan;
	bool found;

	stored_begin(&scan, table, keys, nkeys, false);
	found = stored_next(&scan);
	stored_end(&scan);
	return found;
}

int64
stored_next_key(StoredTable table, int64 key)
{
	StoredScan scan;

	stored_begin(&scan, table, &key, 1, true);
	key = stored_next(&scan) ? stored_int(&scan.row, 0) : 0;
	stored_end(&scan);
	return key;
}

bool
stored_get(StoredTable table, int64 key, ResultRow *row)
{
	StoredScan scan;
	bool found;

	stored_begin(&scan, table, &key, 1, false);
	if ((found = stored_next(&scan)))
		*row = scan.row;
	stored_end(&scan);
	return found;
}

void
stored_put(StoredTable table, const ResultRow *row)
{
	StoredScan scan;
	bool found;

	stored_begin(&scan, table, &(int64){stored_int(row, 0)}, 1, false);
	found = stored_next(&scan);
	scan.row = *row;
	if (found)
		stored_update(&scan);
	else
		row_writer_insert(scan_writer(&scan), row);
	stored_end(&scan);
}

int64
stored_delete_all(StoredTable table, const int64 *keys, int nkeys, int64 limit)
{
	StoredScan scan;
	int64 count = 0;

	stored_begin(&scan, table, keys, nkeys, false);
	for (; count < limit && stored_next(&scan); count++)
		stored_delete(&scan);
	stored_end(&scan);
	return count;
}

StoredWriter
stored_open(StoredTable table)
{
	Relation rel = open_table(table);

	return (StoredWriter){rel, row_writer_begin(rel)};
}

void
stored_write(StoredWriter *writer, ResultRow *row)
{
	row_writer_insert(writer->writer, row);
}

void
stored_close(StoredWriter *writer)
{
	row_writer_end(writer->writer);
	table_close(writer->rel, NoLock);
}

void
stored_insert(StoredTable table, ResultRow *row)
{
	StoredWriter writer = stored_open(table);

	stored_write(&writer, row);
	stored_close(&writer);
}
