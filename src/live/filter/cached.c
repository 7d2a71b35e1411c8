/*
 * cached.c
 *	  Treating what is not an immutable function of the row as a cached function of its columns.
 *
 * The ANDs and ORs at the top of the policy, and then of the filter, are walked in the order of
 * their evaluation.  The "gates" of a condition are the tests that a row must have passed to reach
 * it.  They are closed, since the open conditions among them have been replaced already.  For each
 * open condition:
 *
 * 1. The distinct values of its columns are found among the rows that pass its gates.  So it is
 *	  never applied to a row that a SELECT would keep from it, and a filter sees no hidden row.
 * 2. It is evaluated for each of those under the recording, which notes what could change that.
 * 3. It is replaced with "key = ANY (the keys that passed)"; see lookup/key_set.h.
 * 4. The scan of step 1 is not recorded.  Instead the table gets a Read of the rows that pass the
 *	  gates and have some other key.
 *
 * The result is right for every row of the snapshot.  It stays right for a later version of a row,
 * unless that meets the Read of step 4, or something that step 2 read has changed.  Either has the
 * filter resolved again before it is sent the change.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "rewrite/rewriteManip.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/expr.h"
#include "base/local.h"
#include "live/catalog/catalog.h"
#include "live/filter/cached.h"
#include "live/filter/check.h"
#include "live/filter/fold.h"
#include "live/filter/policy_order.h"
#include "live/filter/tree.h"
#include "live/lookup/key_set.h"

/*
 * How many values one statement evaluates.  A Narrower keeps track of no more than a small chunk.
 * But each statement may hash a subquery's whole table again, so where a few small chunks will not
 * do, they are large.
 */
#define SMALL_CHUNK 1000
#define MAX_SMALL_CHUNKS 4
#define LARGE_CHUNK 20000

/* How many of the keys that failed are kept.  A change to a row with another key costs a run. */
#define MAX_FAILED_KEYS 100000

/* Each open condition costs a scan, so an AND or OR with more of them is treated as one. */
#define MAX_OPEN_ARGUMENTS 8

/* The conditions that a row must pass to reach some part of the predicate. */
typedef struct Gates
{
	List *safe;		/* those that are TRUST_SAFE, and may come in any order */
	List *others;	/* in the order of evaluation */
	List *watched;	/* those of either kind that a dependency may apply to every row */
	bool can_quote; /* could an error of one of them quote a hidden row? */
} Gates;

/* The state of cached_resolve(). */
typedef struct Caching
{
	Folded *folded;
	Relation rel;
	Recording *recording;
	List *filter_columns; /* as Vars */
	bool in_policy;		  /* is the policy being walked, rather than the filter? */
} Caching;

/* One open condition, while it is being replaced. */
typedef struct Lookup
{
	Caching *caching;
	const Gates *gates;
	Node *condition;
	bool whole_row; /* does the condition use the whole row? */
	List *columns;	/* Vars for the columns that it uses; see list_columns() */
	Rows *values;	/* the distinct values of those */
	Node *key;

	MemoryContext scratch; /* for one chunk */
	int first;			   /* the first of the values that is yet to be evaluated */
	Rows *outcomes;		   /* for the last chunk, each key and its result */
	KeySet passed;
	KeySet known; /* the keys that passed, and those of the others that are kept */
} Lookup;

static Node *replace_open(Caching *caching, Node *condition, Gates gates);

/* Return the gates with one more, which comes last.  The lists of the argument stay as they are. */
static Gates
add_gate(const Caching *caching, Gates gates, Node *gate)
{
	Trust trust = trust_expression(gate);

	if (trust == TRUST_SAFE)
		gates.safe = lappend(list_copy(gates.safe), gate);
	else
		gates.others = lappend(list_copy(gates.others), gate);
	gates.can_quote |= caching->in_policy && trust != TRUST_SAFE;

	/* A dependency runs no user's code, and must not let a subscriber probe hidden rows. */
	if (trust < TRUST_PROCEDURAL &&
		(caching->in_policy || caching->folded->policy == NULL || trust_is_discreet(gate)))
		gates.watched = lappend(list_copy(gates.watched), gate);
	return gates;
}

