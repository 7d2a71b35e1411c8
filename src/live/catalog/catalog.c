/*
 * catalog.c
 *	  Looking up types and functions in the catalog, and noticing when they change.
 */
#include "postgres.h"

#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_enum.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "parser/parse_coerce.h"
#include "postmaster/bgworker.h"
#include "utils/datum.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/plancache.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/local.h"
#include "base/sqlcall.h"
#include "base/sysscan.h"
#include "live/catalog/catalog.h"

/* A relation whose invalidations advance the catalog clock. */
typedef struct TrackedRelation
{
	Oid relid;
	uint64 changed_at; /* the clock at its last invalidation, or zero */
} TrackedRelation;

static HTAB *tracked;	   /* of TrackedRelation */
static HTAB *tracked_keys; /* hash values of the tracked syscache keys */

/* The clock, and its value at the last change of each sort. */
static uint64 ticks = 1;
static uint64 all_changed_at = 1;
static uint64 any_function_changed_at = 1;
static uint64 any_type_changed_at = 1;
static bool tracking_types;

/* Syscache callback for the catalogs in which every change counts. */
static void
note_other_change(Datum arg, int cache, uint32 hash)
{
	all_changed_at = ++ticks;
}

/* Syscache callback for tracked keys.  A hash of zero means that the whole cache was reset. */
static void
note_key_change(Datum arg, int cache, uint32 hash)
{
	if (hash == 0 || hash_search(tracked_keys, &hash, HASH_FIND, NULL) != NULL)
		all_changed_at = ++ticks;
}

/*
 * Invalidate the cached plans, if this is a background worker.
 *
 * The server keeps a cached plan when a new object shadows one that the plan uses.  A session ends
 * some day, but a worker would go on serving all subscribers under the name's old meaning.
 */
static void
drop_worker_plans(void)
{
	if (MyBgworkerEntry != NULL)
		ResetPlanCache();
}

/* Syscache callback for pg_proc. */
static void
note_function_change(Datum arg, int cache, uint32 hash)
{
	any_function_changed_at = ++ticks;
	note_key_change(arg, cache, hash);
	drop_worker_plans();
}

/* Syscache callback for pg_type. */
static void
note_type_change(Datum arg, int cache, uint32 hash)
{
	note_key_change(arg, cache, hash);
	if (!tracking_types)
		return;
	any_type_changed_at = ++ticks;
	drop_worker_plans();
}

/* Relcache callback.  An invalid OID means that the whole cache was reset. */
static void
note_relation_change(Datum arg, Oid relid)
{
	TrackedRelation *entry;

	if (!OidIsValid(relid))
		all_changed_at = ++ticks;
	else if ((entry = hash_search(tracked, &relid, HASH_FIND, NULL)) != NULL)
		entry->changed_at = ++ticks;
}

/*
 * Return the present value of the catalog clock, which is never zero.
 *
 * The clock advances when a database, role, schema, function, operator, cast, collation, enum or
 * text search object may have changed, or anything that was passed to a catalog_track function.
 * The first call registers the callbacks.
 */
uint64
catalog_clock(void)
{
	static const int caches[] = {AUTHOID,	  AUTHMEMROLEMEM, CASTSOURCETARGET, COLLOID,
								 DATABASEOID, ENUMOID,		  LANGOID,			NAMESPACEOID,
								 OPEROID,	  TSCONFIGMAP,	  TSCONFIGOID,		TSDICTOID};
	static const int keyed_caches[] = {ATTNAME, ATTNUM, RELNAMENSP, TYPENAMENSP};

	if (tracked == NULL)
	{
		tracked_keys = HASH_CREATE("pushidx catalog keys", 64, uint32, uint32, TopMemoryContext);
		tracked = HASH_CREATE("pushidx relations", 64, Oid, TrackedRelation, TopMemoryContext);
		CacheRegisterRelcacheCallback(note_relation_change, 0);
		CacheRegisterSyscacheCallback(PROCOID, note_function_change, 0);
		CacheRegisterSyscacheCallback(TYPEOID, note_type_change, 0);
		for (size_t i = 0; i < lengthof(keyed_caches); i++)
			CacheRegisterSyscacheCallback(keyed_caches[i], note_key_change, 0);
		for (size_t i = 0; i < lengthof(caches); i++)
			CacheRegisterSyscacheCallback(caches[i], note_other_change, 0);
	}
	return ticks;
}

