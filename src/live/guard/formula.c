/*
 * formula.c
 *	  Making a cover from a formula of the tokens that a document must have.
 *
 * A row has a key for each of its tokens.  An OR is indexed under the keys of all its operands.  An
 * AND is indexed under those of its rarest operand alone, and the others go into the terms' check.
 * So there is at most one term for each token of the formula, however it is nested.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/compat.h"
#include "live/guard/formula.h"
#include "live/guard/statistics.h"

/* A broad token is taken to be this many times as common as the statistics say. */
#define BREADTH 4

typedef enum FormulaKind
{
	FORMULA_TOKEN,
	FORMULA_AND,
	FORMULA_OR
} FormulaKind;

struct Formula
{
	FormulaKind kind;
	uint64 token;
	List *operands; /* none of which is of the same kind */
	double share;	/* of rows that have one of its keys; a factor until rate() has run */
};

static Formula *
make_formula(Formula fields)
{
	return memcpy(palloc(sizeof(Formula)), &fields, sizeof(Formula));
}

/* Return the formula "the document has this token". */
Formula *
formula_token(uint64 token)
{
	return make_formula((Formula){FORMULA_TOKEN, token, .share = 1});
}

/* Likewise for a token that many values give, such as a prefix's, and which makes a poor key. */
Formula *
formula_broad_token(uint64 token)
{
	return make_formula((Formula){FORMULA_TOKEN, token, .share = BREADTH});
}

Formula *
formula_false(void)
{
	return make_formula((Formula){FORMULA_OR});
}

/* Join two formulas.  The shorter list is the one that is copied, so long chains stay cheap. */
static Formula *
join(FormulaKind kind, Formula *a, Formula *b)
{
	List *left = a->kind == kind ? a->operands : list_make1(a);
	List *right = b->kind == kind ? b->operands : list_make1(b);

	CHECK_FOR_INTERRUPTS();
	return make_formula((Formula){kind, .operands = list_length(left) >= list_length(right)
														? list_concat(left, right)
														: list_concat(right, left)});
}

Formula *
formula_and(Formula *a, Formula *b)
{
	if (a == NULL || b == NULL)
		return a != NULL ? a : b;
	return join(FORMULA_AND, a, b);
}

Formula *
formula_or(Formula *a, Formula *b)
{
	return a != NULL && b != NULL ? join(FORMULA_OR, a, b) : NULL;
}

static int
compare_shares(const ListCell *x, const ListCell *y)
{
	const Formula *a = lfirst(x);
	const Formula *b = lfirst(y);

	if (a->share != b->share)
		return a->share < b->share ? -1 : 1;
	return (a->token > b->token) - (a->token < b->token);
}

/* Estimate the shares throughout a formula, and put the operands of each AND in order of rarity. */
static void
rate(Formula *formula, const ShapePart *part, const TableInfo *table)
{
	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (formula->kind == FORMULA_TOKEN)
		formula->share *= statistics_hash_share(table, part, formula->token);
	foreach_ptr(Formula, operand, formula->operands)
	{
		rate(operand, part, table);
		formula->share += operand->share;
	}
	if (formula->kind == FORMULA_AND)
	{
		list_sort(formula->operands, compare_shares);
		formula->share = ((Formula *) linitial(formula->operands))->share;
	}
}

/*
 * Append to "tokens" some of which every document that satisfies the formula has one.  Returns
 * false if they are more than a checklist can hold.
 */
static bool
gather_choices(const Formula *formula, uint64 tokens[CHECKLIST_ITEMS], int *count)
{
	check_stack_depth();
	if (formula->kind == FORMULA_AND)
		return gather_choices(linitial(formula->operands), tokens, count);
	if (formula->kind == FORMULA_TOKEN)
	{
		if (*count == CHECKLIST_ITEMS)
			return false;
		tokens[(*count)++] = formula->token;
	}
	foreach_ptr(const Formula, operand, formula->operands)
		if (!gather_choices(operand, tokens, count))
			return false;
	return true;
}

/* Return a check that tests all that "outer" does, and as many of these formulas as fit. */
static const Check *
extend_check(const Check *outer, List *formulas)
{
	Check *check = check_make(outer->part, outer->bound, 1);

	check->required = list_copy(outer->required);
	foreach_ptr(const Formula, formula, formulas)
	{
		uint64 tokens[CHECKLIST_ITEMS];
		int count = 0;
		RequiredToken *required;

		if (!gather_choices(formula, tokens, &count) ||
			!bound_add_choice(&check->bound.checklist, tokens, count) || count > 1)
			continue;
		required = palloc(sizeof(RequiredToken));
		*required = (RequiredToken){tokens[0], formula->share};
		check->required = lappend(check->required, required);
	}
	return check;
}

/*
 * Append the terms for a formula, each of which also tests all that "check" does.
 *
 * A term's check ends with its own key, so that the index is free to choose another; see
 * term_other_keys().  A formula of one token thus has a check too, and needs no shape of its own.
 */
static List *
add_terms(List *terms, Formula *formula, const Check *check)
{
	Term *term;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (formula->kind == FORMULA_AND)
		return add_terms(terms, linitial(formula->operands),
						 extend_check(check, list_copy_tail(formula->operands, 1)));
	if (formula->kind == FORMULA_OR)
	{
		foreach_ptr(Formula, operand, formula->operands)
			terms = add_terms(terms, operand, check);
		return terms;
	}
	term = palloc0(sizeof(Term));
	(void) term_add_hash(term, check->part, formula->token);
	(void) term_add_check(term, extend_check(check, list_make1(formula)));
	return lappend(terms, term);
}

/* Return the cover of a formula on a part of kind PART_TOKENS, or NULL if the formula is "true". */
Cover *
formula_cover(Formula *formula, const ShapePart *part, char *text, const TableInfo *table)
{
	const Check *empty = check_make(part, (Bound){.checklist = {{0}}}, 1);
	Cover *cover;

	if (formula == NULL)
		return NULL;
	rate(formula, part, table);
	cover = cover_make(add_terms(NIL, formula, empty), text);
	cover->fallback =
		extend_check(empty, formula->kind == FORMULA_AND ? formula->operands : list_make1(formula));
	return cover;
}
