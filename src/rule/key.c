/*
 * key.c
 *	  The keys of a rule's two tables.
 *
 * A key reaches a rule as text, in an event.  The rule reads it with its type's input function, and
 * compares it with its type's B-tree equality, as the primary key of the rule's own table does.
 * The key's index need not be a B-tree: one that is declared WITHOUT OVERLAPS is not.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/stratnum.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "base/sqlcall.h"
#include "live/catalog/row_key.h"
#include "rule/key.h"

/* The input function that rule_read_key() caches in fn_extra. */
typedef struct KeyReader
{
	FmgrInfo input;
	Oid ioparam;
} KeyReader;

PG_FUNCTION_INFO_V1(pushidx_rule_key_type);
PG_FUNCTION_INFO_V1(pushidx_rule_read_key);

/* Return the equality of a type's default B-tree class, or InvalidOid if it has no such class. */
static Oid
btree_equality(Oid type)
{
	const TypeCacheEntry *entry = lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY);

	return get_opfamily_member(entry->btree_opf, entry->btree_opintype, entry->btree_opintype,
							   BTEqualStrategyNumber);
}

/*
 * Raise an error unless a rule can use this key column.  The column's JSON value in an event must
 * be text that its type's input function can read, and the key's index must be unique under the
 * type's B-tree equality.
 */
static void
check_column(Relation rel, AttrNumber attnum, Oid opclass)
{
	Form_pg_attribute column = TupleDescAttr(RelationGetDescr(rel), attnum - 1);
	Oid type = getBaseType(column->atttypid);

	if (type == JSONBOID || type_is_array(type) || type_is_rowtype(type) ||
		SearchSysCacheExists2(CASTSOURCETARGET, ObjectIdGetDatum(type), ObjectIdGetDatum(JSONOID)))
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a rule cannot use table \"%s\", whose key has a column of type %s",
							   RelationGetRelationName(rel), format_type_be(column->atttypid)),
						errhint("Give the table a primary key of scalar columns.")));
	if (!op_in_opfamily(btree_equality(type), get_opclass_family(opclass)))
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("a rule cannot use table \"%s\", whose key has its own equality for \"%s\"",
						RelationGetRelationName(rel), NameStr(column->attname)),
				 errdetail("A rule compares keys with their type's default B-tree operator class."),
				 errhint("Give the table another primary key.")));
}

/*
 * Lock a table, and return the attnums of its key in order, or NIL if it has none.  Raises an error
 * if a rule cannot use the key.
 */
List *
key_columns(Oid relid)
{
	Relation rel = relation_open(relid, AccessShareLock);
	RowKey key = row_key_find(relid);
	HeapTuple tuple = SearchSysCacheCopy1(INDEXRELID, ObjectIdGetDatum(key.index));
	Form_pg_index index = HeapTupleIsValid(tuple) ? (Form_pg_index) GETSTRUCT(tuple) : NULL;

	for (int i = 0; index != NULL && i < index->indnkeyatts; i++)
		check_column(rel, index->indkey.values[i], get_index_column_opclass(key.index, i + 1));
	relation_close(rel, NoLock);
	return key.columns;
}

/* pushidx_internal.rule_key_type(type): return its base type, and that type's equality. */
Datum
pushidx_rule_key_type(PG_FUNCTION_ARGS)
{
	Oid base = getBaseType(PG_GETARG_OID(0));
	ResultRow row = {0};

	result_add(&row, ObjectIdGetDatum(base));
	result_add(&row, ObjectIdGetDatum(btree_equality(base)));
	return result_record(fcinfo, &row);
}

/*
 * pushidx_internal.rule_read_key(key, sample): read a text as a value of the second argument's
 * type.  A cast would not do, since a user can define a cast from text that does something else.
 */
Datum
pushidx_rule_read_key(PG_FUNCTION_ARGS)
{
	KeyReader *reader = fcinfo->flinfo->fn_extra;

	if (PG_ARGISNULL(0))
		PG_RETURN_NULL();
	if (reader == NULL)
	{
		Oid input;

		reader = MemoryContextAlloc(fcinfo->flinfo->fn_mcxt, sizeof(KeyReader));
		getTypeInputInfo(get_fn_expr_argtype(fcinfo->flinfo, 1), &input, &reader->ioparam);
		fmgr_info_cxt(input, &reader->input, fcinfo->flinfo->fn_mcxt);
		fcinfo->flinfo->fn_extra = reader;
	}
	return InputFunctionCall(&reader->input, text_to_cstring(PG_GETARG_TEXT_PP(0)), reader->ioparam,
							 -1);
}
