/*
 * term.c
 *	  Building terms, which are ANDs of one key and the checks under it.
 */
#include "postgres.h"

#include "base/compat.h"
#include "live/guard/statistics.h"
#include "live/guard/term.h"

/* Make a check that about "share" of all rows pass. */
Check *
check_make(const ShapePart *part, Bound bound, double share)
{
	Check *check = palloc(sizeof(Check));

	*check = (Check){part, bound, share};
	return check;
}

/*
 * Add "the part gives this hash" to the term's key.  A key has room for only one part that has
 * many hashes, so a second such part is left out.  Returns false if the key already
 * needs another hash of the same part.
 */
bool
term_add_hash(Term *term, const ShapePart *part, uint64 hash)
{
	int at = 0;

	for (int i = 0; i < term->nparts; i++)
		if (part_has_many_hashes(part) && part_has_many_hashes(term->parts[i]))
			return true;
	while (at < term->nparts && term->parts[at]->id < part->id)
		at++;
	if (at < term->nparts && term->parts[at]->id == part->id)
		return term->hashes[at] == hash;
	if (term->nparts == MAX_KEYED_PARTS)
		return true;

	for (int i = term->nparts++; i > at; i--)
	{
		term->parts[i] = term->parts[i - 1];
		term->hashes[i] = term->hashes[i - 1];
	}
	term->parts[at] = part;
	term->hashes[at] = hash;
	return true;
}

/* Narrow a range on an order map to its overlap with another.  False if there is none. */
static bool
intersect_ends(Check *range, const Check *other)
{
	int order;

	for (int side = 0; side < 2; side++)
	{
		if (other->ends[side] == NULL)
			continue;
		if (range->ends[side] != NULL)
		{
			order = order_map_compare(other->ends[side], range->ends[side]);
			if (order == 0 ? range->strict[side] : (order < 0) == (side == 0))
				continue;
		}
		range->ends[side] = other->ends[side];
		range->strict[side] = other->strict[side];
	}
	if (range->ends[0] == NULL || range->ends[1] == NULL)
		return true;
	order = order_map_compare(range->ends[0], range->ends[1]);
	return order < 0 || (order == 0 && !range->strict[0] && !range->strict[1]);
}

/*
 * Replace *range by a new check for its overlap with another range on the same part.  Returns false
 * if they do not overlap.
 */
static bool
intersect_ranges(const Check **range, const Check *other)
{
	Check *both = memcpy(palloc(sizeof(Check)), *range, sizeof(Check));
	Span *span = &both->bound.span;

	*range = both;
	both->share = Min(both->share, other->share);
	if (both->part->kind == PART_ORDER_MAP)
	{
		if (!intersect_ends(both, other))
			return false;
		if (both->ends[0] != NULL && both->ends[1] != NULL)
			both->share = Min(both->share, DEFAULT_RANGE_SHARE);
		return true;
	}
	*span = (Span){Max(span->low, other->bound.span.low), Min(span->high, other->bound.span.high)};
	if (span->low > 0 && span->high < PG_UINT64_MAX)
		both->share = Min(both->share, DEFAULT_RANGE_SHARE);
	return span->low <= span->high;
}

/*
 * Are two parts the same?  A shape says how to read a bound's bytes, so equal ids are not enough.
 */
static bool
same_part(const ShapePart *a, const ShapePart *b)
{
	return a == b || memcmp(a, b, offsetof(ShapePart, expr)) == 0;
}

/* Does the term have a range or an area, by which its bounds tree can be sorted? */
static bool
has_leading_check(const Term *term)
{
	return term->nchecks > 0 && part_is_position(term->checks[0]->part);
}

/*
 * Add a check, in the order that Term describes.  Two ranges on one part are merged, and a second
 * vector is left out.  Returns false if the merged range is empty.
 */
bool
term_add_check(Term *term, const Check *check)
{
	const ShapePart *part = check->part;
	int at = has_leading_check(term);

	if (part->kind == PART_VECTOR)
	{
		term->vector = term->vector != NULL ? term->vector : check;
		return true;
	}
	for (int i = 0; i < term->nchecks; i++)
		if (same_part(term->checks[i]->part, part) &&
			(part->kind == PART_ORDINAL || part->kind == PART_ORDER_MAP))
			return intersect_ranges(&term->checks[i], check);
	if (term->nchecks == MAX_BOUNDS)
		return true;

	if (has_leading_check(term) || !part_is_position(part))
		while (at < term->nchecks && term->checks[at]->part->id <= part->id)
			at++;
	for (int i = term->nchecks++; i > at; i--)
		term->checks[i] = term->checks[i - 1];
	term->checks[at] = check;
	return true;
}

