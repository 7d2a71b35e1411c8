/*
 * stored.c
 *	  Access to the tables that durable channels and rules are kept in.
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
#include "utils/pg_lsn.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "live/store/stored.h"

#define MAX_KEYS 3

/* What a table must look like for the C code to use it. */
typedef struct TableLayout
{
	const char *name;
	const char *columns;		   /* their names, each followed by a space */
	Oid types[MAX_RESULT_COLUMNS]; /* invalid after the last column */
} TableLayout;

/* The enums of stored.h number these columns, so a table is opened only if it has exactly these. */
/* clang-format off */
static const TableLayout tables[] = {
	[STORED_CHANNELS] = {"durable_channels",
		"id format name owner notify idle_microseconds first_seq ",
		{INT8OID, INT2OID, TEXTOID, REGROLEOID, BOOLOID, INT8OID, INT8OID}},
	[STORED_CURSORS] = {"durable_cursors", "channel seq bytes ", {INT8OID, INT8OID, INT8OID}},
	[STORED_TAILS] = {"durable_tails",
		"channel seq bytes discarded_seq discarded_bytes events resets origin lsn ",
		{INT8OID, INT8OID, INT8OID, INT8OID, INT8OID, INT8OID, INT8OID, INT8OID, PG_LSNOID}},
	[STORED_EVENTS] = {"durable_events", "channel seq subscriptions op cause tbl key new old lsn "
		"xid committed_at last_in_xact detail bytes events stored_at rank ",
		{INT8OID, INT8OID, INT8ARRAYOID, TEXTOID, TEXTOID, REGCLASSOID, JSONOID, JSONOID, JSONOID,
		 PG_LSNOID, XID8OID, TIMESTAMPTZOID, BOOLOID, TEXTOID, INT8OID, INT8OID, TIMESTAMPTZOID,
		 FLOAT8OID}},
	[STORED_SUBSCRIPTIONS] = {"durable_subscriptions", "channel id ready digest expires_at params "
		"frozen tbl subscriber renewable initial filter names columns split_on bind_on claims "
		"pace_microseconds settings baseline resolved_at behind_lsn ",
		{INT8OID, INT8OID, BOOLOID, INT8OID, TIMESTAMPTZOID, TEXTARRAYOID, TEXTARRAYOID,
		 REGCLASSOID, REGROLEOID, BOOLOID, BOOLOID, TEXTOID, TEXTARRAYOID, TEXTARRAYOID,
		 TEXTARRAYOID, TEXTOID, TEXTARRAYOID, INT8OID, TEXTARRAYOID, INT8OID, TIMESTAMPTZOID,
		 PG_LSNOID}},
	[STORED_BINDINGS] = {"durable_bindings", "channel subscription hash xid position value ",
		{INT8OID, INT8OID, INT8OID, INT8OID, INT8OID, TEXTOID}},
	[STORED_BASELINES] = {"durable_baselines", "channel id holders holders_sum ",
		{INT8OID, INT8OID, INT8OID, INT8OID}},
	[STORED_HELD_ROWS] = {"durable_held_rows",
		"channel baseline hash seq digest_1 digest_2 rank key ",
		{INT8OID, INT8OID, INT8OID, INT8OID, INT8OID, INT8OID, FLOAT8OID, TEXTOID}},
	[STORED_STEPS] = {"durable_steps",
		"channel xid position subscription kind value params claims expires_at frozen renewable ",
		{INT8OID, INT8OID, INT8OID, INT8OID, CHAROID, TEXTOID, TEXTARRAYOID, TEXTARRAYOID,
		 TIMESTAMPTZOID, TEXTARRAYOID, BOOLOID}},
	[STORED_RENAMES] = {"durable_renames", "id tbl old_name new_name ",
		{INT8OID, REGCLASSOID, TEXTOID, TEXTOID}},
	[STORED_PROGRESS] = {"durable_progress", "origin lsn ", {INT8OID, PG_LSNOID}},
	[STORED_UPDATES] = {"durable_updates", "own_functions ", {INT8OID}},
	[STORED_DORMANT] = {"durable_dormant", "channel id restored_by state tried_at digest detail ",
		{INT8OID, INT8OID, OIDOID, CHAROID, INT8OID, TEXTOID, TEXTOID}},
	[STORED_RULES] = {"rule_records", "channel format name tbl definition src dst top_k "
		"approximate max_pairs depth subscriptions seq stamp pairs rebuilt_at last_error ",
		{INT8OID, INT2OID, TEXTOID, REGCLASSOID, REGCLASSOID, REGCLASSOID, REGCLASSOID, INT4OID,
		 BOOLOID, INT8OID, INT4OID, INT8ARRAYOID, INT8OID, TEXTOID, INT8OID, TIMESTAMPTZOID,
		 TEXTOID}},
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

/*
 * Keep the extension from being dropped until the transaction ends.  Returns false if it has been
 * dropped.  A worker takes this lock before any other, as DROP EXTENSION does.
 */
bool
stored_lock_extension(void)
{
	Oid extension = get_extension_oid("pushidx", true);

	if (!OidIsValid(extension))
		return false;
	LockDatabaseObject(ExtensionRelationId, extension, 0, AccessShareLock);
	return extension == get_extension_oid("pushidx", true);
}

/* Returns the table's OID, or InvalidOid if it does not exist.  This takes no lock. */
Oid
stored_relid(StoredTable table)
{
	return get_relname_relid(tables[table].name, get_namespace_oid(EXTENSION_SCHEMA, true));
}

/*
 * Open a table, and raise an error unless it has the expected columns and a primary key.  The lock
 * is kept until the transaction ends.  Readers take RowExclusiveLock just as writers do, and that
 * mode blocks only DDL.
 */
static Relation
open_table(StoredTable table)
{
	Oid relid = stored_relid(table);
	Relation rel = OidIsValid(relid) ? try_table_open(relid, RowExclusiveLock) : NULL;

	if (rel == NULL && !OidIsValid(get_extension_oid("pushidx", true)))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("extension \"pushidx\" has been dropped"),
						errhint("Its channels and subscriptions have ended with it.")));

	/* This fills in rd_pkindex. */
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

