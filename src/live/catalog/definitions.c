/*
 * definitions.c
 *	  Digests of the objects that code can read from the catalog while it runs.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_cast.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_enum.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_ts_config.h"
#include "catalog/pg_ts_config_map.h"
#include "catalog/pg_ts_dict.h"
#include "catalog/pg_type.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/sqlcall.h"
#include "live/catalog/catalog.h"
#include "live/catalog/definitions.h"

/* A cached digest. */
typedef struct Memo
{
	uint64 digest;
	uint64 computed_at; /* catalog_clock() when the computation began */
} Memo;

/* The schemas in which all_code_digest() last found users' functions or operators. */
static List *code_schemas;

/*
 * Return a digest of an object's row and its schema's name.  Filters cannot use temporary objects,
 * and pushidx's own objects change only in an update that keeps their meaning, so both give zero.
 */
static uint64
object_digest(HeapTuple tuple, Oid schema)
{
	char *name = get_namespace_name(schema);
	uint64 digest = 0;

	if (name == NULL)
		return 0;
	if (!isAnyTempNamespace(schema) && !sql_schema_is_ours(schema))
		digest = digest_add_string(catalog_row_contents(tuple), name);
	pfree(name);
	return digest;
}

/* Like object_digest(), for a function or operator.  It also adds the schema to code_schemas. */
static uint64
callable_digest(HeapTuple tuple, Oid schema)
{
	uint64 digest = object_digest(tuple, schema);
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	if (digest != 0)
		code_schemas = list_append_unique_oid(code_schemas, schema);
	MemoryContextSwitchTo(caller);
	return digest;
}

static uint64
function_digest(HeapTuple tuple)
{
	return callable_digest(tuple, ((Form_pg_proc) GETSTRUCT(tuple))->pronamespace);
}

static uint64
operator_digest(HeapTuple tuple)
{
	return callable_digest(tuple, ((Form_pg_operator) GETSTRUCT(tuple))->oprnamespace);
}

static uint64
collation_digest(HeapTuple tuple)
{
	return object_digest(tuple, ((Form_pg_collation) GETSTRUCT(tuple))->collnamespace);
}

/*
 * Return a digest of all users' functions, operators, casts and collations.  It also covers which
 * of the schemas with functions or operators the role may use, since a search path skips the
 * others.
 */
static uint64
all_code_digest(Oid role)
{
	static Memo memo;
	uint64 start = catalog_clock();
	uint64 digest;

	if (catalog_changed_since(memo.computed_at, NIL) ||
		catalog_any_function_changed_since(memo.computed_at))
	{
		list_free(code_schemas);
		code_schemas = NIL;
		digest = catalog_sum_user_rows(ProcedureRelationId, ProcedureOidIndexId, function_digest);
		digest += catalog_sum_user_rows(OperatorRelationId, OperatorOidIndexId, operator_digest);
		digest += catalog_sum_user_rows(CastRelationId, CastOidIndexId, catalog_row_contents);
		digest += catalog_sum_user_rows(CollationRelationId, CollationOidIndexId, collation_digest);
		memo = (Memo){digest, start};
	}

	digest = memo.digest;
	foreach_oid(schema, code_schemas)
		if (SearchSysCacheExists1(NAMESPACEOID, ObjectIdGetDatum(schema)) &&
			compat_may_use_schema(schema, role))
			digest += hash_mix(schema);
	return digest;
}

/*
 * RowDigest for pg_type, which includes an enum's labels and a domain's constraints.  Row types and
 * arrays come and go with every table, and are left out.
 */
static uint64
type_digest(HeapTuple tuple)
{
	Form_pg_type type = (Form_pg_type) GETSTRUCT(tuple);
	uint64 digest;

	if (type->typtype == TYPTYPE_COMPOSITE || IsTrueArrayType(type) ||
		(digest = object_digest(tuple, type->typnamespace)) == 0)
		return 0;
	if (type->typtype == TYPTYPE_ENUM)
		digest += catalog_sum(EnumRelationId, EnumTypIdLabelIndexId, Anum_pg_enum_enumtypid,
							  type->oid, catalog_row_contents);
	if (type->typtype == TYPTYPE_DOMAIN)
		digest += catalog_sum(ConstraintRelationId, ConstraintTypidIndexId,
							  Anum_pg_constraint_contypid, type->oid, catalog_row_identity);
	return digest;
}

/* Return a digest of all users' enums, domains, ranges and base types. */
static uint64
all_types_digest(void)
{
	static Memo memo;
	uint64 start = catalog_clock();

	catalog_track_types();
	if (catalog_changed_since(memo.computed_at, NIL) ||
		catalog_any_type_changed_since(memo.computed_at))
		memo = (Memo){catalog_sum_user_rows(TypeRelationId, TypeOidIndexId, type_digest), start};
	return memo.digest;
}

/* RowDigest for pg_type that covers row types too. */
static uint64
any_type_digest(HeapTuple tuple)
{
	Form_pg_type type = (Form_pg_type) GETSTRUCT(tuple);

	return type->typtype == TYPTYPE_COMPOSITE ? object_digest(tuple, type->typnamespace)
											  : type_digest(tuple);
}

/* Return a digest of all users' types, and so of the names of their tables.  It is not cached. */
uint64
definitions_types_digest(void)
{
	return catalog_sum_user_rows(TypeRelationId, TypeOidIndexId, any_type_digest);
}

/* RowDigest for pg_ts_config_map, which includes the dictionary that the row maps to. */
static uint64
mapping_digest(HeapTuple tuple)
{
	Form_pg_ts_config_map map = (Form_pg_ts_config_map) GETSTRUCT(tuple);

	return digest_add(catalog_row_contents(tuple),
					  catalog_object_contents(TSDICTOID, map->mapdict));
}

/* Return a digest of all text search configurations and dictionaries, with their names. */
static uint64
all_search_digest(void)
{
	static const Oid catalogs[] = {TSConfigRelationId, TSConfigMapRelationId,
								   TSDictionaryRelationId};
	static Memo memo;
	uint64 start = catalog_clock();
	uint64 digest = 0;

	if (!catalog_changed_since(memo.computed_at, NIL))
		return memo.digest;
	for (size_t i = 0; i < lengthof(catalogs); i++)
		digest += catalog_sum_all(catalogs[i], catalog_row_contents);
	memo = (Memo){digest, start};
	return digest;
}

/*
 * Return a digest of what one text search configuration or dictionary does.  For InvalidOid, the
 * digest covers all of them, and their names as well.
 */
uint64
definitions_search_digest(Oid object)
{
	if (!OidIsValid(object))
		return all_search_digest();
	return catalog_object_contents(TSDICTOID, object) +
		   catalog_sum(TSConfigMapRelationId, TSConfigMapIndexId, Anum_pg_ts_config_map_mapcfg,
					   object, mapping_digest);
}

/* Return a digest of all that code which runs as this role could use, other than relations. */
uint64
definitions_all_digest(Oid role)
{
	return all_code_digest(role) + all_types_digest() + all_search_digest();
}

/* May a function that takes or returns this type read a text search object? */
bool
definitions_type_is_for_search(Oid type)
{
	return type == REGCONFIGOID || type == REGDICTIONARYOID || type == TSQUERYOID ||
		   type == TSVECTOROID;
}
