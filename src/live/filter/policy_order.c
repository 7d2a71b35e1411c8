/*
 * policy_order.c
 *	  Keeping the order in which the conditions of a table's policies are evaluated.
 *
 * A scan takes its security quals level by level, and within a level the cheapest conjunct first.
 * Resolving loses the levels and changes the costs, so both are worked out from the FoldStages that
 * the policy went through.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"

#include "base/compat.h"
#include "live/filter/policy_order.h"
#include "live/filter/tree.h"
#include "live/sandbox/trust.h"

/* A subquery that runs again for each row costs more than any function. */
#define RESCAN_COST 1e6

/* The planner moves a leakproof clause that costs less than this to the first security level. */
#define CHEAP_COST (10 * cpu_operator_cost)

/* The sort key of one conjunct of the resolved policy. */
typedef struct Rank
{
	int position; /* in the resolved AND */
	int level;	  /* the security level that a SELECT would give its original */
	Cost cost;	  /* of that original */
} Rank;

/* The arguments and the result of rank_conjuncts(). */
typedef struct Ordering
{
	List *quals; /* the security quals, one for each level */
	FoldStages stages;
	List *conjuncts; /* of the resolved policy */
	Rank *ranks;	 /* one for each conjunct */
} Ordering;

/*
 * Mutator that replaces each subquery with the part of it that is computed for every row.  The
 * context is a Cost, which is increased for each subquery that a SELECT would run for every row.
 */
static Node *
strip_subqueries(Node *node, void *context)
{
	Cost *cost = context;

	if (node == NULL || !IsA(node, SubLink))
		return expression_tree_mutator(node, strip_subqueries, context);
	if (contain_vars_of_level(((SubLink *) node)->subselect, 1))
		*cost += RESCAN_COST;
	if (((SubLink *) node)->testexpr != NULL)
		return strip_subqueries(((SubLink *) node)->testexpr, context);
	return (Node *) makeNullConst(exprType(node), -1, InvalidOid);
}

/* Estimate the planner's cost per row for a clause, which may have unplanned subqueries. */
static Cost
clause_cost(Node *clause)
{
	Cost rescans = 0;
	QualCost cost;

	cost_qual_eval_node(&cost, strip_subqueries(clause, &rescans), NULL);
	return cost.per_tuple + rescans;
}

/* Return how many conjuncts the tree contributes to an AND, once that is simplified. */
static int
count_conjuncts(Node *tree)
{
	int count = 0;

	foreach_ptr(Node, conjunct, make_ands_implicit((Expr *) tree_simplify(tree, true)))
		count += !IsA(conjunct, Const);
	return count;
}

/*
 * Trace each conjunct back to the qual that it came from, and give it that qual's level and its
 * original cost.  This is a sandbox body, because simplifying runs users' immutable functions.
 */
static void
rank_conjuncts(void *arg)
{
	Ordering *ordering = arg;
	List *written = make_ands_implicit((Expr *) ordering->stages.simplified);
	List *folded = list_length(written) > 1 ? make_ands_implicit((Expr *) ordering->stages.folded)
											: list_make1(ordering->stages.folded);
	int level = -1;
	int left_in_level = 0;
	int next = 0;
	ListCell *before;
	ListCell *after;

	forboth(before, written, after, folded)
	{
		Cost cost = clause_cost(lfirst(before));
		bool passes = cost < CHEAP_COST && !contain_leaked_vars(lfirst(before));

		while (left_in_level == 0 && level + 1 < list_length(ordering->quals))
			left_in_level = count_conjuncts(list_nth(ordering->quals, ++level));
		left_in_level--;

		for (int n = count_conjuncts(lfirst(after));
			 n > 0 && next < list_length(ordering->conjuncts); n--, next++)
			ordering->ranks[next] = (Rank){next, passes ? 0 : level, cost};
	}
}

/* qsort comparator: by level, then by cost, then by position. */
static int
compare_ranks(const void *x, const void *y)
{
	const Rank *a = x;
	const Rank *b = y;

	if (a->level != b->level)
		return a->level - b->level;
	if (a->cost != b->cost)
		return a->cost < b->cost ? -1 : 1;
	return a->position - b->position;
}

