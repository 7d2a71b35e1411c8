/*
 * catalog.c
 *	  Questions about types and functions, and noticing when the answers change.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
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
#include "utils/fmgroids.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/plancache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "base/sqlcall.h"
#include "live/catalog/catalog.h"

typedef struct TrackedRelation
{
	Oid relid;
	uint64 changed_at;
} TrackedRelation;

static HTAB *tracked;
static HTAB *tracked_keys; /* their hash values in the syscaches */
static uint64 ticks = 1;
static uint64 all_changed_at = 1;
static uint64 any_function_changed_at = 1;
static uint64 any_type_changed_at = 1;
static bool tracking_types;

static void
note_other_change(Datum arg, int cache, uint32 hash)
{
	all_changed_at = ++ticks;
}

/* A hash of zero means that the cache was reset. */
static void
note_key_change(Datum arg, int cache, uint32 hash)
{
	if (hash == 0 || hash_search(tracked_keys, &hash, HASH_FIND, NULL) != NULL)
		all_changed_at = ++ticks;
}

/*
 * The server keeps a cached plan when a new object shadows one that the plan uses.  A session
 * ends some day, but a worker would go on for all subscribers under the old meaning.
 */
static void
drop_worker_plans(void)
{
	if (MyBgworkerEntry != NULL)
		ResetPlanCache();
}

static void
note_function_change(Datum arg, int cache, uint32 hash)
{
	any_function_changed_at = ++ticks;
	note_key_change(arg, cache, hash);
	drop_worker_plans();
}

static void
note_type_change(Datum arg, int cache, uint32 hash)
{
	note_key_change(arg, cache, hash);
	if (!tracking_types)
		return;
	any_type_changed_at = ++ticks;
	drop_worker_plans();
}

static void
note_relation_change(Datum arg, Oid relid)
{
	TrackedRelation *entry;

	if (!OidIsValid(relid))
		all_changed_at = ++ticks;
	else if ((entry = hash_search(tracked, &relid, HASH_FIND, NULL)) != NULL)
		entry->changed_at = ++ticks;
}