/*
 * Advance the clock and return it.  This is for modules with invalidation callbacks of their own.
 */
uint64
catalog_tick(void)
{
	return ++ticks;
}

/* From now on, have changes to the relation advance the clock. */
void
catalog_track(Oid relid)
{
	TrackedRelation *entry;
	bool found;

	(void) catalog_clock();
	entry = hash_search(tracked, &relid, HASH_ENTER, &found);
	if (!found)
		entry->changed_at = 0;
}

/*
 * From now on, have changes to one syscache key advance the clock, whether or not a row has that
 * key yet.  The key is the OID of a function or type, the name of a relation, column or type, or a
 * column's number.
 */
void
catalog_track_key(int cache, Datum first, Datum second)
{
	uint32 hash = GetSysCacheHashValue2(cache, first, second);

	(void) catalog_clock();
	(void) hash_search(tracked_keys, &hash, HASH_ENTER, NULL);
}

/*
 * List copies of the Form_pg_attributes of a relation's columns, without those that were dropped.
 * From now on, have changes to that list advance the clock.
 */
List *
catalog_track_columns(Oid relid)
{
	List *columns = NIL;

	/* A column that is added takes the next number, which is tracked too. */
	for (AttrNumber attnum = 1;; attnum++)
	{
		HeapTuple tuple;

		catalog_track_key(ATTNUM, ObjectIdGetDatum(relid), Int16GetDatum(attnum));
		tuple = SearchSysCacheCopy2(ATTNUM, ObjectIdGetDatum(relid), Int16GetDatum(attnum));
		if (!HeapTupleIsValid(tuple))
			return columns;
		if (!((Form_pg_attribute) GETSTRUCT(tuple))->attisdropped)
			columns = lappend(columns, GETSTRUCT(tuple));
	}
}

/* From now on, have catalog_changed_since() report changes to this function. */
void
catalog_track_function(Oid function)
{
	catalog_track_key(PROCOID, ObjectIdGetDatum(function), 0);
}

/*
 * From now on, have changes to any type advance the clock.  Every new table makes types, so types
 * are not tracked until a caller needs that.
 */
void
catalog_track_types(void)
{
	tracking_types = true;
}

/*
 * May any type have changed since that time?  This knows only of changes after
 * catalog_track_types().
 */
bool
catalog_any_type_changed_since(uint64 time)
{
	return time < any_type_changed_at;
}

/* May any function, tracked or not, have changed since that time? */
bool
catalog_any_function_changed_since(uint64 time)
{
	return time < any_function_changed_at;
}

/*
 * May anything that catalog_clock() follows have changed since that time?  Of relations, only those
 * in "relids" count, and they must be tracked.  Of functions and types, only the tracked ones
 * count.
 */
bool
catalog_changed_since(uint64 time, List *relids)
{
	if (time == ticks)
		return false;
	if (time < all_changed_at)
		return true;
	foreach_oid(relid, relids)
	{
		TrackedRelation *entry = hash_search(tracked, &relid, HASH_FIND, NULL);

		if (time < entry->changed_at)
			return true;
	}
	return false;
}

uint64
digest_add_bytes(uint64 digest, const void *data, int size)
{
	return digest_add(digest, hash_bytes_extended(data, size, 0));
}

uint64
digest_add_string(uint64 digest, const char *string)
{
	return digest_add_bytes(digest, string, strlen(string));
}

/*
 * Return a copy of the tuple descriptor of a row type's relation, and track the relation.  The
 * typcache is no use here: it would lock the relation, which can be a user's table.
 */