/* Resolve the AND of a table's security quals, as fold_resolve() does, and set *order. */
Node *
policy_resolve(List *quals, Recording *recording, List **order)
{
	Ordering ordering = {quals};
	Node *policy = fold_resolve((Node *) make_ands_explicit(quals), recording, &ordering.stages);
	int count;

	*order = NIL;
	if (!is_andclause(policy) || trust_expression(policy) == TRUST_SAFE)
		return policy;

	ordering.conjuncts = make_ands_implicit((Expr *) policy);
	count = list_length(ordering.conjuncts);
	ordering.ranks = palloc(count * sizeof(Rank));
	for (int i = 0; i < count; i++)
		ordering.ranks[i] = (Rank){i, list_length(quals)};
	sandbox_run_inline(rank_conjuncts, &ordering);

	/*
	 * A conjunct that cannot fail goes first, since all that it can do is keep rows from reaching
	 * the other conjuncts.
	 */
	for (int i = 0; i < count; i++)
		if (trust_expression(list_nth(ordering.conjuncts, i)) == TRUST_SAFE)
			ordering.ranks[i] = (Rank){i, 0, -1};

	qsort(ordering.ranks, count, sizeof(Rank), compare_ranks);
	for (int i = 0; i < count; i++)
		*order =
			lappend_int(lappend_int(*order, ordering.ranks[i].level), ordering.ranks[i].position);
	return policy;
}

/* Return the conjunct for the pair that begins at this index of the order. */
static Node *
conjunct_at(Node *policy, List *order, int index)
{
	return list_nth(castNode(BoolExpr, policy)->args, list_nth_int(order, index + 1));
}

/* List the positions of the policy's conjuncts, in the order of evaluation. */
List *
policy_positions(List *order)
{
	List *positions = NIL;

	for (int i = 0; i < list_length(order); i += 2)
		positions = lappend_int(positions, list_nth_int(order, i + 1));
	return positions;
}

/* Likewise for the conjuncts of a filter, which are all of one level. */
List *
policy_positions_by_cost(List *conjuncts)
{
	Rank *ranks = palloc(list_length(conjuncts) * sizeof(Rank));
	List *positions = NIL;

	for (int i = 0; i < list_length(conjuncts); i++)
		ranks[i] = (Rank){i, 0, clause_cost(list_nth(conjuncts, i))};
	qsort(ranks, list_length(conjuncts), sizeof(Rank), compare_ranks);
	for (int i = 0; i < list_length(conjuncts); i++)
		positions = lappend_int(positions, ranks[i].position);
	return positions;
}

/* Return the policy with its conjuncts in the order of evaluation. */
Node *
policy_arrange(Node *policy, List *order)
{
	List *conjuncts = NIL;

	for (int i = 0; i < list_length(order); i += 2)
		conjuncts = lappend(conjuncts, conjunct_at(policy, order, i));
	return order != NIL ? (Node *) make_andclause(conjuncts) : policy;
}

/*
 * Return the policy as a list of security quals that the planner will evaluate in this order.  Each
 * further qual is a barrier that keeps indexes from being used.  So a new one begins only at a new
 * level, or where the planner's sorting by cost would swap two conjuncts.
 */
List *
policy_barriers(Node *policy, List *order)
{
	List *quals = NIL;
	List *group = NIL;
	Cost last_cost = 0;

	if (order == NIL)
		return policy != NULL ? list_make1(policy) : NIL;
	for (int i = 0; i < list_length(order); i += 2)
	{
		Node *conjunct = conjunct_at(policy, order, i);
		Cost cost = clause_cost(conjunct);

		if (i > 0 && (list_nth_int(order, i) != list_nth_int(order, i - 2) || cost < last_cost))
		{
			quals = lappend(quals, make_ands_explicit(group));
			group = NIL;
		}
		group = lappend(group, conjunct);
		last_cost = cost;
	}
	return lappend(quals, make_ands_explicit(group));
}
