/*
 * am.c
 *	  What the catalogs say of pushidx indexes.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_index.h"
#include "commands/defrem.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "base/sysscan.h"
#include "vector/am/am.h"
#include "vector/am/options.h"

/* Is this relation a pushidx index, partitioned or not?  False if it does not exist. */
bool
am_owns_index(Oid relation)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relation));
	Oid am;

	if (!HeapTupleIsValid(tuple))
		return false;
	am = ((Form_pg_class) GETSTRUCT(tuple))->relam;
	ReleaseSysCache(tuple);
	return OidIsValid(am) && am == get_am_oid(AM_NAME, true);
}

/* Return an index's pg_index.indislive. */
bool
am_index_is_live(Oid index)
{
	HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(index));
	bool live;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for index %u", index);
	live = ((Form_pg_index) GETSTRUCT(tuple))->indislive;
	ReleaseSysCache(tuple);
	return live;
}

/*
 * Return the sorted OIDs of a table's pushidx indexes, or of all those in the database if "heap" is
 * InvalidOid.  Invalid and dead indexes are included, but not temporary or partitioned ones.  This
 * locks none of the indexes.
 */
List *
am_list_indexes(Oid heap)
{
	Oid am = get_am_oid(AM_NAME, true);
	List *indexes = NIL;
	ScanKeyData key;

	if (!OidIsValid(am))
		return NIL;
	ScanKeyInit(&key, Anum_pg_index_indrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(heap));
	foreach_catalog_row(
		scan, sysscan_begin(IndexRelationId, IndexIndrelidIndexId, NULL, OidIsValid(heap), &key))
	{
		Oid index = ((Form_pg_index) GETSTRUCT(scan.tuple))->indexrelid;
		HeapTuple class = SearchSysCache1(RELOID, ObjectIdGetDatum(index));
		Form_pg_class form;

		if (!HeapTupleIsValid(class))
			continue;
		form = (Form_pg_class) GETSTRUCT(class);
		if (form->relam == am && form->relkind == RELKIND_INDEX &&
			form->relpersistence != RELPERSISTENCE_TEMP)
			indexes = lappend_oid(indexes, index);
		ReleaseSysCache(class);
	}
	list_sort(indexes, list_oid_cmp);
	return indexes;
}

/*
 * Return an index's expressions or predicate, from that column of pg_index, or NULL.  The relcache
 * would fold their constants, and so run the owner's code as the caller.
 */
Node *
am_stored_tree(Oid index, AttrNumber column)
{
	HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(index));
	Node *tree;
	Datum stored;
	bool isnull;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for index %u", index);
	stored = SysCacheGetAttr(INDEXRELID, tuple, column, &isnull);
	tree = isnull ? NULL : stringToNode(TextDatumGetCString(stored));
	ReleaseSysCache(tuple);
	return tree;
}

/* Cut an index's description down to its first column, so that FormIndexDatum() gives one value. */
IndexInfo *
am_vector_only(IndexInfo *info)
{
	info->ii_NumIndexAttrs = info->ii_NumIndexKeyAttrs = 1;
	info->ii_Expressions = list_truncate(info->ii_Expressions, info->ii_IndexAttrNumbers[0] == 0);
	return info;
}
