/*
 * key_set.c
 *	  Telling apart the values of some columns with a single expression.
 *
 * Where it can, the key is the column itself, so that the table's index and a plain guard apply.
 * Otherwise it is a call of row_digest(), which this file also defines.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/cryptohash.h"
#include "common/sha2.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"
#include "utils/uuid.h"

#include "base/compat.h"
#include "base/expr.h"
#include "base/sqlcall.h"
#include "live/lookup/key_set.h"

/* A column with a value of more bytes than this is kept as digests, which take less room. */
#define MAX_PLAIN_BYTES 256

/* How row_digest() reads one of its arguments. */
typedef struct Storage
{
	int16 typlen;
	bool typbyval;
} Storage;

PG_FUNCTION_INFO_V1(pushidx_row_digest);

static void
check_hashing(pg_cryptohash_ctx *hash, int status)
{
	if (status < 0)
		elog(ERROR, "could not compute a digest: %s", pg_cryptohash_error(hash));
}

/* Append a value's length, or -1 for NULL, and then its image. */
static void
append_image(StringInfo images, NullableDatum value, Storage storage)
{
	const char *data = DatumGetPointer(value.value);
	int32 length = value.isnull ? -1 : storage.typlen;
	Datum stored;

	if (!value.isnull && storage.typbyval)
	{
		store_att_byval(&stored, value.value, storage.typlen);
		data = (const char *) &stored;
	}
	else if (!value.isnull && storage.typlen == -1)
	{
		const struct varlena *flat = PG_DETOAST_DATUM_PACKED(value.value);

		data = VARDATA_ANY(flat);
		length = VARSIZE_ANY_EXHDR(flat);
	}
	else if (!value.isnull && storage.typlen == -2)
		length = strlen(data);
	appendBinaryStringInfo(images, (const char *) &length, sizeof(length));
	if (length > 0)
		appendBinaryStringInfo(images, data, length);
}

/* Return the Storage of each argument of a call, which is looked up only once. */
static const Storage *
describe_arguments(FunctionCallInfo fcinfo)
{
	Storage *storage = fcinfo->flinfo->fn_extra;

	if (storage != NULL)
		return storage;
	storage = MemoryContextAlloc(fcinfo->flinfo->fn_mcxt, PG_NARGS() * sizeof(Storage));
	for (int i = 0; i < PG_NARGS(); i++)
		get_typlenbyval(get_fn_expr_argtype(fcinfo->flinfo, i), &storage[i].typlen,
						&storage[i].typbyval);
	return fcinfo->flinfo->fn_extra = storage;
}

/*
 * row_digest(VARIADIC "any"): 128 bits of the SHA-256 of the arguments' images.  The hash must be a
 * strong one, since a row whose digest equals that of a visible row is taken to be visible too.
 */
Datum
pushidx_row_digest(PG_FUNCTION_ARGS)
{
	const Storage *storage = describe_arguments(fcinfo);
	uint8 *digest = palloc(PG_SHA256_DIGEST_LENGTH);
	StringInfoData images;
	pg_cryptohash_ctx *hash;

	initStringInfo(&images);
	for (int i = 0; i < PG_NARGS(); i++)
		append_image(&images, fcinfo->args[i], storage[i]);

	hash = pg_cryptohash_create(PG_SHA256);
	check_hashing(hash, pg_cryptohash_init(hash));
	check_hashing(hash, pg_cryptohash_update(hash, (const uint8 *) images.data, images.len));
	check_hashing(hash, pg_cryptohash_final(hash, digest, PG_SHA256_DIGEST_LENGTH));
	pg_cryptohash_free(hash);
	pfree(images.data);
	PG_RETURN_UUID_P((pg_uuid_t *) digest);
}

/*
 * If a column's values are equal only when their images are, return the type to compare them as.
 * Otherwise return InvalidOid.
 */
static Oid
plain_type(Node *column)
{
	Oid type = getBaseType(exprType(column));
	Oid collation = exprCollation(column);

	switch (type)
	{
		case BOOLOID:
		case BYTEAOID:
		case DATEOID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case OIDOID:
		case TIMEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
		case UUIDOID:
			return type;
		case TEXTOID:
		case VARCHAROID:
			return OidIsValid(collation) && get_collation_isdeterministic(collation) ? TEXTOID
																					 : InvalidOid;
		default:
			return type_is_enum(type) ? type : InvalidOid;
	}
}

static bool
has_long_value(const Rows *values)
{
	for (int i = 0; TupleDescAttr(values->desc, 0)->attlen == -1 && i < values->count; i++)
		if (!rows_is_null(values, i, 0) &&
			datumGetSize(rows_value(values, i, 0), false, -1) > MAX_PLAIN_BYTES)
			return true;
	return false;
}

/* Make a call of row_digest().  Columns that one call has no room for go into a nested call. */
static Node *
make_digest(List *columns)
{
	if (list_length(columns) > FUNC_MAX_ARGS)
		columns = lappend(list_truncate(list_copy(columns), FUNC_MAX_ARGS - 1),
						  make_digest(list_copy_tail(columns, FUNC_MAX_ARGS - 1)));
	return (Node *) makeFuncExpr(sql_function("row_digest"), UUIDOID, columns, InvalidOid,
								 InvalidOid, COERCE_EXPLICIT_CALL);
}

/* Return the key for a List of columns, given the values that they have at present. */
Node *
key_set_choose_key(List *columns, const Rows *values)
{
	Node *column = linitial(columns);
	Oid type = list_length(columns) == 1 ? plain_type(column) : InvalidOid;

	if (!OidIsValid(type) || has_long_value(values))
		return make_digest(columns);
	if (type == exprType(column))
		return column;
	return (Node *) makeRelabelType((Expr *) column, type, -1, exprCollation(column),
									COERCE_IMPLICIT_CAST);
}

/* Make an empty set for the values of a key, in the current memory context. */
KeySet
key_set_begin(Node *key)
{
	return (KeySet){initArrayResult(exprType(key), CurrentMemoryContext, false)};
}

/* Add a copy of a value that the set does not have yet. */
void
key_set_add(KeySet *set, Datum value, bool isnull)
{
	set->has_null |= isnull;
	if (!isnull)
		(void) accumArrayResult(set->values, value, false, set->values->element_type,
								set->values->mcontext);
}

static int
compare_keys(const void *a, const void *b, void *context)
{
	const ArrayBuildState *values = context;

	return rows_compare_values(*(const Datum *) a, *(const Datum *) b, values->typbyval,
							   values->typlen);
}

/* Return a condition that is true if the key is in the set, and false or NULL otherwise. */
Node *
key_set_test(KeySet *set, Node *key)
{
	ArrayBuildState *values = set->values;
	Oid equality = lookup_type_cache(exprType(key), TYPECACHE_EQ_OPR)->eq_opr;
	ScalarArrayOpExpr *any;

	qsort_interruptible(values->dvalues, values->nelems, sizeof(Datum), compare_keys, values);
	any = expr_any(equality, exprCollation(key), key,
				   makeConst(get_array_type(exprType(key)), -1, exprCollation(key), -1,
							 makeArrayResult(values, CurrentMemoryContext), false, false));
	if (!set->has_null)
		return (Node *) any;
	return (Node *) make_orclause(list_make2(any, expr_null_test((Expr *) key, IS_NULL)));
}