static TupleDesc
copy_fields(Oid relid)
{
	Relation rel;
	TupleDesc fields;

	catalog_track(relid);
	rel = RelationIdGetRelation(relid);
	if (rel == NULL)
		elog(ERROR, "could not open relation with OID %u", relid);
	fields = CreateTupleDescCopy(RelationGetDescr(rel));
	RelationClose(rel);
	return fields;
}

/* Add to a list of OIDs this type and, recursively, each type that it is built from. */
List *
catalog_types_within(List *types, Oid type)
{
	check_stack_depth();
	if (!OidIsValid(type) || list_member_oid(types, type))
		return types;
	types = lappend_oid(types, type);

	switch (get_typtype(type))
	{
		case TYPTYPE_DOMAIN:
			return catalog_types_within(types, getBaseType(type));
		case TYPTYPE_RANGE:
			return catalog_types_within(types, get_range_subtype(type));
		case TYPTYPE_MULTIRANGE:
			return catalog_types_within(types, get_multirange_range(type));
		case TYPTYPE_COMPOSITE:
		{
			TupleDesc fields = copy_fields(get_typ_typrelid(type));

			for (int i = 0; i < fields->natts; i++)
				types = catalog_types_within(types, TupleDescAttr(fields, i)->atttypid);
			return types;
		}
		default:
			return catalog_types_within(types, get_element_type(type));
	}
}

/* Is the type a row type, or built from one at any depth? */
bool
catalog_type_has_fields(Oid type)
{
	foreach_oid(part, catalog_types_within(NIL, type))
		if (type_is_rowtype(part))
			return true;
	return false;
}

/* Return a digest of all that decides how a stored value of the type is taken apart. */
uint64
catalog_type_layout(Oid type)
{
	uint64 digest = type;

	foreach_oid(part, catalog_types_within(NIL, type))
	{
		Oid relid = get_typ_typrelid(part);
		TupleDesc fields = OidIsValid(relid) ? copy_fields(relid) : NULL;

		for (int i = 0; fields != NULL && i < fields->natts; i++)
			digest = digest_add(digest, TupleDescAttr(fields, i)->atttypid);
	}
	return digest;
}

/* Return the function of a user's cast that to_json() may call for this type, or InvalidOid. */
Oid
catalog_json_cast(Oid type)
{
	Oid function;

	if (type >= FirstNormalObjectId && get_typtype(type) != TYPTYPE_DOMAIN &&
		find_coercion_pathway(JSONOID, type, COERCION_EXPLICIT, &function) == COERCION_PATH_FUNC)
		return function;
	return InvalidOid;
}

/*
 * Return a digest of an OID and of the transaction that wrote the row.  Two versions of a row that
 * one transaction made have the same digest.  This digest is stored.
 */
uint64
catalog_row_version(Oid oid, HeapTuple tuple)
{
	return hash_mix((uint64) oid << 32 | HeapTupleHeaderGetRawXmin(tuple->t_data));
}

/*
 * Return a digest of a catalog row's bytes and of the transaction that wrote it.  Unlike
 * catalog_row_version(), this tells apart the versions that one transaction made.  Of a TOASTed
 * value, only the pointer counts.
 */
uint64
catalog_row_contents(HeapTuple tuple)
{
	return hash_bytes_extended((unsigned char *) GETSTRUCT(tuple),
							   tuple->t_len - tuple->t_data->t_hoff,
							   HeapTupleHeaderGetRawXmin(tuple->t_data));
}

/*
 * Return a digest of a row's OID.  That suits a domain's constraint, whose condition never changes,
 * and whose row can be updated with no invalidation of the domain.
 */
uint64
catalog_row_identity(HeapTuple tuple)
{
	return hash_mix(*(Oid *) GETSTRUCT(tuple));
}

/* Return catalog_row_contents() of the row that a syscache has for the OID, or zero if none. */
uint64
catalog_object_contents(int cache, Oid oid)
{
	HeapTuple tuple = SearchSysCache1(cache, ObjectIdGetDatum(oid));
	uint64 digest;

	if (!HeapTupleIsValid(tuple))
		return 0;
	digest = catalog_row_contents(tuple);
	ReleaseSysCache(tuple);
	return digest;
}