uint64
catalog_clock(void)
{
	static const int caches[] = {AUTHOID,	  AUTHMEMROLEMEM, CASTSOURCETARGET, COLLOID,
								 DATABASEOID, ENUMOID,		  NAMESPACEOID,		OPEROID,
								 TSCONFIGMAP, TSCONFIGOID,	  TSDICTOID};
	static const int keyed_caches[] = {ATTNAME, RELNAMENSP, TYPENAMENSP};

	if (tracked == NULL)
	{
		HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(TrackedRelation)};

		tracked_keys =
			hash_create("pushidx catalog keys", 64,
						&(HASHCTL){.keysize = sizeof(uint32), .entrysize = sizeof(uint32)},
						HASH_ELEM | HASH_BLOBS);
		tracked = hash_create("pushidx relations", 64, &control, HASH_ELEM | HASH_BLOBS);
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

uint64
catalog_tick(void)
{
	return ++ticks;
}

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

void
catalog_track_key(int cache, Datum first, Datum second)
{
	uint32 hash = GetSysCacheHashValue2(cache, first, second);

	(void) catalog_clock();
	(void) hash_search(tracked_keys, &hash, HASH_ENTER, NULL);
}

void
catalog_track_function(Oid function)
{
	catalog_track_key(PROCOID, ObjectIdGetDatum(function), 0);
}

void
catalog_track_types(void)
{
	tracking_types = true;
}

bool
catalog_any_type_changed_since(uint64 time)
{
	return time < any_type_changed_at;
}

bool
catalog_any_function_changed_since(uint64 time)
{
	return time < any_function_changed_at;
}

bool
catalog_changed_since(uint64 time, List *relids)
{
	ListCell *cell;

	if (time == ticks)
		return false;
	if (time < all_changed_at)
		return true;
	foreach(cell, relids)
	{
		TrackedRelation *entry = hash_search(tracked, &lfirst_oid(cell), HASH_FIND, NULL);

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

/* The typcache would lock the relation, which can be a table. */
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

/* Add to a list of OIDs this type and each one that it is built from. */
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

/* Is there a row type anywhere in it? */
bool
catalog_type_has_fields(Oid type)
{
	ListCell *cell;

	foreach(cell, catalog_types_within(NIL, type))
		if (type_is_rowtype(lfirst_oid(cell)))
			return true;
	return false;
}

/* A digest of all that decides how a stored value of the type is read. */
uint64
catalog_type_layout(Oid type)
{
	uint64 digest = type;
	ListCell *cell;

	foreach(cell, catalog_types_within(NIL, type))
	{
		Oid relid = get_typ_typrelid(lfirst_oid(cell));
		TupleDesc fields = OidIsValid(relid) ? copy_fields(relid) : NULL;

		for (int i = 0; fields != NULL && i < fields->natts; i++)
			digest = digest_add(digest, TupleDescAttr(fields, i)->atttypid);
	}
	return digest;
}

/* The user's cast that to_json() may call for this type, if there is one. */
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
 * Stands for one version of a catalog row, but not for each that one transaction makes.  Summing
 * these makes order irrelevant.  It is part of a stored format; see Template.stored_digest.
 */
uint64
catalog_row_version(Oid oid, HeapTuple tuple)
{
	return hash_mix((uint64) oid << 32 | HeapTupleHeaderGetRawXmin(tuple->t_data));
}

/* Stands for one version of a catalog row, and for what it holds.  A TOASTed value counts by its
 * pointer. */
uint64
catalog_row_contents(HeapTuple tuple)
{
	return hash_bytes_extended((unsigned char *) GETSTRUCT(tuple),
							   tuple->t_len - tuple->t_data->t_hoff,
							   HeapTupleHeaderGetRawXmin(tuple->t_data));
}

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

/* The index and the key may be missing. */
static uint64
sum_rows(Oid catalog, Oid index, ScanKey key, RowDigest row_digest)
{
	Relation rel = table_open(catalog, AccessShareLock);
	SysScanDesc scan = systable_beginscan(rel, index, OidIsValid(index), NULL, key != NULL, key);
	uint64 sum = 0;
	HeapTuple tuple;

	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
		sum += row_digest(tuple);
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	return sum;
}

uint64
catalog_sum(Oid catalog, Oid index, AttrNumber column, Oid oid, RowDigest row_digest)
{
	ScanKeyData key;

	ScanKeyInit(&key, column, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(oid));
	return sum_rows(catalog, index, &key, row_digest);
}

uint64
catalog_sum_user_rows(Oid catalog, Oid oid_index, RowDigest row_digest)
{
	ScanKeyData key;

	ScanKeyInit(&key, 1, BTGreaterEqualStrategyNumber, F_OIDGE,
				ObjectIdGetDatum(FirstNormalObjectId));
	return sum_rows(catalog, oid_index, &key, row_digest);
}

uint64
catalog_sum_all(Oid catalog, RowDigest row_digest)
{
	return sum_rows(catalog, InvalidOid, NULL, row_digest);
}

static uint64
own_row_version(HeapTuple tuple)
{
	return catalog_row_version(*(Oid *) GETSTRUCT(tuple), tuple);
}

/* Covers a catalog's rows that have this OID in a column.  Their first column is their own OID. */
uint64
catalog_rows_digest(Oid catalog, Oid index, AttrNumber column, Oid oid)
{
	return catalog_sum(catalog, index, column, oid, own_row_version);
}

/* Covers all that decides how a value of the type looks in JSON. */
uint64
catalog_type_digest(Oid type)
{
	uint64 digest = 0;
	ListCell *cell;

	foreach(cell, catalog_types_within(NIL, type))
	{
		Oid part = lfirst_oid(cell);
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

/* False if it has been dropped. */
bool
catalog_function_is_procedural(Oid function)
{
	Oid language = GetSysCacheOid1(PROCOID, Anum_pg_proc_prolang, ObjectIdGetDatum(function));

	return OidIsValid(language) && language != INTERNALlanguageId && language != ClanguageId;
}

/* Unlike the server's functions, and an extension's compiled ones, it may be replaced any day. */
bool
catalog_function_is_user_defined(Oid function)
{
	return !catalog_is_builtin(function) &&
		   (catalog_function_is_procedural(function) ||
			!OidIsValid(getExtensionOfObject(ProcedureRelationId, function)));
}

/* Covers what a compiled function runs and how, but not who may call it. */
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

static uint64
user_function_version(HeapTuple tuple)
{
	Oid schema = ((Form_pg_proc) GETSTRUCT(tuple))->pronamespace;

	if (isAnyTempNamespace(schema) || sql_schema_is_ours(schema))
		return 0;
	return own_row_version(tuple);
}

/*
 * Covers every function that is neither built in nor pushidx's.  The server does not record which
 * functions a body calls, so code that runs one has to depend on them all.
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
