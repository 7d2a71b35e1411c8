/*
 * printed.c
 *	  Noticing changes in how values of regclass and similar types are printed.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_ts_config.h"
#include "catalog/pg_ts_dict.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/local.h"
#include "base/sysscan.h"
#include "live/catalog/catalog.h"
#include "live/catalog/printed.h"

/* A catalog of named objects, and the types that print those names. */
typedef struct NameSource
{
	Oid catalog;
	Oid types[3];
	uint64 changed_at;	/* zero until its cache has a callback */
	uint64 computed_at; /* catalog_clock() when the digest was begun */
	uint64 digest;
} NameSource;

static NameSource sources[] = {
	{RelationRelationId, {REGCLASSOID}},
	{TypeRelationId, {REGTYPEOID, REGPROCEDUREOID, REGOPERATOROID}},
	{ProcedureRelationId, {REGPROCOID, REGPROCEDUREOID}},
	{OperatorRelationId, {REGOPEROID, REGOPERATOROID}},
	{CollationRelationId, {REGCOLLATIONOID}},
	{TSConfigRelationId, {REGCONFIGOID}},
	{TSDictionaryRelationId, {REGDICTIONARYOID}},
	{NamespaceRelationId, {REGNAMESPACEOID}},
	{AuthIdRelationId, {REGROLEOID, ACLITEMOID}},
};

static uint64 any_changed_at;

/* Syscache callback for the catalog of a NameSource. */
static void
note_change(Datum source, int cache, uint32 hash)
{
	((NameSource *) DatumGetPointer(source))->changed_at = any_changed_at = catalog_tick();
}

/* Return a digest of an object's OID and qualified name, or zero for a temporary object. */
static uint64
object_digest(Oid catalog, HeapTuple tuple, TupleDesc desc)
{
	AttrNumber in_schema = get_object_attnum_namespace(catalog);
	bool isnull;
	Oid oid = DatumGetObjectId(heap_getattr(tuple, get_object_attnum_oid(catalog), desc, &isnull));
	Name name = DatumGetName(heap_getattr(tuple, get_object_attnum_name(catalog), desc, &isnull));
	Oid schema = catalog == NamespaceRelationId ? oid : InvalidOid;
	const char *schema_name;

	if (in_schema != InvalidAttrNumber)
		schema = DatumGetObjectId(heap_getattr(tuple, in_schema, desc, &isnull));
	if (isAnyTempNamespace(schema))
		return 0;
	schema_name = get_namespace_name(schema);
	return hash_mix(digest_add_string(digest_add_string(oid, NameStr(*name)),
									  schema_name != NULL ? schema_name : ""));
}

/* Return the sum of object_digest() over the source's catalog, from the cache if possible. */
static uint64
source_digest(NameSource *source)
{
	uint64 start = catalog_clock();
	uint64 sum = 0;
	MemoryContext context;
	MemoryContext caller;

	if (source->changed_at == 0)
	{
		CacheRegisterSyscacheCallback(get_object_catcache_oid(source->catalog), note_change,
									  PointerGetDatum(source));
		source->changed_at = start;
	}

	/* Renaming a schema changes the names too, and catalog_changed_since() reports that. */
	if (source->computed_at >= source->changed_at &&
		!catalog_changed_since(source->computed_at, NIL))
		return source->digest;

	context = CHILD_CONTEXT("pushidx names");
	caller = MemoryContextSwitchTo(context);
	foreach_catalog_row(scan, sysscan_begin(source->catalog, InvalidOid, NULL, 0, NULL))
		sum += object_digest(source->catalog, scan.tuple, RelationGetDescr(scan.rel));
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);

	source->computed_at = start;
	return source->digest = sum;
}

/* Return a digest of the names that a value of the type can print as, or zero if there are none. */
uint64
printed_names_digest(Oid type)
{
	List *types = catalog_types_within(NIL, type);
	uint64 digest = 0;

	for (size_t i = 0; i < lengthof(sources); i++)
		for (size_t n = 0; n < lengthof(sources[i].types); n++)
			if (list_member_oid(types, sources[i].types[n]))
				digest += source_digest(&sources[i]);
	return digest;
}

/* Return the schema of that name if the role may use it, and otherwise InvalidOid. */
static Oid
usable_schema(const char *name, Oid role)
{
	Oid schema = name != NULL ? get_namespace_oid(name, true) : InvalidOid;

	return OidIsValid(schema) && compat_may_use_schema(schema, role) ? schema : InvalidOid;
}

/*
 * Return a digest of the schemas whose names are left out when a value is printed for the role.
 * Values are always printed under the default search_path.
 */
uint64
printed_path_digest(Oid role)
{
	return digest_add(usable_schema(GetUserNameFromId(role, true), role),
					  usable_schema("public", role));
}

/* May a printed_names_digest() from that time of the catalog clock have changed? */
bool
printed_names_changed_since(uint64 time)
{
	return time < any_changed_at;
}