static Node *
is_not_true(Node *condition)
{
	return (Node *) expr_boolean_test((Expr *) condition, IS_NOT_TRUE);
}

/* List a Var for each of these columns, or for all of them if the set has zero. */
static List *
list_columns(Relation rel, const Bitmapset *attnums)
{
	List *columns = NIL;

	for (int i = 0; i < RelationGetNumberOfAttributes(rel); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(rel), i);

		if (!column->attisdropped && (bms_is_member(0, attnums) || bms_is_member(i + 1, attnums)))
			columns = lappend(columns, makeVar(1, column->attnum, column->atttypid,
											   column->atttypmod, column->attcollation, 0));
	}
	return columns;
}

/* Make a SELECT of some expressions from the one entry of a range table. */
static Query *
make_select(ParseState *pstate, List *expressions)
{
	Query *query = makeNode(Query);
	RangeTblRef *from = makeNode(RangeTblRef);

	from->rtindex = 1;
	query->commandType = CMD_SELECT;
	query->jointree = makeFromExpr(list_make1(from), NULL);
	foreach_ptr(Expr, expr, expressions)
		query->targetList = lappend(
			query->targetList, makeTargetEntry(expr, foreach_current_index(expr) + 1, NULL, false));
	compat_adopt_range_table(query, pstate);
	return query;
}

/*
 * Set Lookup.values.  The gates become security quals, which the planner keeps in order.  The
 * subscriber needs SELECT on the filter's columns, but as in a SELECT, not on the policy's.
 */
static void
find_values(Lookup *lookup)
{
	Relation rel = lookup->caching->rel;
	ParseState *pstate = make_parsestate(NULL);
	ParseNamespaceItem *item =
		addRangeTableEntryForRelation(pstate, rel, AccessShareLock, NULL,
									  rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE, true);

	item->p_rte->securityQuals = lcons(make_ands_explicit(copyObject(lookup->gates->safe)),
									   copyObject(lookup->gates->others));
	foreach_node(Var, column, lookup->caching->filter_columns)
		markVarForSelectPriv(pstate, column);
	lookup->values = rows_scan(make_select(pstate, copyObject(lookup->columns)));
}

/* Callback for replace_rte_variables(), which takes each column from the list of values instead. */
static Node *
refer_to_values(Var *var, replace_rte_variables_context *context)
{
	const Lookup *lookup = context->callback_arg;
	TupleDesc desc = RelationGetDescr(lookup->caching->rel);
	RowExpr *row;

	foreach_node(Var, column, var->varattno != 0 ? lookup->columns : NIL)
		if (column->varattno == var->varattno)
			return (Node *) makeVar(1, foreach_current_index(column) + 1, var->vartype,
									var->vartypmod, var->varcollid, var->varlevelsup);

	row = makeNode(RowExpr);
	row->row_typeid = var->vartype;
	row->row_format = COERCE_IMPLICIT_CAST;
	for (int i = 0, position = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);

		row->args = lappend(
			row->args, column->attisdropped
						   ? (Node *) makeNullConst(INT4OID, -1, InvalidOid)
						   : (Node *) makeVar(1, ++position, column->atttypid, column->atttypmod,
											  column->attcollation, var->varlevelsup));
	}
	return (Node *) row;
}

/*
 * The body that evaluates the condition for the next chunk of values.
 *
 * The list has two rows of NULLs beyond the query's LIMIT.  The planner would fold the values of a
 * single row into the condition, and so evaluate branches that the executor would not reach.  And
 * with no values at all the query still starts, which checks its privileges and shows its tables.
 */
