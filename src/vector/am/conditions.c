/*
 * conditions.c
 *	  A query's conditions on an index's filter columns: finding them, and giving them to a search.
 *
 * The planner matches clauses to the columns of an index scan, but not of a custom scan.  It would
 * also pass over those that are not leakproof under row-level security, which a Selection may test.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "executor/nodeSubplan.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "vector/am/conditions.h"

/* A subquery with more values than this is tested only on the table's rows. */
#define MAX_SUBQUERY_VALUES 10000

typedef enum ConditionForm
{
	FORM_COMPARISON, /* column operator value */
	FORM_ANY,		 /* column = ANY (value) */
	FORM_SUBQUERY,	 /* column IN (SELECT ...), where the value is the SubPlan's plan_id */
	FORM_FIELD,		 /* if the value, which is jsonb, is a string, the column must be that */
	FORM_NULL_TEST	 /* the value says whether the column must be NULL, or must not */
} ConditionForm;

/* The items of Conditions.described for one condition. */
enum
{
	ITEM_FORM,
	ITEM_COLUMN,
	ITEM_STRATEGY,
	ITEM_TYPE,
	ITEM_COLLATION,
	NUM_ITEMS
};

/* What a clause says of one filter column. */
typedef struct Condition
{
	ConditionForm form;
	Comparison comparison;
	Node *value;
} Condition;

/* Match "operand operator value", where the value must stay the same throughout a search. */
static bool
match_operator(PlannerInfo *root, IndexOptInfo *index, Node *operand, Oid opno, Oid collation,
			   Node *value, Condition *condition)
{
	Comparison *comparison = &condition->comparison;
	int column = comparison->column;
	Oid left;

	if (!match_index_to_operand(operand, column, index) ||
		bms_is_member((int) index->rel->relid, pull_varnos(root, value)) ||
		contain_volatile_functions(value) || contain_subplans(value))
		return false;
	comparison->strategy = get_op_opfamily_strategy(opno, index->opfamily[column]);
	if (comparison->strategy == InvalidStrategy)
		return false;
	op_input_types(opno, &left, &comparison->type);
	comparison->collation = collation;
	condition->value = value;
	return keys_can_test(comparison, left, index->indexcollations[column]);
}

/* Match a boolean column that stands alone, under NOT, or before IS TRUE or IS FALSE. */
static bool
match_boolean(IndexOptInfo *index, Node *clause, Condition *condition)
{
	int column = condition->comparison.column;
	bool wanted = true;

	if (!match_index_to_operand(clause, column, index))
	{
		BooleanTest *test = (BooleanTest *) clause;

		if (is_notclause(clause))
			clause = (Node *) get_notclausearg(clause);
		else if (IsA(test, BooleanTest) &&
				 (test->booltesttype == IS_TRUE || test->booltesttype == IS_FALSE))
			clause = (Node *) test->arg;
		wanted = IsA(test, BooleanTest) && test->booltesttype == IS_TRUE;
	}
	condition->comparison = (Comparison){column, BTEqualStrategyNumber, BOOLOID};
	condition->value = makeBoolConst(wanted, false);
	return match_index_to_operand(clause, column, index);
}

/*
 * Match "column IN (SELECT ...)" where the executor keeps the subquery's values in a hash table. In
 * a policy that does not become a join.  The column must be a plain one; see apply_subquery().
 */
static bool
match_subquery(PlannerInfo *root, IndexOptInfo *index, const SubPlan *subplan, Condition *condition)
{
	OpExpr *op = (OpExpr *) subplan->testexpr;

	if (!subplan->useHashTable || !is_opclause(op) ||
		index->indexkeys[condition->comparison.column] == 0)
		return false;
	condition->form = FORM_SUBQUERY;
	return match_operator(root, index, linitial(op->args), op->opno, op->inputcollid,
						  (Node *) makeConst(INT4OID, -1, InvalidOid, sizeof(int32),
											 Int32GetDatum(subplan->plan_id), false, true),
						  condition);
}

