/*
 * combine.c
 *	  Finding a cover for a whole filter, from the covers of its clauses.
 *
 * A clause that no kind of guard recognizes counts as true.  The cover of an OR has the terms of
 * all its branches.  For an AND, the covers of its clauses are "multiplied", which makes a term for
 * each pair of their terms.  We multiply for as long as that is worth the memory; leaving a clause
 * of an AND out only makes the cover wider.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"

#include "base/compat.h"
#include "live/filter/tree.h"
#include "live/guard/combine.h"
#include "live/guard/kinds.h"
#include "live/guard/row_compare.h"
#include "live/sandbox/trust.h"

/*
 * Two covers of several terms each are multiplied only if that makes at most this many terms.
 * Otherwise only the more selective cover supplies terms.
 */
#define MAX_PRODUCT 64

/*
 * Once an AND's cover passes a smaller share of rows than this, it is not worth multiplying by a
 * clause on several array elements.  That clause's fallback is used instead.
 */
#define SELECTIVE_ENOUGH 0.02

/* How many of an AND's clauses are considered, besides its simple equalities. */
#define MAX_FACTORS 32

/* One clause of an AND, or several that limit the same range. */
typedef struct Factor
{
	Cover *cover;
	double selectivity;
	int position; /* in the AND, to break ties */
} Factor;

/*
 * The first recognizer that accepts a clause wins, so the more specific ones come first: a limit on
 * a distance is also a range on an expression.  Equality must be the very first, because
 * only_equalities tries no other.
 */
static Cover *(*const recognizers[])(Node *clause, const TableInfo *table) = {
	equality_recognize,	   proximity_recognize, element_recognize, prefix_recognize,
	text_search_recognize, json_recognize,		range_recognize};

static char *
operand_text(const Cover *cover)
{
	return cover->is_or ? psprintf("(%s)", cover->text) : cover->text;
}

/*
 * Return the AND of two covers: a term for each pair of their terms that can hold together.  This
 * destroys both covers, as a term's memory is reused for the last product that it is in.
 */
static Cover *
multiply(const Cover *left, const Cover *right)
{
	List *terms = NIL;
	ListCell *a;
	ListCell *b;

	foreach(a, left->terms)
	{
		foreach(b, right->terms)
		{
			Term product = *(Term *) lfirst(a);
			Term *room;

			CHECK_FOR_INTERRUPTS();
			if (!term_add_term(&product, lfirst(b)))
				continue;
			if (lnext(right->terms, b) == NULL)
				room = lfirst(a);
			else
				room = lnext(left->terms, a) == NULL ? lfirst(b) : palloc(sizeof(Term));
			*room = product;
			terms = lappend(terms, room);
		}
	}
	list_free(left->terms);
	list_free(right->terms);
	return cover_make(terms, cover_join_texts(operand_text(left), "AND", operand_text(right)));
}

/* Estimate the share of rows for which a search reaches the cover, as the sum over its terms. */
static double
cover_selectivity(const Cover *cover, const TableInfo *table)
{
	double selectivity = 0;

	foreach_ptr(Term, term, cover->terms)
		selectivity += term_selectivity(term, table);
	return selectivity;
}

static bool
has_many_hashes(const Term *term)
{
	for (int i = 0; i < term->nparts; i++)
		if (part_has_many_hashes(term->parts[i]))
			return true;
	return false;
}

static bool
has_vector(const Term *term)
{
	return term->vector != NULL;
}

static bool
any_term(const Cover *cover, bool (*test)(const Term *term))
{
	foreach_ptr(Term, term, cover->terms)
		if (test(term))
			return true;
	return false;
}

static const Term *
only_term(const Cover *cover)
{
	return list_length(cover->terms) == 1 ? linitial(cover->terms) : NULL;
}

/* Is the cover a single key, with no checks and no part that has many hashes? */
static bool
is_simple_equality(const Cover *cover)
{
	const Term *term = only_term(cover);

	return term != NULL && !term_has_checks(term) && !has_many_hashes(term);
}

/* If the cover is a single range and nothing else, return its part; otherwise NULL. */
static const ShapePart *
range_part(const Cover *cover)
{
	const Term *term = only_term(cover);

	if (term == NULL || term->nparts > 0 || term->nchecks != 1 || term->vector != NULL)
		return NULL;
	return term->checks[0]->part->kind != PART_AREA ? term->checks[0]->part : NULL;
}

/*
 * Add a cover to a List of Factors.  A range joins an earlier range on the same part, because the
 * two ends of a BETWEEN are separate clauses, and neither is selective alone.
 */
static List *
add_factor(List *factors, Cover *cover)
{
	const ShapePart *part = range_part(cover);
	Factor *factor;

	for (int i = 0; part != NULL && i < Min(list_length(factors), MAX_FACTORS); i++)
	{
		const ShapePart *other;

		factor = list_nth(factors, i);
		if ((other = range_part(factor->cover)) != NULL && other->id == part->id)
		{
			factor->cover = multiply(factor->cover, cover);
			return factors;
		}
	}
	factor = palloc(sizeof(Factor));
	*factor = (Factor){cover, 0, list_length(factors)};
	return lappend(factors, factor);
}