/* Sum the digests of the rows of a scan that has just begun, and end the scan. */
static uint64
sum_rows(CatalogScan rows, RowDigest row_digest)
{
	uint64 sum = 0;

	foreach_catalog_row(scan, rows)
		sum += row_digest(scan.tuple);
	return sum;
}

/* Sum the digests of a catalog's rows that have this OID in the column. */
uint64
catalog_sum(Oid catalog, Oid index, AttrNumber column, Oid oid, RowDigest row_digest)
{
	return sum_rows(sysscan_by_oid(catalog, index, column, oid, NULL), row_digest);
}

/* Begin a scan of the rows made after initdb, in a catalog whose first column is the OID. */
CatalogScan
catalog_scan_user_rows(Oid catalog, Oid oid_index)
{
	ScanKeyData key;

	ScanKeyInit(&key, 1, BTGreaterEqualStrategyNumber, F_OIDGE,
				ObjectIdGetDatum(FirstNormalObjectId));
	return sysscan_begin(catalog, oid_index, NULL, 1, &key);
}

/* Sum the digests of those rows. */
uint64
catalog_sum_user_rows(Oid catalog, Oid oid_index, RowDigest row_digest)
{
	return sum_rows(catalog_scan_user_rows(catalog, oid_index), row_digest);
}

/* Sum the digests of all of a catalog's rows. */
uint64
catalog_sum_all(Oid catalog, RowDigest row_digest)
{
	return sum_rows(sysscan_begin(catalog, InvalidOid, NULL, 0, NULL), row_digest);
}

static uint64
own_row_version(HeapTuple tuple)
{
	return catalog_row_version(*(Oid *) GETSTRUCT(tuple), tuple);
}

/*
 * Sum catalog_row_version() over the rows that have this OID in the column.  The catalog's first
 * column must be each row's own OID.  This digest is stored.
 */
uint64
catalog_rows_digest(Oid catalog, Oid index, AttrNumber column, Oid oid)
{
	return catalog_sum(catalog, index, column, oid, own_row_version);
}

/*
 * Return a digest of all that decides how a value of the type looks in JSON: its component types,
 * their casts to json, enum labels and the names of fields.  This digest is stored for a bind_on
 * column.
 */
uint64
catalog_type_digest(Oid type)
{
	uint64 digest = 0;

	foreach_oid(part, catalog_types_within(NIL, type))
	{
		Oid relid = get_typ_typrelid(part);
		Oid cast = catalog_json_cast(part);

		digest = digest_add(digest_add(digest, part), cast);
		if (OidIsValid(cast))
			digest = digest_add(digest, catalog_functions_digest());
		if (type_is_enum(part))
			digest = digest_add(digest, catalog_rows_digest(EnumRelationId, EnumTypIdLabelIndexId,
															Anum_pg_enum_enumtypid, part));
		if (OidIsValid(relid))
		{
			TupleDesc fields = copy_fields(relid);

			for (int i = 0; i < fields->natts; i++)
				digest = digest_add_string(digest, NameStr(TupleDescAttr(fields, i)->attname));
		}
	}
	return digest;
}

/* RowDigest for pg_enum. */
static uint64
label_digest(HeapTuple tuple)
{
	Form_pg_enum label = (Form_pg_enum) GETSTRUCT(tuple);

	return digest_add_string(label->oid, NameStr(label->enumlabel));
}

/* Likewise, but a row that is no update of another still has the name that its OID always had. */
static uint64
renamed_label_digest(HeapTuple tuple)
{
	return (tuple->t_data->t_infomask & HEAP_UPDATED) != 0 ? label_digest(tuple) : 0;
}

/*
 * Return a digest of an enum's labels, or zero for another type.  Renaming a label changes it.
 * Adding one, which changes no value, does so only with "counts_new", or when the server has to
 * renumber the others.
 */