/* Match "document @> value", if the column is a field of the document as text. */
static bool
match_containment(PlannerInfo *root, IndexOptInfo *index, const OpExpr *op, Condition *condition)
{
	int column = condition->comparison.column;
	OpExpr *field = (OpExpr *) list_nth_node(TargetEntry, index->indextlist, column)->expr;
	Node *value = lsecond(op->args);

	if (!is_opclause(field) || get_opcode(field->opno) != F_JSONB_OBJECT_FIELD_TEXT ||
		!equal(linitial(field->args), linitial(op->args)) || !IsA(lsecond(field->args), Const))
		return false;
	value = (Node *) makeFuncExpr(F_JSONB_OBJECT_FIELD, JSONBOID,
								  list_make2(value, lsecond(field->args)), InvalidOid, InvalidOid,
								  COERCE_EXPLICIT_CALL);
	value = eval_const_expressions(root, value);
	condition->form = FORM_FIELD;
	return !(IsA(value, Const) && ((Const *) value)->constisnull) &&
		   match_operator(root, index, (Node *) field, TextEqualOperator,
						  index->indexcollations[column], value, condition);
}

/* Match "column = a OR column = b ...", as if it were written with IN. */
static bool
match_alternatives(PlannerInfo *root, IndexOptInfo *index, List *clauses, Condition *condition)
{
	ArrayExpr *array = makeNode(ArrayExpr);

	foreach_ptr(OpExpr, op, clauses)
	{
		Condition one = {FORM_ANY, {condition->comparison.column}};

		if (!is_opclause(op) || list_length(op->args) != 2 ||
			!match_operator(root, index, linitial(op->args), op->opno, op->inputcollid,
							lsecond(op->args), &one) ||
			one.comparison.strategy != BTEqualStrategyNumber ||
			(array->elements != NIL &&
			 (exprType(one.value) != array->element_typeid ||
			  one.comparison.type != condition->comparison.type ||
			  one.comparison.collation != condition->comparison.collation)))
			return false;
		*condition = one;
		array->element_typeid = exprType(one.value);
		array->elements = lappend(array->elements, one.value);
	}
	array->array_typeid = get_array_type(array->element_typeid);
	array->location = -1;
	condition->value = (Node *) array;
	return OidIsValid(array->array_typeid);
}

/* Is a clause a condition on this column?  If so, fill in *condition. */
static bool
match_clause(PlannerInfo *root, IndexOptInfo *index, int column, Node *clause, Condition *condition)
{
	*condition = (Condition){FORM_COMPARISON, {column}};
	if (index->opcintype[column] == BOOLOID && match_boolean(index, clause, condition))
		return true;
	if (is_opclause(clause) && list_length(((OpExpr *) clause)->args) == 2)
	{
		OpExpr *op = (OpExpr *) clause;

		if (get_opcode(op->opno) == F_JSONB_CONTAINS)
			return match_containment(root, index, op, condition);
		return match_operator(root, index, linitial(op->args), op->opno, op->inputcollid,
							  lsecond(op->args), condition) ||
			   match_operator(root, index, lsecond(op->args), get_commutator(op->opno),
							  op->inputcollid, linitial(op->args), condition);
	}
	if (is_orclause(clause))
		return match_alternatives(root, index, ((BoolExpr *) clause)->args, condition);
	if (IsA(clause, ScalarArrayOpExpr))
	{
		ScalarArrayOpExpr *op = (ScalarArrayOpExpr *) clause;

		condition->form = FORM_ANY;
		return op->useOr &&
			   match_operator(root, index, linitial(op->args), op->opno, op->inputcollid,
							  lsecond(op->args), condition) &&
			   condition->comparison.strategy == BTEqualStrategyNumber;
	}
	if (IsA(clause, AlternativeSubPlan))
		clause = llast(((AlternativeSubPlan *) clause)->subplans);
	if (IsA(clause, SubPlan))
		return match_subquery(root, index, (SubPlan *) clause, condition);
	if (IsA(clause, NullTest))
	{
		NullTest *test = (NullTest *) clause;

		condition->form = FORM_NULL_TEST;
		condition->value = makeBoolConst(test->nulltesttype == IS_NULL, false);
		return match_index_to_operand((Node *) test->arg, column, index);
	}
	return false;
}