static void
evaluate_chunk(void *arg)
{
	Lookup *lookup = arg;
	MemoryContext caller = MemoryContextSwitchTo(lookup->scratch);
	int size = lookup->values->count <= MAX_SMALL_CHUNKS * SMALL_CHUNK ? SMALL_CHUNK : LARGE_CHUNK;
	int count = Min(lookup->values->count - lookup->first, size);
	ParseState *pstate = make_parsestate(NULL);
	List *rows = NIL;
	List *padding = NIL;
	List *types = NIL;
	List *typmods = NIL;
	List *collations = NIL;
	bool has_sublinks = checkExprHasSubLink(lookup->condition);
	Query *query;

	for (int i = 0; i < count; i++)
		rows = lappend(rows, rows_constants(lookup->values, lookup->first++));
	foreach_ptr(Node, column, lookup->columns)
	{
		types = lappend_oid(types, exprType(column));
		typmods = lappend_int(typmods, exprTypmod(column));
		collations = lappend_oid(collations, exprCollation(column));
		padding = lappend(
			padding, makeNullConst(llast_oid(types), llast_int(typmods), llast_oid(collations)));
	}
	(void) addRangeTableEntryForValues(pstate, lappend(lappend(rows, padding), padding), types,
									   typmods, collations, NULL, false, true);

	query = make_select(
		pstate, (List *) replace_rte_variables((Node *) list_make2(lookup->key, lookup->condition),
											   1, 0, refer_to_values, lookup, &has_sublinks));
	query->hasSubLinks = has_sublinks;
	query->limitOption = LIMIT_OPTION_COUNT;
	query->limitCount = (Node *) makeConst(INT8OID, -1, InvalidOid, sizeof(int64),
										   Int64GetDatum(count), false, FLOAT8PASSBYVAL);
	lookup->outcomes = rows_select(query, (PlanTerms){0});
	MemoryContextSwitchTo(caller);
}

/* Choose the key, evaluate the condition for all the values, and sort their keys into the sets. */
static void
evaluate_values(Lookup *lookup)
{
	int failed = 0;

	lookup->scratch = CHILD_CONTEXT("pushidx chunk");
	lookup->key = key_set_choose_key(lookup->columns, lookup->values);
	lookup->passed = key_set_begin(lookup->key);
	lookup->known = key_set_begin(lookup->key);
	do
	{
		fold_record(lookup->caching->recording, evaluate_chunk, lookup);
		for (int i = 0; i < lookup->outcomes->count; i++)
		{
			Datum key = rows_value(lookup->outcomes, i, 0);
			bool isnull = rows_is_null(lookup->outcomes, i, 0);
			bool passes = !rows_is_null(lookup->outcomes, i, 1) &&
						  DatumGetBool(rows_value(lookup->outcomes, i, 1));

			if (passes)
				key_set_add(&lookup->passed, key, isnull);
			if (passes || failed++ < MAX_FAILED_KEYS)
				key_set_add(&lookup->known, key, isnull);
		}
		MemoryContextReset(lookup->scratch);
	} while (lookup->first < lookup->values->count);
	MemoryContextDelete(lookup->scratch);
}

/* Is this an error of the server's or of ours whose text cannot come from a row? */
static bool
quotes_no_row(const ErrorData *error)
{
	static const char *const raisers[] = {"aclcheck_error", "portable_refuse",
										  "sandbox_refuse_entry", "sandbox_refuse_table",
										  "PreventCommandIfReadOnly"};
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);

	for (size_t i = 0; error->funcname != NULL && i < lengthof(raisers); i++)
		if (strcmp(error->funcname, raisers[i]) == 0)
			return true;
	return strcmp(error->domain, PG_TEXTDOMAIN("postgres")) == 0 &&
		   (category == ERRCODE_OPERATOR_INTERVENTION || category == ERRCODE_TRANSACTION_ROLLBACK ||
			category == ERRCODE_INSUFFICIENT_RESOURCES ||
			error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE);
}

