/*
 * guard.c
 *	  Choosing the guard that a subscription is indexed under.
 *
 * The filter is covered by an OR of terms, and each term becomes one key.  All of this directory
 * runs without Database.lock, in whichever process resolves or binds a subscription.
 */
#include "postgres.h"

#include "lib/qunique.h"
#include "utils/builtins.h"

#include "live/guard/combine.h"
#include "live/guard/equality.h"
#include "live/guard/guard.h"

/*
 * Each shape must be computed and looked up for every change, so a cover with more shapes than this
 * is not used.
 */
#define MAX_SHAPES 32

/* Order GuardKeys so that two compare equal only if they would go into the same bucket. */
static int
compare_keys(const void *x, const void *y)
{
	const GuardKey *a = x;
	const GuardKey *b = y;

	if (a->term != b->term)
		return (uintptr_t) a->term < (uintptr_t) b->term ? -1 : 1;
	return (a->key > b->key) - (a->key < b->key);
}

/* Append a term's endpoints to the list, except any that another term has added already. */
static List *
gather_endpoints(List *endpoints, const Term *term)
{
	for (int i = 0; i < term->nchecks; i++)
	{
		for (int side = 0; side < 2; side++)
		{
			Endpoint *end = term->checks[i]->ends[side];

			if (end == NULL || end->listed)
				continue;
			end->listed = true;
			endpoints = lappend(endpoints, end);
		}
	}
	return endpoints;
}

/*
 * Give the guard a key for each of the cover's terms.  Returns false, and leaves the guard
 * unchanged, if there are too many shapes.
 */
static bool
index_terms(Guard *guard, const Cover *cover)
{
	const Term *examples[MAX_SHAPES];
	int nshapes = 0;
	int nterms = list_length(cover->terms);
	GuardKey *keys = palloc(nterms * sizeof(GuardKey));
	List *endpoints = NIL;

	for (int i = 0; i < nterms; i++)
	{
		const Term *term = list_nth(cover->terms, i);
		int shape = 0;

		while (shape < nshapes && !term_same_shape(term, examples[shape]))
			shape++;
		if (shape == MAX_SHAPES)
			return false;
		if (shape == nshapes)
			examples[nshapes++] = term;
		keys[i] = (GuardKey){term_key(term), term_has_checks(term) ? term : NULL, shape};
		keys[i].nothers = term_other_keys(term, &keys[i].others);
		endpoints = gather_endpoints(endpoints, term);
	}

	for (int i = 0; i < nshapes; i++)
		guard->shapes = lappend(guard->shapes, term_shape(examples[i]));
	qsort(keys, nterms, sizeof(GuardKey), compare_keys);
	guard->nkeys = qunique(keys, nterms, sizeof(GuardKey), compare_keys);
	guard->keys = keys;
	guard->endpoints = endpoints;
	guard->text = cover->terms != NIL ? cover->text : "never";
	return true;
}

/*
 * Make the guard of a subscription with bind_on.  It has one shape and no keys, since each value is
 * indexed separately when it is bound.  If the filter's equalities make a single key, that key is
 * included in each value's key.  "cover" may be NULL.
 */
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

		if (term_add_hash(&extended, bound, 0) && extended.nparts > nparts)
		{
			term = extended;
			guard->text = cover_join_texts(cover->text, "AND", guard->text);
		}
	}
	(void) term_add_hash(&term, bound, 0);
	guard->shapes = list_make1(term_shape(&term));
	guard->bound_base = term_key(&term) - part_share(bound, 0);
}

/*
 * Choose the guard for a filter.  "tree" is a condition that holds for every row that the template
 * accepts, after folding and with its constants in place; under a policy, see
 * trust_discreet_part().  Without "use_quotas", only one clause of each AND is used, and it must be
 * on a basic part (see part_is_basic()), so guard_index_admits() is sure to accept the result.
 *
 * The caller passes the guard's endpoints to order_map_locate() shortly before it indexes the
 * guard.  Entries that others add to an order map in between can make a range wider than it need
 * be.
 */
Guard *
guard_choose(Node *tree, const Template *template, const TableInfo *table, bool use_quotas)
{
	Guard *guard = palloc0(sizeof(Guard));
	CoverOptions options = {table, .basic_only = !use_quotas,
							.only_equalities = template->bind_on != 0};
	Cover *cover = combine_clauses(tree, &options);

	if (template->bind_on != 0)
	{
		index_bound_values(guard, use_quotas ? cover : NULL,
						   TupleDescAttr(table->desc, template->bind_on - 1),
						   template->bind_operator);
		return guard;
	}

	if (cover != NULL)
	{
		if (index_terms(guard, cover))
			return guard;

		/* The cover has too many shapes.  A cover of the equalities alone may have fewer. */
		options.only_equalities = true;
		if ((cover = combine_clauses(tree, &options)) != NULL && index_terms(guard, cover))
			return guard;
	}

	guard->nkeys = 1;
	guard->keys = palloc(sizeof(GuardKey));
	guard->keys[0] = (GuardKey){GUARD_SCAN_KEY};
	guard->text = "scan";
	return guard;
}