/* Return the conditions among some RestrictInfos that the index can test. */
Conditions
conditions_match(PlannerInfo *root, IndexOptInfo *index, List *restrictions)
{
	Conditions conditions = {NIL};

	foreach_ptr(RestrictInfo, restriction, restrictions)
	{
		for (int column = 1; column < index->nkeycolumns; column++)
		{
			Condition found;
			const Comparison *comparison = &found.comparison;

			if (!match_clause(root, index, column, (Node *) restriction->clause, &found))
				continue;
			conditions.restrictions = list_append_unique_ptr(conditions.restrictions, restriction);
			conditions.values = lappend(conditions.values, found.value);
			conditions.described = list_concat(
				conditions.described, list_make5_oid(found.form, column, comparison->strategy,
													 comparison->type, comparison->collation));
		}
	}
	return conditions;
}

/* Return the IndexClauses for the restrictions "filter column operator value", column by column. */
List *
conditions_index_clauses(PlannerInfo *root, IndexOptInfo *index)
{
	List *clauses = NIL;

	for (int column = 1; column < index->nkeycolumns; column++)
	{
		foreach_ptr(RestrictInfo, restriction, index->indrestrictinfo)
		{
			Node *expr = (Node *) restriction->clause;
			Condition found;
			IndexClause *clause;

			if (!is_opclause(expr) ||
				!restriction_is_securely_promotable(restriction, index->rel) ||
				!match_clause(root, index, column, expr, &found) ||
				found.value != get_rightop(expr))
				continue;
			clause = makeNode(IndexClause);
			clause->rinfo = restriction;
			clause->indexquals = list_make1(restriction);
			clause->indexcol = (AttrNumber) column;
			clauses = lappend(clauses, clause);
		}
	}
	return clauses;
}

/* Return the RestrictInfos of those of an index path's clauses that its scan tests by keys. */
List *
conditions_of_path(const IndexPath *path)
{
	const IndexOptInfo *index = path->indexinfo;
	List *restrictions = NIL;

	foreach_ptr(IndexClause, clause, path->indexclauses)
	{
		int column = clause->indexcol;

		foreach_ptr(RestrictInfo, qual, column > 0 ? clause->indexquals : NIL)
		{
			Node *expr = (Node *) qual->clause;
			Oid opno = is_opclause(expr) ? ((OpExpr *) expr)->opno
										 : castNode(ScalarArrayOpExpr, expr)->opno;
			Comparison comparison = {column,
									 get_op_opfamily_strategy(opno, index->opfamily[column]),
									 InvalidOid, exprInputCollation(expr)};

			if (keys_can_test(&comparison, index->opcintype[column],
							  index->indexcollations[column]))
				restrictions = lappend(restrictions, qual);
		}
	}
	return restrictions;
}

/* Add the condition "column = ANY (array)". */
static void
apply_array(Selection *selection, const Comparison *comparison, Datum datum, bool isnull)
{
	ArrayType *array = isnull ? construct_empty_array(BOOLOID) : DatumGetArrayTypeP(datum);
	Datum *values = palloc(ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)) * sizeof(Datum));
	ArrayIterator iterator = array_create_iterator(array, 0, NULL);
	int count = 0;

	while (array_iterate(iterator, &datum, &isnull))
		if (!isnull)
			values[count++] = datum;
	selection_compare_any(selection, comparison, values, count);
}

/* Add the condition that a column is a JSON string.  Equal numbers may be spelt in several ways. */
static void
apply_field(Selection *selection, const Comparison *comparison, Datum datum, bool isnull)
{
	JsonbValue field;

	if (!isnull && JsonbExtractScalar(&DatumGetJsonbP(datum)->root, &field) &&
		field.type == jbvString)
		selection_compare(
			selection, comparison,
			PointerGetDatum(cstring_to_text_with_len(field.val.string.val, field.val.string.len)),
			false);
}

