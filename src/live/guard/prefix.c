/*
 * prefix.c
 *	  Prefix guards: LIKE 'abc%' and starts_with().
 *
 * Few collations sort the strings that have one prefix together, so a prefix cannot be a range.  It
 * is matched by its bytes instead: a row has a key for each of its prefixes.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "live/guard/describe.h"
#include "live/guard/kinds.h"

/*
 * Return how the string that a LIKE or starts_with() function tests is stored: as a name, or as a
 * varlena (BYTEAOID).  Returns InvalidOid for any other function.
 */
static Oid
subject_type(Oid function)
{
	switch (function)
	{
		case F_TEXTLIKE:
		case F_BPCHARLIKE:
		case F_BYTEALIKE:
		case F_STARTS_WITH:
			return BYTEAOID;
		case F_NAMELIKE:
			return NAMEOID;
		default:
			return InvalidOid;
	}
}

/*
 * Copy a pattern's literal bytes up to its first wildcard, and return how many there are.  In a
 * server encoding, no byte of a multibyte character looks like a wildcard or a backslash.
 */
static int
read_prefix(const char *pattern, int size, bool has_wildcards, char prefix[MAX_PREFIX_BYTES])
{
	int length = 0;

	for (int i = 0; i < size && length < MAX_PREFIX_BYTES; i++)
	{
		if (has_wildcards && (pattern[i] == '%' || pattern[i] == '_'))
			break;
		if (has_wildcards && pattern[i] == '\\' && ++i == size)
			break;
		prefix[length++] = pattern[i];
	}
	return length;
}

/* Recognize LIKE, starts_with() and ^@ with a prefix that is not empty; see kinds.h. */
Cover *
prefix_recognize(Node *clause, const TableInfo *table)
{
	char prefix[MAX_PREFIX_BYTES];
	uint64 hashes[MAX_PREFIX_BYTES];
	const struct varlena *pattern;
	bool is_like;
	ShapePart *part;
	Cover *cover;
	Call call;
	int length;

	if (!clause_read_call(clause, &call) || call.side != 0 ||
		!OidIsValid(subject_type(call.function)) ||
		(OidIsValid(call.collation) && !get_collation_isdeterministic(call.collation)))
		return NULL;
	is_like = call.function != F_STARTS_WITH;
	pattern = PG_DETOAST_DATUM_PACKED(call.constant->constvalue);
	length = read_prefix(VARDATA_ANY(pattern), VARSIZE_ANY_EXHDR(pattern), is_like, prefix);
	if (part_hash_prefixes(prefix, length, hashes) == 0)
		return NULL;

	part = part_make(call.expr, (ShapePart){PART_PREFIX, .type = subject_type(call.function)});
	cover =
		cover_hashes(part, &hashes[length - 1], 1, NULL,
					 psprintf("%s %s %s", describe_part(part, table), is_like ? "LIKE" : "^@",
							  describe_value(call.constant->consttype, call.constant->constvalue)));
	cover->fallback = check_make(part, bound_quorum(&hashes[length - 1], 1, 1, 0), 1);
	return cover;
}
