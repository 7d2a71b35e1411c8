/*
 * guard.c
 *	  Choosing what a subscription is indexed under.
 *
 * The filter is approximated from above by an OR of terms, each an AND of
 * equalities, and each term becomes one key.  A clause that no guard kind
 * recognises counts as true.  Another kind joins in cover_clause().
 */
#include "postgres.h"

#include "lib/qunique.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"

#include "guard/equality.h"
#include "guard/guard.h"

/* AND multiplies lists of values up to this many terms; past it the shortest serves. */
#define MAX_PRODUCT 64

/* More equalities than this in one key would tell no more rows apart. */
#define MAX_PARTS 8

/* Each shape costs every change a probe, so an OR with more of them is scanned. */
#define MAX_SHAPES 32

#define MAX_TEXT_LENGTH 500

/* Equalities that must all hold, in order of their parts' ids. */
typedef struct Term
{
	int nparts;
	ShapePart *parts[MAX_PARTS];
	uint64 hashes[MAX_PARTS];
} Term;

/* Terms of which one must hold.  A NULL Cover is true, and one with no terms false. */
typedef struct Cover
{
	List *terms;
	char *text;
	bool is_or; /* does the text need parentheses inside an AND? */
} Cover;

typedef struct Choice
{
	const TableInfo *table;
	bool use_expressions;
} Choice;

static Cover *cover_clause(Node *clause, const Choice *choice);

static Cover *
make_cover(List *terms, char *text, bool is_or)
{
	Cover *cover = palloc(sizeof(Cover));

	*cover = (Cover){terms, text, is_or};
	return cover;
}

static char *
join_texts(char *left, const char *word, const char *right)
{
	size_t length = strlen(left);

	if (length <= MAX_TEXT_LENGTH)
		return psprintf("%s %s %s", left, word, right);
	return strcmp(left + length - 3, "...") == 0 ? left : psprintf("%s %s ...", left, word);
}

/* Add an equality to a term.  False if the term wants another value for that part. */
static bool
term_add(Term *term, ShapePart *part, uint64 hash)
{
	int at = 0;

	while (at < term->nparts && term->parts[at]->id < part->id)
		at++;
	if (at < term->nparts && term->parts[at]->id == part->id)
		return term->hashes[at] == hash;
	if (term->nparts == MAX_PARTS)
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

static uint64
term_key(const Term *term)
{
	uint64 key = 0;

	for (int i = 0; i < term->nparts; i++)
		key += shape_part_share(term->parts[i], term->hashes[i]);
	return key;
}

static Shape *
term_shape(const Term *term)
{
	List *parts = NIL;

	for (int i = 0; i < term->nparts; i++)
		parts = lappend(parts, term->parts[i]);
	return shape_build(parts);
}

static Cover *
cover_equality(const Equality *equality)
{
	List *terms = NIL;

	for (int i = 0; i < equality->nvalues; i++)
	{
		Term *term = palloc0(sizeof(Term));

		(void) term_add(term, equality->part, equality->hashes[i]);
		terms = lappend(terms, term);
	}
	return make_cover(terms, equality->text, false);
}

static char *
operand_text(const Cover *cover)
{
	return cover->is_or ? psprintf("(%s)", cover->text) : cover->text;
}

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
			const Term *other = lfirst(b);
			Term product = *(Term *) lfirst(a);
			bool possible = true;

			CHECK_FOR_INTERRUPTS();
			for (int i = 0; i < other->nparts && possible; i++)
				possible = term_add(&product, other->parts[i], other->hashes[i]);
			if (possible)
				terms = lappend(terms, memcpy(palloc(sizeof(Term)), &product, sizeof(Term)));
		}
	}
	return make_cover(terms, join_texts(operand_text(left), "AND", operand_text(right)), false);
}

static int
compare_covers(const ListCell *a, const ListCell *b)
{
	return list_length(((Cover *) lfirst(a))->terms) - list_length(((Cover *) lfirst(b))->terms);
}

static Cover *
cover_and(List *clauses, const Choice *choice)
{
	Cover *result = NULL;
	List *lists = NIL;
	ListCell *cell;

	/* Single values cost nothing to combine.  Lists follow, the shortest first. */
	foreach(cell, clauses)
	{
		Cover *cover = cover_clause(lfirst(cell), choice);

		if (cover != NULL && list_length(cover->terms) > 1)
			lists = lappend(lists, cover);
		else if (cover != NULL)
			result = result != NULL ? multiply(result, cover) : cover;
	}
	list_sort(lists, compare_covers);
	foreach(cell, lists)
	{
		Cover *cover = lfirst(cell);

		if (result == NULL)
			result = cover;
		else if (list_length(result->terms) <= 1 ||
				 (int64) list_length(result->terms) * list_length(cover->terms) <= MAX_PRODUCT)
			result = multiply(result, cover);
	}
	return result;
}

