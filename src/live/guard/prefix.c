/*
 * prefix.c
 *	  Prefix guards: LIKE 'abc%' and starts_with().
 *
 * Few collations keep the strings that have one prefix together, so this is no range in their
 * order.  It goes by bytes: a row has a key for each of its prefixes.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "live/guard/clause.h"
#include "live/guard/describe.h"

/* How the row's string is stored, or InvalidOid if the call is of another kind. */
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

/* In a server's encoding, no byte of a longer character looks like one of these. */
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
	cover->instead = check_make(part, bound_quorum(&hashes[length - 1], 1, 1, 0), 1);
	return cover;
}