static int
compare_factors(const ListCell *x, const ListCell *y)
{
	const Factor *a = lfirst(x);
	const Factor *b = lfirst(y);

	if (a->selectivity != b->selectivity)
		return a->selectivity < b->selectivity ? -1 : 1;
	return a->position - b->position;
}

/* Should an AND whose cover so far is "result" be multiplied by "cover"? */
static bool
is_worth_multiplying(const Cover *result, const Cover *cover, const TableInfo *table)
{
	int64 ours = list_length(result->terms);
	int64 theirs = list_length(cover->terms);
	bool of_elements = any_term(cover, has_many_hashes);

	/* A key has room for only one element, prefix or token. */
	if (of_elements && any_term(result, has_many_hashes))
		return theirs == 1 && cover->fallback == NULL;
	if (of_elements && theirs > 1 && cover->fallback != NULL &&
		cover_selectivity(result, table) < SELECTIVE_ENOUGH)
		return false;

	/* Each term has its own copy of a vector. */
	if (any_term(cover, has_vector) || any_term(result, has_vector))
		return ours * theirs <= MAX_PRODUCT || (theirs == 1 && !any_term(cover, has_vector));
	return ours <= 1 || theirs <= 1 || ours * theirs <= MAX_PRODUCT;
}

/*
 * Return the cover of an AND, or NULL if none of its clauses has one.
 *
 * Simple equalities cost nothing to combine, and go into the key first.  The other clauses follow,
 * the most selective first, so that the most selective list of values supplies the keys, and the
 * bounds tree is sorted by the most selective range or area.
 */
static Cover *
cover_and(List *clauses, const CoverOptions *options)
{
	Cover *result = NULL;
	List *factors = NIL;

	foreach_ptr(Node, clause, clauses)
	{
		Cover *cover = combine_clauses(clause, options);

		if (cover != NULL && cover->terms == NIL)
			return cover;
		if (cover != NULL && !options->basic_only && is_simple_equality(cover))
			result = result != NULL ? multiply(result, cover) : cover;
		else if (cover != NULL)
			factors = add_factor(factors, cover);
	}

	for (int i = 0; list_length(factors) > 1 && i < list_length(factors); i++)
	{
		Factor *factor = list_nth(factors, i);

		factor->selectivity = cover_selectivity(factor->cover, options->table);
	}
	list_sort(factors, compare_factors);

	foreach_ptr(Factor, factor, list_truncate(factors, options->basic_only ? 1 : MAX_FACTORS))
	{
		Cover *cover = factor->cover;

		if (result == NULL)
			result = cover;
		else if (is_worth_multiplying(result, cover, options->table))
			result = multiply(result, cover);
		else if (cover->fallback != NULL && !options->only_equalities)
			result = multiply(result, cover_checks(list_make1(unconstify(Check *, cover->fallback)),
												   cover->text));
	}
	return result;
}

/* Return the cover of an OR, or NULL if any of its branches has none. */
static Cover *
cover_or(List *clauses, const CoverOptions *options)
{
	Cover *result = cover_never();

	foreach_ptr(Node, clause, clauses)
	{
		Cover *cover = combine_clauses(clause, options);

		if (cover == NULL)
			return NULL;
		if (result->terms == NIL)
			result = cover;
		else if (cover->terms != NIL)
			*result = (Cover){list_concat(result->terms, cover->terms),
							  cover_join_texts(result->text, "OR", cover->text), true};
	}
	return result;
}

/*
 * Is one clause's cover on a basic part?  All its terms have the same part, so only the first term
 * is tested.
 */
static bool
is_on_basic_part(const Cover *cover)
{
	const Term *term = linitial(cover->terms);

	if (term->nparts > 0)
		return part_is_basic(term->parts[0]);
	return term->nchecks > 0 && part_is_basic(term->checks[0]->part);
}

/* Return the cover of a boolean expression, or NULL if only "true" covers it. */
Cover *
combine_clauses(Node *clause, const CoverOptions *options)
{
	Const *constant = (Const *) clause;
	Cover *cover = NULL;
	Node *last;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (IsA(clause, Const))
		return constant->constisnull || !DatumGetBool(constant->constvalue) ? cover_never() : NULL;
	if (is_andclause(clause))
		return cover_and(((BoolExpr *) clause)->args, options);
	if (is_orclause(clause))
		return cover_or(((BoolExpr *) clause)->args, options);
	if (IsA(clause, RowCompareExpr))
		return combine_clauses(row_compare_expand((RowCompareExpr *) clause), options);

	/* A guard is computed for the rows that a CASE keeps from its last clause too. */
	if ((last = tree_end_of_sequence(clause)) != NULL)
		return combine_clauses(trust_discreet_part(last), options);

	for (size_t i = 0; cover == NULL && i < (options->only_equalities ? 1 : lengthof(recognizers));
		 i++)
		cover = recognizers[i](clause, options->table);
	if (cover == NULL || cover->terms == NIL || !options->basic_only || is_on_basic_part(cover))
		return cover;
	return NULL;
}