/* Take a step.  If it applies the policy to hidden rows, an error must not quote any of them. */
static void
take_step(void (*step)(Lookup *lookup), Lookup *lookup, bool can_quote)
{
	MemoryContext caller = CurrentMemoryContext;

	PG_TRY();
	{
		step(lookup);
	}
	PG_CATCH();
	{
		ErrorData *error;

		if (!can_quote)
			PG_RE_THROW();
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
		error->context = error->internalquery = NULL;
		if (quotes_no_row(error))
			ReThrowError(error);
		ereport(ERROR, (errcode(ERRCODE_DATA_EXCEPTION),
						errmsg("a policy of the table raised an error for a row"),
						errhint("To see the error, select from the table as the subscriber.")));
	}
	PG_END_TRY();
}

/* Add the Read of the rows that reach the condition with a key that is not known. */
static void
watch_unknown_keys(Lookup *lookup)
{
	const Gates *gates = lookup->gates;
	Node *unknown = is_not_true(key_set_test(&lookup->known, lookup->key));
	Read read = {RelationGetRelid(lookup->caching->rel), GetUserId(),
				 tree_columns((Node *) list_make3(gates->safe, gates->others, lookup->columns)),
				 lookup->whole_row,
				 list_make1(make_ands_explicit(lappend(list_copy(gates->watched), unknown)))};

	reads_add(lookup->caching->recording, &read);
}

/* Say what makes a condition open. */
static CachedPart
describe_open(Node *condition)
{
	if (checkExprHasSubLink(condition))
		return (CachedPart){CACHED_SUBQUERY};
	foreach_oid(function, tree_functions(condition))
		if (!catalog_is_builtin(function) && catalog_function_is_procedural(function))
			return (CachedPart){CACHED_FUNCTION, function};
	return (CachedPart){CACHED_EXPRESSION};
}

/* Return a closed condition that is true for just those rows for which an open one is. */
static Node *
replace_condition(Caching *caching, Node *condition, const Gates *gates)
{
	Recording *recording = caching->recording;
	Bitmapset *attnums = tree_columns(condition);
	Lookup lookup = {caching, gates, condition, bms_is_member(0, attnums),
					 list_columns(caching->rel, attnums)};

	if (lookup.columns == NIL)
		lookup.columns = list_make1(makeBoolConst(true, false));
	if (caching->folded->cached.kind == CACHED_NOTHING)
		caching->folded->cached = describe_open(condition);

	/* The condition may print a column, whose type's labels or fields can be renamed. */
	recording->calls.uses |= USES_TYPES;
	recording->repetitive = true;
	recording->hidden_values |= caching->in_policy;
	recording->author = caching->in_policy ? InvalidOid : GetUserId();
	(void) fold_note(condition, recording);

	take_step(find_values, &lookup, gates->can_quote);
	take_step(evaluate_values, &lookup, caching->in_policy);
	watch_unknown_keys(&lookup);
	return key_set_test(&lookup.passed, lookup.key);
}

/* May the condition be applied to any row, before all others? */
static bool
is_harmless_gate(Node *condition)
{
	return trust_expression(condition) == TRUST_SAFE && check_is_closed(condition, false);
}

/*
 * Replace the open conditions within the arguments of an AND or OR.  "positions" lists the
 * arguments in the order of their evaluation.  A row reaches an argument of an OR only if those
 * before it are not true.
 */
static void
replace_arguments(Caching *caching, BoolExpr *junction, List *positions, Gates gates)
{
	bool is_or = junction->boolop == OR_EXPR;
	List *later = NIL;

	foreach_int(position, positions)
	{
		Node *arg = list_nth(junction->args, position);

		if (is_harmless_gate(arg))
			gates = add_gate(caching, gates, is_or ? is_not_true(arg) : arg);
		else
			later = lappend_int(later, position);
	}
	foreach_int(position, later)
	{
		Node *arg = replace_open(caching, list_nth(junction->args, position), gates);

		lfirst(list_nth_cell(junction->args, position)) = arg;
		gates = add_gate(caching, gates, is_or ? is_not_true(arg) : arg);
	}
}