static Cover *
cover_or(List *clauses, const Choice *choice)
{
	Cover *result = make_cover(NIL, "never", false);
	ListCell *cell;

	foreach(cell, clauses)
	{
		Cover *cover = cover_clause(lfirst(cell), choice);

		if (cover == NULL)
			return NULL;
		if (result->terms == NIL)
			result = cover;
		else if (cover->terms != NIL)
			result = make_cover(list_concat(result->terms, cover->terms),
								join_texts(result->text, "OR", cover->text), true);
	}
	return result;
}

static Cover *
cover_clause(Node *clause, const Choice *choice)
{
	Equality *equality;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (IsA(clause, Const))
	{
		Const *constant = (Const *) clause;

		if (constant->constisnull || !DatumGetBool(constant->constvalue))
			return make_cover(NIL, "never", false);
		return NULL;
	}
	if (is_andclause(clause))
		return cover_and(((BoolExpr *) clause)->args, choice);
	if (is_orclause(clause))
		return cover_or(((BoolExpr *) clause)->args, choice);

	equality = equality_recognize(clause, choice->table);
	if (equality != NULL && (choice->use_expressions || IsA(equality->part->expr, Var)))
		return cover_equality(equality);
	return NULL;
}

static int
compare_keys(const void *a, const void *b)
{
	return (*(const uint64 *) a > *(const uint64 *) b) -
		   (*(const uint64 *) a < *(const uint64 *) b);
}

static bool
have_same_shape(const Term *a, const Term *b)
{
	if (a->nparts != b->nparts)
		return false;
	for (int i = 0; i < a->nparts; i++)
		if (a->parts[i]->id != b->parts[i]->id)
			return false;
	return true;
}

/* Give the guard a key for each term, unless they have too many shapes. */
static bool
index_terms(Guard *guard, const Cover *cover)
{
	const Term *examples[MAX_SHAPES];
	int nshapes = 0;
	uint64 *keys = palloc(list_length(cover->terms) * sizeof(uint64));
	ListCell *cell;

	foreach(cell, cover->terms)
	{
		const Term *term = lfirst(cell);
		int shape = 0;

		while (shape < nshapes && !have_same_shape(term, examples[shape]))
			shape++;
		if (shape == MAX_SHAPES)
			return false;
		if (shape == nshapes)
			examples[nshapes++] = term;
		keys[foreach_current_index(cell)] = term_key(term);
	}

	for (int i = 0; i < nshapes; i++)
		guard->shapes = lappend(guard->shapes, term_shape(examples[i]));
	qsort(keys, list_length(cover->terms), sizeof(uint64), compare_keys);
	guard->nkeys = qunique(keys, list_length(cover->terms), sizeof(uint64), compare_keys);
	guard->keys = keys;
	guard->text = cover->terms != NIL ? cover->text : "never";
	return true;
}

/* Bound values are the guard.  If the filter amounts to one key, they extend that key. */
static void
index_bound_values(Guard *guard, const Cover *cover, Form_pg_attribute column, Oid operator)
{
	ShapePart *bound = equality_bound_part(column, operator);
	Term term = {0};

	guard->text = psprintf("%s = ANY (bound)", quote_identifier(NameStr(column->attname)));
	if (cover != NULL && list_length(cover->terms) == 1)
	{
		Term extended = *(Term *) linitial(cover->terms);
		int nparts = extended.nparts;

		if (term_add(&extended, bound, 0) && extended.nparts > nparts)
		{
			term = extended;
			guard->text = join_texts(cover->text, "AND", guard->text);
		}
	}
	(void) term_add(&term, bound, 0);
	guard->shapes = list_make1(term_shape(&term));
	guard->bound_base = term_key(&term) - shape_part_share(bound, 0);
}

Guard *
guard_choose(Node *tree, const Template *template, const TableInfo *table, bool use_expressions)
{
	Guard *guard = palloc0(sizeof(Guard));
	Choice choice = {table, use_expressions};
	Cover *cover = cover_clause(tree, &choice);

	if (template->bind_on != 0)
		index_bound_values(guard, cover, TupleDescAttr(table->desc, template->bind_on - 1),
						   template->bind_operator);
	else if (cover == NULL || !index_terms(guard, cover))
	{
		guard->nkeys = 1;
		guard->keys = palloc(sizeof(uint64));
		guard->keys[0] = GUARD_SCAN_KEY;
		guard->text = "scan";
	}
	return guard;
}