/*
 * Begin a scan of the rows whose leading columns equal the keys.  With "after", the last of those
 * columns must instead be greater than the last key.
 */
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

/* Fetch the next row into scan->row.  Returns false at the end. */
bool
stored_next(StoredScan *scan)
{
	CHECK_FOR_INTERRUPTS();
	if ((scan->tuple = systable_getnext_ordered(scan->scan, ForwardScanDirection)) == NULL)
		return false;
	heap_deform_tuple(scan->tuple, RelationGetDescr(scan->rel), scan->row.values, scan->row.nulls);
	return true;
}

/*
 * Begin a scan for these keys and fetch its first row.  Returns false if there is none.  Either
 * way, the caller must end the scan.
 */
bool
stored_find(StoredScan *scan, StoredTable table, const int64 *keys, int nkeys)
{
	stored_begin(scan, table, keys, nkeys, false);
	return stored_next(scan);
}

/* Call row_writer_write() on the table that is being scanned. */
static void
write_row(StoredScan *scan, TupleTableSlot *old, const ResultRow *row)
{
	if (scan->writer == NULL)
		scan->writer = row_writer_begin(scan->rel);
	row_writer_write(scan->writer, old, row);
}

/* Replace the current row with scan->row, which the caller has changed. */
void
stored_update(StoredScan *scan)
{
	write_row(scan, scan->scan->slot, &scan->row);
}

/* Delete the current row. */
void
stored_delete(StoredScan *scan)
{
	write_row(scan, scan->scan->slot, NULL);
}

/* End a scan.  The table stays locked. */
void
stored_end(StoredScan *scan)
{
	if (scan->writer != NULL)
		(void) row_writer_end(scan->writer);
	systable_endscan_ordered(scan->scan);
	UnregisterSnapshot(scan->snapshot);
	index_close(scan->index, NoLock);
	table_close(scan->rel, NoLock);
}

/* True if the table has a row whose leading columns equal the keys. */
bool
stored_exists(StoredTable table, const int64 *keys, int nkeys)
{
	StoredScan scan;
	bool found = stored_find(&scan, table, keys, nkeys);

	stored_end(&scan);
	return found;
}

/*
 * Returns the lowest value of the table's first column that is above the key, or zero if none is.
 */
int64
stored_next_key(StoredTable table, int64 key)
{
	StoredScan scan;

	stored_begin(&scan, table, &key, 1, true);
	key = stored_next(&scan) ? stored_int(&scan.row, 0) : 0;
	stored_end(&scan);
	return key;
}

/*
 * Return the lowest durable_subscriptions.behind_lsn that is at least "from", or "limit" if there
 * is none below that.
 */
XLogRecPtr
stored_least_behind(XLogRecPtr from, XLogRecPtr limit)
{
	Relation rel = open_table(STORED_SUBSCRIPTIONS);
	Oid index = get_relname_relid("durable_subscriptions_behind", RelationGetNamespace(rel));
	ScanKeyData keys[2];
	Snapshot snapshot;
	SysScanDesc scan;
	HeapTuple tuple;
	bool isnull;

	ScanKeyInit(&keys[0], SUB_BEHIND_LSN + 1, BTGreaterEqualStrategyNumber, F_PG_LSN_GE,
				LSNGetDatum(from));
	ScanKeyInit(&keys[1], SUB_BEHIND_LSN + 1, BTLessStrategyNumber, F_PG_LSN_LT,
				LSNGetDatum(limit));
	CommandCounterIncrement();
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	scan = systable_beginscan(rel, index, OidIsValid(index), snapshot, lengthof(keys), keys);

	/* With the index, the first row is the answer.  If that has been dropped, all are read. */
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Datum lsn = heap_getattr(tuple, SUB_BEHIND_LSN + 1, RelationGetDescr(rel), &isnull);

		limit = Min(limit, DatumGetLSN(lsn));
		if (OidIsValid(index))
			break;
	}
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(rel, NoLock);
	return limit;
}

/*
 * Fetch the row whose key is one number.  Returns false if there is none.  The table must have only
 * pass-by-value columns, since the tuple is not copied.
 */
bool
stored_get(StoredTable table, int64 key, ResultRow *row)
{
	StoredScan scan;
	bool found = stored_find(&scan, table, &key, 1);

	if (found)
		*row = scan.row;
	stored_end(&scan);
	return found;
}

/* Insert the row, or replace the one with the same key.  The key is the first column alone. */
void
stored_put(StoredTable table, const ResultRow *row)
{
	StoredScan scan;
	bool found = stored_find(&scan, table, &(int64){stored_int(row, 0)}, 1);

	write_row(&scan, found ? scan.scan->slot : NULL, row);
	stored_end(&scan);
}

/* Delete at most "limit" rows whose leading columns equal the keys, and return how many. */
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

/* Open a table for a series of inserts with row_writer_write(), until stored_close(). */
RowWriter *
stored_open(StoredTable table)
{
	return row_writer_begin(open_table(table));
}

void
stored_close(RowWriter *writer)
{
	table_close(row_writer_end(writer), NoLock);
}

/* Insert one row. */
void
stored_insert(StoredTable table, ResultRow *row)
{
	RowWriter *writer = stored_open(table);

	row_writer_write(writer, NULL, row);
	stored_close(writer);
}
