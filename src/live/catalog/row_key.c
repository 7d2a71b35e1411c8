/*
 * row_key.c
 *	  Choosing the columns by which events name a table's rows.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "catalog/pg_index.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/sqlcall.h"
#include "base/sysscan.h"
#include "live/catalog/row_key.h"

PG_FUNCTION_INFO_V1(pushidx_key_columns);

/*
 * Return a table in which the index is deferrable, or InvalidOid.  Two rows could then share a key
 * for a while, and a client that keeps rows by their key would lose one.  A partition's index can
 * be deferrable although its parent index is not, so the partitions' indexes are checked too.
 */
static Oid
find_deferrable(Oid index)
{
	HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(index));
	Form_pg_index form;
	Oid relid;

	check_stack_depth();
	if (!HeapTupleIsValid(tuple))
		return InvalidOid;
	form = (Form_pg_index) GETSTRUCT(tuple);
	relid = form->indimmediate ? InvalidOid : form->indrelid;
	ReleaseSysCache(tuple);
	if (OidIsValid(relid) || get_rel_relkind(index) != RELKIND_PARTITIONED_INDEX)
		return relid;

	foreach_catalog_row(scan, sysscan_by_oid(InheritsRelationId, InheritsParentIndexId,
											 Anum_pg_inherits_inhparent, index, NULL))
	{
		relid = find_deferrable(((Form_pg_inherits) GETSTRUCT(scan.tuple))->inhrelid);
		if (OidIsValid(relid))
			break;
	}
	return relid;
}

/* List a RowKey for each valid unique index of a table that has no expression or predicate. */
static List *
list_unique(Oid relid)
{
	List *keys = NIL;

	foreach_catalog_row(scan, sysscan_by_oid(IndexRelationId, IndexIndrelidIndexId,
											 Anum_pg_index_indrelid, relid, NULL))
	{
		Form_pg_index index = (Form_pg_index) GETSTRUCT(scan.tuple);
		RowKey *key;

		if (!index->indisunique || !index->indisvalid ||
			!heap_attisnull(scan.tuple, Anum_pg_index_indexprs, NULL) ||
			!heap_attisnull(scan.tuple, Anum_pg_index_indpred, NULL))
			continue;
		key = palloc(sizeof(RowKey));
		*key = (RowKey){index->indexrelid, index->indisprimary, find_deferrable(index->indexrelid)};
		for (int i = 0; i < index->indnkeyatts; i++)
			key->columns = list_append_unique_int(key->columns, index->indkey.values[i]);
		if (!key->is_primary)
			list_sort(key->columns, list_int_cmp);
		keys = lappend(keys, key);
	}
	return keys;
}

/* Return the names of the columns that a table's watch has recorded as its key, or NIL. */
List *
row_key_recorded_names(Oid relid)
{
	List *names = NIL;

	foreach_catalog_row(scan, sysscan_by_oid(TriggerRelationId, TriggerRelidNameIndexId,
											 Anum_pg_trigger_tgrelid, relid, NULL))
	{
		Form_pg_trigger trigger = (Form_pg_trigger) GETSTRUCT(scan.tuple);
		const char *function = trigger->tgnargs > 0 ? get_func_name(trigger->tgfoid) : NULL;
		const char *name;
		bool isnull;

		if (function == NULL || strcmp(function, WATCH_FUNCTION) != 0 ||
			!sql_schema_is_ours(get_func_namespace(trigger->tgfoid)))
			continue;
		name = VARDATA_ANY(DatumGetByteaPP(
			heap_getattr(scan.tuple, Anum_pg_trigger_tgargs, RelationGetDescr(scan.rel), &isnull)));
		for (int i = 0; i < trigger->tgnargs; i++, name += strlen(name) + 1)
			names = lappend(names, pstrdup(name));
		break;
	}
	return names;
}

/* Can a unique index other than the primary key be the table's key? */
static bool
is_plain(Oid relid, const RowKey *key)
{
	foreach_int(attnum, key->columns)
		if (!compat_column_is_not_null(relid, attnum))
			return false;
	return !OidIsValid(key->deferrable_in);
}

/* Order keys by the number of their columns, and then by their places in the table. */
static int
compare_keys(const ListCell *x, const ListCell *y)
{
	const List *a = ((const RowKey *) lfirst(x))->columns;
	const List *b = ((const RowKey *) lfirst(y))->columns;
	int order = list_length(a) - list_length(b);

	for (int i = 0; order == 0 && i < list_length(a); i++)
		order = list_nth_int(a, i) - list_nth_int(b, i);
	return order;
}

/* Return a table's key.  A primary key is returned even if it is deferrable. */
RowKey
row_key_find(Oid relid)
{
	List *plain = NIL;
	List *recorded = NIL;

	foreach_ptr(RowKey, key, list_unique(relid))
	{
		if (key->is_primary)
			return *key;
		if (is_plain(relid, key))
			plain = lappend(plain, key);
	}
	if (plain == NIL)
		return (RowKey){InvalidOid};

	foreach_ptr(char, name, row_key_recorded_names(relid))
		recorded = lappend_int(recorded, strlen(name) < NAMEDATALEN ? get_attnum(relid, name) : 0);
	list_sort(recorded, list_int_cmp);
	foreach_ptr(RowKey, key, plain)
		if (equal(key->columns, recorded))
			return *key;

	list_sort(plain, compare_keys);
	return *(RowKey *) linitial(plain);
}

/*
 * pushidx_internal.key_columns(tbl): return the attnums of a table's key, or NULL if it has none.
 */
Datum
pushidx_key_columns(PG_FUNCTION_ARGS)
{
	ArrayBuildState *array = NULL;

	foreach_int(attnum, row_key_find(PG_GETARG_OID(0)).columns)
		array =
			accumArrayResult(array, Int16GetDatum(attnum), false, INT2OID, CurrentMemoryContext);
	if (array == NULL)
		PG_RETURN_NULL();
	PG_RETURN_DATUM(makeArrayResult(array, CurrentMemoryContext));
}