uint64
catalog_labels_digest(Oid type, bool counts_new)
{
	if (!type_is_enum(type))
		return 0;
	return catalog_sum(EnumRelationId, EnumTypIdLabelIndexId, Anum_pg_enum_enumtypid, type,
					   counts_new ? label_digest : renamed_label_digest);
}

/*
 * Return a digest of how the existing values of a type look in JSON, leaving aside what its casts
 * to json do.  Unlike catalog_type_digest(), it is never stored.
 */
uint64
catalog_values_digest(Oid type)
{
	uint64 digest = 0;

	foreach_oid(part, catalog_types_within(NIL, type))
	{
		Oid relid = get_typ_typrelid(part);
		TupleDesc fields = OidIsValid(relid) ? copy_fields(relid) : NULL;

		digest = digest_add(digest, part == VARCHAROID ? TEXTOID : part);
		digest = digest_add(digest, catalog_json_cast(part));
		digest = digest_add(digest, catalog_labels_digest(part, false));
		for (int i = 0; fields != NULL && i < fields->natts; i++)
			digest = digest_add_string(digest, NameStr(TupleDescAttr(fields, i)->attname));
	}
	return digest;
}

/*
 * Is the function written in SQL or a procedural language, rather than in C?  Returns false if the
 * function has been dropped.
 */
bool
catalog_function_is_procedural(Oid function)
{
	Oid language = GetSysCacheOid1(PROCOID, Anum_pg_proc_prolang, ObjectIdGetDatum(function));

	return OidIsValid(language) && language != INTERNALlanguageId && language != ClanguageId;
}

/*
 * Is this a function that its owner may replace at any time?  That is every function except the
 * server's own and the C functions that belong to an extension.
 */
bool
catalog_function_is_user_defined(Oid function)
{
	return !catalog_is_builtin(function) &&
		   (catalog_function_is_procedural(function) ||
			!OidIsValid(getExtensionOfObject(ProcedureRelationId, function)));
}

/*
 * Return a digest of what a C function runs, as whom and under which settings, or zero if it has
 * been dropped.  The digest does not cover who may call the function.
 */
uint64
catalog_compiled_digest(Oid function)
{
	static const AttrNumber varlenas[] = {Anum_pg_proc_prosrc, Anum_pg_proc_probin,
										  Anum_pg_proc_proconfig};
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Form_pg_proc form;
	uint64 digest;

	if (!HeapTupleIsValid(tuple))
		return 0;
	form = (Form_pg_proc) GETSTRUCT(tuple);
	digest = digest_add(form->proisstrict, form->prosecdef ? form->proowner : InvalidOid);
	for (size_t i = 0; i < lengthof(varlenas); i++)
	{
		bool isnull;
		Datum value = SysCacheGetAttr(PROCOID, tuple, varlenas[i], &isnull);

		digest = digest_add(digest, isnull ? 0 : datum_image_hash(value, false, -1));
	}
	ReleaseSysCache(tuple);
	return digest;
}

/* RowDigest for pg_proc that leaves out temporary functions and pushidx's own. */
static uint64
user_function_version(HeapTuple tuple)
{
	Oid schema = ((Form_pg_proc) GETSTRUCT(tuple))->pronamespace;

	if (isAnyTempNamespace(schema) || sql_schema_is_ours(schema))
		return 0;
	return own_row_version(tuple);
}

/*
 * Return a digest of every function that is neither built in, temporary nor pushidx's.  The server
 * does not record which functions a body calls, so whatever runs a body has to depend on them all.
 * This digest is stored.
 */
uint64
catalog_functions_digest(void)
{
	static uint64 digest;
	static uint64 computed_at;
	uint64 start = catalog_clock();

	if (!catalog_changed_since(computed_at, NIL) &&
		!catalog_any_function_changed_since(computed_at))
		return digest;
	digest = catalog_sum_user_rows(ProcedureRelationId, ProcedureOidIndexId, user_function_version);
	computed_at = start;
	return digest;
}