/* Add all the conditions of another term.  Returns false if the two contradict each other. */
bool
term_add_term(Term *term, const Term *other)
{
	for (int i = 0; i < other->nparts; i++)
		if (!term_add_hash(term, other->parts[i], other->hashes[i]))
			return false;
	for (int i = 0; i < other->nchecks; i++)
		if (!term_add_check(term, other->checks[i]))
			return false;
	return other->vector == NULL || term_add_check(term, other->vector);
}

/*
 * Return the term's key, which reading_take() also computes for every row whose parts give the
 * term's hashes.
 */
uint64
term_key(const Term *term)
{
	uint64 key = 0;

	for (int i = 0; i < term->nparts; i++)
		key += part_share(term->parts[i], term->hashes[i]);
	return key;
}

/*
 * Find the keys that would serve as well as the term's own, and return how many there are.
 *
 * Any token that one of the checks requires can take the place of the token in the key, since every
 * row that passes the check has it.  Nothing is lost if the checks also test the one that is
 * replaced, and if the statistics do not say that it is the rarer.
 */
int
term_other_keys(const Term *term, const uint64 **keys)
{
	const RequiredToken *own = NULL;
	const ShapePart *part;
	List *required = NIL;
	uint64 *others;
	uint64 rest;
	int count = 0;
	int at = 0;

	while (at < term->nparts && term->parts[at]->kind != PART_TOKENS)
		at++;
	if (at == term->nparts)
		return 0;
	part = term->parts[at];
	for (int i = 0; i < term->nchecks; i++)
		if (same_part(term->checks[i]->part, part))
			required = list_concat(required, term->checks[i]->required);
	foreach_ptr(const RequiredToken, token, required)
		if (token->token == term->hashes[at])
			own = token;
	if (own == NULL)
		return 0;

	*keys = others = palloc(list_length(required) * sizeof(uint64));
	rest = term_key(term) - part_share(part, own->token);
	foreach_ptr(const RequiredToken, token, required)
		if (token != own && token->share <= own->share)
			others[count++] = rest + part_share(part, token->token);
	return count;
}

/* Build the term's shape, for the current user. */
Shape *
term_shape(const Term *term)
{
	List *keyed = NIL;
	List *tested = NIL;

	for (int i = 0; i < term->nparts; i++)
		keyed = lappend(keyed, unconstify(ShapePart *, term->parts[i]));
	for (int i = 0; i < term->nchecks; i++)
		tested = lappend(tested, unconstify(ShapePart *, term->checks[i]->part));
	if (term->vector != NULL)
		tested = lappend(tested, unconstify(ShapePart *, term->vector->part));
	return shape_build(keyed, tested);
}

/* Would term_shape() give the same for both? */
bool
term_same_shape(const Term *a, const Term *b)
{
	if (a->nparts != b->nparts || a->nchecks != b->nchecks)
		return false;
	for (int i = 0; i < a->nparts; i++)
		if (!same_part(a->parts[i], b->parts[i]))
			return false;
	for (int i = 0; i < a->nchecks; i++)
		if (!same_part(a->checks[i]->part, b->checks[i]->part))
			return false;
	if (a->vector == NULL || b->vector == NULL)
		return a->vector == b->vector;
	return same_part(a->vector->part, b->vector->part);
}

/*
 * Estimate the share of rows for which a search reaches the term: those that have its key and pass
 * its leading check.
 */
double
term_selectivity(const Term *term, const TableInfo *table)
{
	const Check *lead = has_leading_check(term) ? term->checks[0] : NULL;
	double share = 1;

	for (int i = 0; i < term->nparts; i++)
		share *= statistics_hash_share(table, term->parts[i], term->hashes[i]);
	if (lead != NULL && lead->part->kind == PART_ORDINAL)
		return share * statistics_span_share(table, lead->part, lead->bound.span, lead->share);
	return lead != NULL ? share * lead->share : share;
}
