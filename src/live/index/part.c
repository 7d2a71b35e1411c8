/*
 * part.c
 *	  Making the parts of shapes, and hashing values for them.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "lib/qunique.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "live/catalog/catalog.h"
#include "live/filter/tree.h"
#include "live/index/part.h"

/* Leave out the casts that change no bytes, such as that from varchar[] to text[]. */
static Node *
strip_relabeling(Node *expr, PartKind kind)
{
	for (;;)
	{
		ArrayCoerceExpr *cast = (ArrayCoerceExpr *) expr;

		if (IsA(expr, RelabelType))
			expr = (Node *) ((RelabelType *) expr)->arg;
		else if (kind == PART_ELEMENT && IsA(expr, ArrayCoerceExpr) &&
				 IsA(strip_relabeling((Node *) cast->elemexpr, PART_EQUAL), CaseTestExpr))
			expr = (Node *) cast->arg;
		else
			return expr;
	}
}

/* Make a part that reads "expr".  "how" has the kind, and the fields that the kind uses. */
ShapePart *
part_make(Node *expr, ShapePart how)
{
	ShapePart *part = palloc(sizeof(ShapePart));

	*part = how;
	part->expr = expr = strip_relabeling(expr, how.kind);
	part->attnum = IsA(expr, Var) ? ((Var *) expr)->varattno : 0;
	part->column_type = IsA(expr, Var) ? exprType(expr) : InvalidOid;
	part->id = hash_bytes_extended((const unsigned char *) part, offsetof(ShapePart, id), 0);
	if (!IsA(expr, Var))
		part->id = digest_add_string(part->id, tree_to_text(expr));
	return part;
}

/* Return the trust (see sandbox/trust.h) of computing the part for a row. */
Trust
part_trust(const ShapePart *part)
{
	Trust trust = trust_expression(part->expr);

	/*
	 * Hashing an array or a range looks up its elements' functions, which can fail, and a user's
	 * collation can be dropped.  A document can be too deep, or have too many tokens.
	 */
	if (part->function == F_HASH_ARRAY_EXTENDED || part->function == F_HASH_RANGE_EXTENDED ||
		part->function == F_HASH_MULTIRANGE_EXTENDED || part->collation >= FirstNormalObjectId ||
		part->kind == PART_ORDER_MAP || part->kind == PART_VECTOR || part->kind == PART_TOKENS)
		return Max(trust, TRUST_BUILTIN);
	return trust;
}

/*
 * Is the part "basic": a plain column in its own collation, and not a vector?  A table can have
 * only a few such parts, so no quota limits them.
 */
bool
part_is_basic(const ShapePart *part)
{
	return part->attnum != 0 && part->kind != PART_VECTOR &&
		   (!OidIsValid(part->collation) || part->collation == exprCollation(part->expr));
}

/*
 * May a guard call this function?  It may if the function is built in or written in C, since only a
 * superuser can declare such a function.
 */
bool
part_can_call(Oid function)
{
	return catalog_is_builtin(function) || !catalog_function_is_procedural(function);
}

/*
 * Do the type, and all types within it, have hash or comparison functions that guards can use?
 * "support" is TYPECACHE_HASH_EXTENDED_PROC or TYPECACHE_CMP_PROC.
 */
static bool
has_support(Oid type, Oid collation, int support)
{
	bool hashing = support == TYPECACHE_HASH_EXTENDED_PROC;

	if (!OidIsValid(collation) && type_is_collatable(type))
		return false;

	/*
	 * A composite value's hash and order change when its type gains a field, so stored keys would
	 * miss.
	 */
	if (catalog_type_has_fields(type))
		return false;

	foreach_oid(inner, catalog_types_within(NIL, type))
	{
		TypeCacheEntry *entry = lookup_type_cache(inner, support | TYPECACHE_RANGE_INFO);
		Oid function = hashing ? entry->hash_extended_proc : entry->cmp_proc;

		if ((foreach_current_index(inner) == 0 && !OidIsValid(function)) ||
			!part_can_call(function) || !part_can_call(entry->rng_cmp_proc_finfo.fn_oid))
			return false;

		/* The hash of a name takes no notice of its collation. */
		if (hashing && entry->type_id == NAMEOID && OidIsValid(collation) &&
			!get_collation_isdeterministic(collation))
			return false;
	}
	return true;
}

/* Can values of the type be hashed, with the same result for as long as a guard lives? */
bool
part_can_hash(Oid type, Oid collation)
{
	return has_support(type, collation, TYPECACHE_HASH_EXTENDED_PROC);
}

/* Can values of the type be compared, with the same result for as long as a guard lives? */
bool
part_can_compare(Oid type, Oid collation)
{
	return has_support(type, collation, TYPECACHE_CMP_PROC);
}

/* Call an extended hash function, with the seed that all guards and rows use. */
uint64
part_hash(FmgrInfo *function, Oid collation, Datum value)
{
	return DatumGetUInt64(FunctionCall2Coll(function, collation, value, UInt64GetDatum(0)));
}

/* Hash each nonempty prefix of a string, the shortest first, and return the number of hashes. */
int
part_hash_prefixes(const char *bytes, int length, uint64 hashes[MAX_PREFIX_BYTES])
{
	uint64 hash = 0;

	length = Min(length, MAX_PREFIX_BYTES);
	for (int i = 0; i < length; i++)
		hashes[i] = hash = digest_add(hash, (unsigned char) bytes[i]);
	return length;
}

static inline int
compare_hashes(const void *a, const void *b)
{
	return (*(const uint64 *) a > *(const uint64 *) b) -
		   (*(const uint64 *) a < *(const uint64 *) b);
}

#define ST_SORT sort_hashes
#define ST_ELEMENT_TYPE uint64
#define ST_COMPARE(a, b) compare_hashes(a, b)
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* Sort hashes and remove duplicates, in place.  Returns how many are left. */
int
part_sort_hashes(uint64 *hashes, int count)
{
	sort_hashes(hashes, count);
	return qunique(hashes, count, sizeof(uint64), compare_hashes);
}
