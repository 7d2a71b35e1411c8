/*
 * difference.c
 *	  A condition for the rows that one predicate accepts and another does not.
 *
 * "a AND b IS NOT TRUE" is exact, but makes the server read all the rows of a.  So a "hint" is
 * added: a condition that every such row meets, and that an index can serve.  Where the two differ
 * only in a list of values, the hint is the values that b lacks.  Where they differ in a bound, it
 * is the range between the bounds.  A hint is TRUST_SAFE, so it may be applied to any row and in
 * any order.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/array.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/expr.h"
#include "live/catchup/difference.h"
#include "live/filter/policy_order.h"
#include "live/filter/tree.h"

/* After this many comparisons of parts, a hint is left as wide as it then is. */
#define MAX_STEPS 100000

/* An entry of the hash table of an array's elements. */
typedef struct Element
{
	Datum value;
	char status;
} Element;

/* The type of those elements, which are told apart by their images. */
typedef struct ElementType
{
	int16 length;
	bool by_value;
	char align;
} ElementType;

#define TYPE_OF(table) ((const ElementType *) (table)->private_data)

#define SH_PREFIX elements
#define SH_ELEMENT_TYPE Element
#define SH_KEY_TYPE Datum
#define SH_KEY value
#define SH_HASH_KEY(table, key)                                                                    \
	datum_image_hash(key, TYPE_OF(table)->by_value, TYPE_OF(table)->length)
#define SH_EQUAL(table, a, b) datum_image_eq(a, b, TYPE_OF(table)->by_value, TYPE_OF(table)->length)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

static Node *make_hint(Node *a, Node *b, int *steps);

static bool
is_constant(Node *node, bool truth)
{
	return IsA(node, Const) &&
		   (!((Const *) node)->constisnull && DatumGetBool(((Const *) node)->constvalue)) == truth;
}

/*
 * Return the constant that is the second argument of a clause, unless it is NULL or there is none.
 */
static Const *
second_constant(List *args)
{
	Const *constant = list_length(args) == 2 ? lsecond(args) : NULL;

	return constant != NULL && IsA(constant, Const) && !constant->constisnull ? constant : NULL;
}

/* Return the hint for "x op ANY (one array)" against "x op ANY (another)". */
static Node *
subtract_values(const ScalarArrayOpExpr *a, const ScalarArrayOpExpr *b)
{
	Const *ours = second_constant(a->args);
	ArrayType *others = DatumGetArrayTypeP(second_constant(b->args)->constvalue);
	Oid type = get_element_type(ours->consttype);
	ScalarArrayOpExpr *hint = memcpy(palloc(sizeof(*a)), a, sizeof(*a));
	ArrayBuildState *left = NULL;
	ElementType element;
	elements_hash *known;
	ArrayIterator iterator;
	Datum value;
	bool isnull;
	bool found;

	get_typlenbyvalalign(type, &element.length, &element.by_value, &element.align);
	known = elements_create(CurrentMemoryContext,
							ArrayGetNItems(ARR_NDIM(others), ARR_DIMS(others)), &element);
	iterator = array_create_iterator(others, 0, NULL);
	while (array_iterate(iterator, &value, &isnull))
		if (!isnull)
			(void) elements_insert(known, value, &found);

	iterator = array_create_iterator(DatumGetArrayTypeP(ours->constvalue), 0, NULL);
	while (array_iterate(iterator, &value, &isnull))
		if (isnull || elements_lookup(known, value) == NULL)
			left = accumArrayResult(left, value, isnull, type, CurrentMemoryContext);
	if (left == NULL)
		return makeBoolConst(false, false);
	hint->args = list_make2(linitial(a->args),
							makeConst(ours->consttype, -1, ours->constcollid, -1,
									  makeArrayResult(left, CurrentMemoryContext), false, false));
	return (Node *) hint;
}

/* Do two clauses differ only in the constant arrays of an ANY? */
static bool
differ_in_values(Node *x, Node *y)
{
	const ScalarArrayOpExpr *a = (ScalarArrayOpExpr *) x;
	const ScalarArrayOpExpr *b = (ScalarArrayOpExpr *) y;

	return IsA(x, ScalarArrayOpExpr) && IsA(y, ScalarArrayOpExpr) && a->useOr && b->useOr &&
		   a->opno == b->opno && a->inputcollid == b->inputcollid &&
		   second_constant(a->args) != NULL && second_constant(b->args) != NULL &&
		   second_constant(a->args)->consttype == second_constant(b->args)->consttype &&
		   equal(linitial(a->args), linitial(b->args));
}