/* List the positions of an AND's or OR's arguments, in the order in which a scan takes them. */
static List *
order_arguments(const Folded *folded, const BoolExpr *junction)
{
	List *positions = NIL;

	if ((const Node *) junction == folded->policy && folded->order != NIL)
		return policy_positions(folded->order);
	if ((const Node *) junction == folded->filter && junction->boolop == AND_EXPR)
		return policy_positions_by_cost(junction->args);
	for (int i = 0; i < list_length(junction->args); i++)
		positions = lappend_int(positions, i);
	return positions;
}

/*
 * Return a closed form of a condition in which NULL counts as false.  This scribbles on the tree.
 */
static Node *
replace_open(Caching *caching, Node *condition, Gates gates)
{
	const Folded *folded = caching->folded;
	BoolExpr *junction = (BoolExpr *) condition;
	int open = 0;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (check_is_closed(condition, caching->in_policy))
		return condition;
	if (!is_andclause(condition) && !is_orclause(condition))
		return replace_condition(caching, condition, &gates);

	/* The order of the conjuncts at the top is not the one in which they are written. */
	foreach_ptr(Node, arg, junction->args)
		open += !check_is_closed(arg, caching->in_policy);
	if (open > MAX_OPEN_ARGUMENTS &&
		!(is_andclause(condition) && (condition == folded->policy || condition == folded->filter)))
		return replace_condition(caching, condition, &gates);
	replace_arguments(caching, junction, order_arguments(folded, junction), gates);
	return condition;
}

/*
 * The sandbox body of cached_resolve().  The policy need not be evaluated for rows that fail a
 * harmless conjunct of the filter, so it comes out right only in conjunction with this filter.
 */
static void
replace_all(void *arg)
{
	Caching *caching = arg;
	Folded *folded = caching->folded;
	Gates for_policy = {0};
	Gates for_filter = {0};

	if (folded->policy != NULL)
	{
		foreach_ptr(Node, conjunct, make_ands_implicit((Expr *) folded->filter))
			if (is_harmless_gate(conjunct))
				for_policy = add_gate(caching, for_policy, conjunct);
		caching->in_policy = true;
		folded->policy = replace_open(caching, folded->policy, for_policy);
		if (trust_expression(folded->policy) == TRUST_SAFE)
			folded->order = NIL;
		foreach_ptr(Node, conjunct,
					make_ands_implicit((Expr *) policy_arrange(folded->policy, folded->order)))
			for_filter = add_gate(caching, for_filter, conjunct);
		caching->in_policy = false;
	}
	folded->filter = replace_open(caching, folded->filter, for_filter);
}

/*
 * Replace the open conditions of a policy and a filter, if there are any, under the active
 * snapshot. What the result depends on is added to the recording.  The caller has locked the table.
 */
void
cached_resolve(Folded *folded, Relation rel, Recording *recording)
{
	Caching caching = {folded, rel, recording};

	if (check_is_closed(folded->policy, true) && check_is_closed(folded->filter, false))
		return;
	check_usable((Node *) list_make2(folded->policy, folded->filter));

	/* The subscriber's functions are about to see rows, before template_check() has been passed. */
	if (!compat_may_use_schema(RelationGetNamespace(rel), GetUserId()))
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_SCHEMA,
					   get_namespace_name(RelationGetNamespace(rel)));
	caching.filter_columns = list_columns(rel, tree_columns(folded->filter));
	sandbox_run_inline(replace_all, &caching);
	recording->author = GetUserId();
	calls_inspect_defaults(&recording->calls);
	fold_check_calls(&recording->calls);
}
