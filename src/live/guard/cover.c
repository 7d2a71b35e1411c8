/*
 * cover.c
 *	  Approximating a filter from above by an OR of terms.
 *
 * A clause that no kind of guard recognises counts as true.  OR gathers its branches' terms, and
 * AND multiplies them, for as long as that is worth the memory.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"

#include "live/guard/clause.h"
#include "live/guard/cover.h"

/* AND multiplies lists of terms up to this many; past it, the most selective list serves. */
#define MAX_PRODUCT 64

/* A term that is reached by fewer rows than this has no need of a key for each element. */
#define NARROW_REACH 0.02

/* How many of an AND's clauses are considered, besides its simple equalities. */
#define MAX_FACTORS 32

#define MAX_TEXT_LENGTH 500

/* One clause of an AND. */
typedef struct Factor
{
	Cover *cover;
	double reach;
	int position;
} Factor;

/* Where two fit a clause, the earlier does better: a distance is also an expression in a range. */
static Cover *(*const recognizers[])(Node *clause, const TableInfo *table) = {
	equality_recognize, proximity_recognize, element_recognize, prefix_recognize, range_recognize};

Cover *
cover_make(List *terms, char *text)
{
	Cover *cover = palloc(sizeof(Cover));

	*cover = (Cover){terms, text};
	return cover;
}

Cover *
cover_never(void)
{
	return cover_make(NIL, "never");
}

Cover *
cover_hashes(const ShapePart *part, uint64 *hashes, int count, const Check *check, char *text)
{
	List *terms = NIL;

	count = part_sort_hashes(hashes, count);
	for (int i = 0; i < count; i++)
	{
		Term *term = palloc0(sizeof(Term));

		(void) term_add_hash(term, part, hashes[i]);
		if (check != NULL)
			(void) term_add_check(term, check);
		terms = lappend(terms, term);
	}
	return cover_make(terms, text);
}

Cover *
cover_checks(List *checks, char *text)
{
	List *terms = NIL;
	ListCell *cell;

	foreach(cell, checks)
	{
		terms = lappend(terms, palloc0(sizeof(Term)));
		(void) term_add_check(llast(terms), lfirst(cell));
	}
	return cover_make(terms, text);
}

char *
cover_join_texts(char *left, const char *word, const char *right)
{
	size_t length = strlen(left);

	if (length <= MAX_TEXT_LENGTH)
		return psprintf("%s %s %s", left, word, right);
	return strcmp(left + length - 3, "...") == 0 ? left : psprintf("%s %s ...", left, word);
}

static char *
operand_text(const Cover *cover)
{
	return cover->is_or ? psprintf("(%s)", cover->text) : cover->text;
}

/* Uses up both.  A term's memory is used again for the last product that it is in. */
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

static double
cover_reach(const Cover *cover, const TableInfo *table)
{
	double reach = 0;
	ListCell *cell;

	foreach(cell, cover->terms)
		reach += term_reach(lfirst(cell), table);
	return reach;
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
	ListCell *cell;

	foreach(cell, cover->terms)
		if (test(lfirst(cell)))
			return true;
	return false;
}

static const Term *
only_term(const Cover *cover)
{
	return list_length(cover->terms) == 1 ? linitial(cover->terms) : NULL;
}

static bool
is_simple_equality(const Cover *cover)
{
	const Term *term = only_term(cover);

	return term != NULL && !term_is_nested(term) && !has_many_hashes(term);
}

/* The part that the cover is one range of, or NULL. */
static const ShapePart *
range_part(const Cover *cover)
{
	const Term *term = only_term(cover);

	if (term == NULL || term->nparts > 0 || term->nchecks != 1 || term->vector != NULL)
		return NULL;
	return term->checks[0]->part->kind != PART_AREA ? term->checks[0]->part : NULL;
}

/* The two ends of a range are two clauses, but say little until they are one factor. */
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

	if (a->reach != b->reach)
		return a->reach < b->reach ? -1 : 1;
	return a->position - b->position;
}

/* Is the product of the two covers' terms worth its size? */
static bool
is_worth_multiplying(const Cover *result, const Cover *cover, const TableInfo *table)
{
	int64 ours = list_length(result->terms);
	int64 theirs = list_length(cover->terms);
	bool of_elements = any_term(cover, has_many_hashes);

	if (of_elements && any_term(result, has_many_hashes))
		return theirs == 1 && cover->instead == NULL;
	if (of_elements && theirs > 1 && cover->instead != NULL &&
		cover_reach(result, table) < NARROW_REACH)
		return false;

	/* Each term has its own copy of a vector. */
	if (any_term(cover, has_vector) || any_term(result, has_vector))
		return ours * theirs <= MAX_PRODUCT || (theirs == 1 && !any_term(cover, has_vector));
	return ours <= 1 || theirs <= 1 || ours * theirs <= MAX_PRODUCT;
}

/*
 * Simple equalities cost nothing to combine, and make the key.  The other clauses follow, the
 * most selective first: so the best list gets the keys, and the best range or area sorts the nest.
 */
static Cover *
cover_and(List *clauses, const Choice *choice)
{
	Cover *result = NULL;
	List *factors = NIL;
	ListCell *cell;

	foreach(cell, clauses)
	{
		Cover *cover = cover_clause(lfirst(cell), choice);

		if (cover != NULL && cover->terms == NIL)
			return cover;
		if (cover != NULL && !choice->frugal && is_simple_equality(cover))
			result = result != NULL ? multiply(result, cover) : cover;
		else if (cover != NULL)
			factors = add_factor(factors, cover);
	}

	for (int i = 0; list_length(factors) > 1 && i < list_length(factors); i++)
	{
		Factor *factor = list_nth(factors, i);

		factor->reach = cover_reach(factor->cover, choice->table);
	}
	list_sort(factors, compare_factors);

	foreach(cell, list_truncate(factors, choice->frugal ? 1 : MAX_FACTORS))
	{
		Cover *cover = ((Factor *) lfirst(cell))->cover;

		if (result == NULL)
			result = cover;
		else if (is_worth_multiplying(result, cover, choice->table))
			result = multiply(result, cover);
		else if (cover->instead != NULL && !choice->only_equalities)
			result = multiply(
				result, cover_checks(list_make1(unconstify(Check *, cover->instead)), cover->text));
	}
	return result;
}

static Cover *
cover_or(List *clauses, const Choice *choice)
{
	Cover *result = cover_never();
	ListCell *cell;

	foreach(cell, clauses)
	{
		Cover *cover = cover_clause(lfirst(cell), choice);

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

/* All the terms of one clause are on one part. */
static bool
is_on_basic_part(const Cover *cover)
{
	const Term *term = linitial(cover->terms);

	if (term->nparts > 0)
		return part_is_basic(term->parts[0]);
	return term->nchecks > 0 && part_is_basic(term->checks[0]->part);
}

Cover *
cover_clause(Node *clause, const Choice *choice)
{
	Const *constant = (Const *) clause;
	Cover *cover = NULL;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (IsA(clause, Const))
		return constant->constisnull || !DatumGetBool(constant->constvalue) ? cover_never() : NULL;
	if (is_andclause(clause))
		return cover_and(((BoolExpr *) clause)->args, choice);
	if (is_orclause(clause))
		return cover_or(((BoolExpr *) clause)->args, choice);

	for (size_t i = 0; cover == NULL && i < (choice->only_equalities ? 1 : lengthof(recognizers));
		 i++)
		cover = recognizers[i](clause, choice->table);
	if (cover == NULL || cover->terms == NIL || !choice->frugal || is_on_basic_part(cover))
		return cover;
	return NULL;
}