/* Do two clauses differ only in one constant operand, of an operator that has a negator? */
static bool
differ_in_bound(Node *x, Node *y)
{
	const OpExpr *a = (OpExpr *) x;
	const OpExpr *b = (OpExpr *) y;

	if (!IsA(x, OpExpr) || !IsA(y, OpExpr) || a->opno != b->opno || list_length(a->args) != 2 ||
		a->inputcollid != b->inputcollid || !op_strict(a->opno) ||
		!OidIsValid(get_negator(a->opno)))
		return false;
	for (int side = 0; side < 2; side++)
		if (IsA(list_nth(b->args, side), Const) &&
			!list_nth_node(Const, b->args, side)->constisnull &&
			equal(list_nth(a->args, !side), list_nth(b->args, !side)))
			return true;
	return false;
}

/* Return the hint for two clauses that are neither an AND nor an OR. */
static Node *
compare_clauses(Node *a, Node *b)
{
	Node *hint = NULL;

	if (differ_in_values(a, b))
		hint = subtract_values((ScalarArrayOpExpr *) a, (ScalarArrayOpExpr *) b);
	else if (differ_in_bound(a, b))
		hint = (Node *) make_andclause(list_make2(a, negate_clause(b)));
	if (hint != NULL)
		fix_opfuncids(hint);
	return hint != NULL && trust_expression(hint) == TRUST_SAFE ? hint : makeBoolConst(true, false);
}

/*
 * Return the OR, or else the AND, of the hints for each argument of a junction against the other
 * condition.  The junction is one of "a" and "b".
 */
static Node *
combine_hints(Node *junction, Node *a, Node *b, bool is_or, int *steps)
{
	List *hints = NIL;

	foreach_ptr(Node, part, ((BoolExpr *) junction)->args)
	{
		Node *hint = junction == a ? make_hint(part, b, steps) : make_hint(a, part, steps);

		if (is_constant(hint, is_or))
			return hint;
		if (!is_constant(hint, !is_or))
			hints = list_append_unique(hints, hint);
	}
	if (list_length(hints) <= 1)
		return hints != NIL ? linitial(hints) : makeBoolConst(!is_or, false);
	return (Node *) makeBoolExpr(is_or ? OR_EXPR : AND_EXPR, hints, -1);
}

/* Return a condition that is true wherever "a" is true and "b" is not. */
static Node *
make_hint(Node *a, Node *b, int *steps)
{
	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (is_constant(a, false) || is_constant(b, true) || equal(a, b))
		return makeBoolConst(false, false);
	if (++*steps > MAX_STEPS)
		return makeBoolConst(true, false);
	if (is_andclause(b))
		return combine_hints(b, a, b, true, steps);
	if (is_orclause(a))
		return combine_hints(a, a, b, true, steps);
	if (is_andclause(a))
		return combine_hints(a, a, b, false, steps);
	if (is_orclause(b))
		return combine_hints(b, a, b, false, steps);
	return compare_clauses(a, b);
}

/* Return an item's policy and its filter as a list of two, with their constants. */
static List *
read_predicate(const LoadItem *item, const TableInfo *table)
{
	const Template *template = item->template;
	Node *policy = template_policy(template);

	policy = policy != NULL ? policy_arrange(policy, template_policy_order(template))
							: makeBoolConst(true, false);
	return (List *) tree_lower_constants(
		table_fit_tree(table, (Node *) list_make2(policy, template_tree(template))),
		item->constants, template->nconstants);
}

/*
 * Return a condition that selects, among the rows that an item accepts, those that another item
 * does not.  Returns NULL if there can be none.  Bound values are left out of account.
 */
Node *
difference_condition(const LoadItem *item, const LoadItem *other, const TableInfo *table)
{
	List *theirs = read_predicate(other, table);
	int steps = 0;
	Node *hint = make_hint((Node *) make_andclause(read_predicate(item, table)),
						   (Node *) make_andclause(theirs), &steps);
	CaseWhen *when = makeNode(CaseWhen);
	CaseExpr *accepts = makeNode(CaseExpr);

	if (is_constant(hint, false))
		return NULL;

	/* The other filter too must see only the rows that its policy accepts. */
	when->expr = linitial(theirs);
	when->result = lsecond(theirs);
	accepts->casetype = BOOLOID;
	accepts->args = list_make1(when);
	accepts->defresult = (Expr *) makeBoolConst(false, false);
	return make_and_qual(hint, (Node *) expr_boolean_test((Expr *) accepts, IS_NOT_TRUE));
}