/*
 * Add the condition "column IN (SELECT ...)" with the values in the hash table of the scan's own
 * qual, so that the subquery runs only once.  Trying the qual on a row of NULLs fills that table.
 */
static void
apply_subquery(Selection *selection, const Comparison *comparison, ScanState *scan,
			   SubPlanState *subplan)
{
	ExprContext *econtext = scan->ps.ps_ExprContext;
	MemoryContext caller = MemoryContextSwitchTo(econtext->ecxt_per_tuple_memory);
	TupleHashIterator iterator;
	TupleHashTable table;
	TupleHashEntry entry;
	Datum *values;
	int count = 0;
	bool isnull;

	econtext->ecxt_scantuple = ExecStoreAllNullTuple(scan->ss_ScanTupleSlot);
	(void) ExecSubPlan(subplan, econtext, &isnull);
	ExecClearTuple(scan->ss_ScanTupleSlot);
	MemoryContextSwitchTo(caller);

	table = subplan->hashtable;
	if (table->hashtab->members > MAX_SUBQUERY_VALUES)
		return;
	values = palloc(table->hashtab->members * sizeof(Datum));
	InitTupleHashIterator(table, &iterator);
	while ((entry = ScanTupleHashTable(table, &iterator)) != NULL)
		values[count++] = slot_getattr(
			ExecStoreMinimalTuple(entry->firstTuple, table->tableslot, false), 1, &isnull);
	selection_compare_any(selection, comparison, values, count);
}

/*
 * Return the state of one of a scan's SubPlans, or NULL if the planner chose an alternative to it.
 */
static SubPlanState *
find_subplan(const ScanState *scan, int plan_id)
{
	foreach_ptr(SubPlanState, state, scan->ps.subPlan)
		if (state->subplan->plan_id == plan_id)
			return state;
	return NULL;
}

/*
 * Add the conditions to a selection, in the current memory context, and return their number.
 * "values" begins with the ExprStates of their values.
 */
int
conditions_apply(List *described, List *values, ScanState *scan, Selection *selection)
{
	int count = list_length(described) / NUM_ITEMS;

	for (int i = 0; i < count; i++)
	{
		const ListCell *items = list_nth_cell(described, i * NUM_ITEMS);
		ConditionForm form = items[ITEM_FORM].oid_value;
		Comparison comparison = {items[ITEM_COLUMN].oid_value, items[ITEM_STRATEGY].oid_value,
								 items[ITEM_TYPE].oid_value, items[ITEM_COLLATION].oid_value};
		SubPlanState *subplan;
		bool isnull;
		Datum value =
			ExecEvalExprSwitchContext(list_nth(values, i), scan->ps.ps_ExprContext, &isnull);

		if (form == FORM_COMPARISON)
			selection_compare(selection, &comparison, value, isnull);
		else if (form == FORM_ANY)
			apply_array(selection, &comparison, value, isnull);
		else if (form == FORM_FIELD)
			apply_field(selection, &comparison, value, isnull);
		else if (form == FORM_NULL_TEST)
			selection_test_null(selection, comparison.column, DatumGetBool(value));
		else if ((subplan = find_subplan(scan, DatumGetInt32(value))) != NULL)
			apply_subquery(selection, &comparison, scan, subplan);
	}
	return count;
}

/* Show in EXPLAIN which of the index's columns have conditions. */
void
conditions_explain(List *described, Oid index, ExplainState *es)
{
	List *columns = NIL;
	List *names = NIL;

	for (int i = ITEM_COLUMN; i < list_length(described); i += NUM_ITEMS)
		columns = list_append_unique_int(columns, (int) list_nth_oid(described, i));
	foreach_int(column, columns)
		names = lappend(names, TextDatumGetCString(DirectFunctionCall3(
								   pg_get_indexdef_ext, ObjectIdGetDatum(index),
								   Int32GetDatum(column + 1), BoolGetDatum(true))));
	if (names != NIL)
		ExplainPropertyList("Filter Columns", names, es);
}
