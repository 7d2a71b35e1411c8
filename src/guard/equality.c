/*
 * equality.c
 *	  Recognising the clauses that an equality guard can stand for.
 */
#include "postgres.h"

#include "access/hash.h"
#include "catalog/pg_am.h"
#include "catalog/pg_amop.h"
#include "catalog/pg_operator.h"
#include "mb/pg_wchar.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "filter/catalog.h"
#include "guard/equality.h"

/* How much of a guard its text shows. */
#define MAX_VALUES_SHOWN 10
#define MAX_VALUE_LENGTH 64

/* The values that an expression is compared with; NULLs are left out. */
typedef struct Operands
{
	Oid type;
	int count;
	Datum *values;
} Operands;

/* Find the extended hash functions for an operator's left and right sides. */
static bool
find_hash_functions(Oid operator, Oid functions[2])
{
	CatCList *families = SearchSysCacheList1(AMOPOPID, ObjectIdGetDatum(operator));
	bool found = false;

	for (int i = 0; i < families->n_members && !found; i++)
	{
		Form_pg_amop entry = (Form_pg_amop) GETSTRUCT(&families->members[i]->tuple);
		Oid types[2] = {entry->amoplefttype, entry->amoprighttype};

		if (entry->amopmethod != HASH_AM_OID)
			continue;
		for (int side = 0; side < 2; side++)
			functions[side] =
				get_opfamily_proc(entry->amopfamily, types[side], types[side], HASHEXTENDED_PROC);
		found = OidIsValid(functions[0]) && OidIsValid(functions[1]);
	}
	ReleaseSysCacheList(families);
	return found && op_strict(operator);
}

static bool
is_hashable(Oid type, Oid collation)
{
	if (type_is_collatable(type) && !OidIsValid(collation))
		return false;

	/* The hash of a name takes no notice of its collation. */
	if (OidIsValid(collation) && !get_collation_isdeterministic(collation) &&
		list_member_oid(catalog_types_within(NIL, type), NAMEOID))
		return false;

	/* A row's hash changes when its type gains a field, which would strand our keys. */
	if (catalog_type_has_fields(type))
		return false;
	return OidIsValid(lookup_type_cache(type, TYPECACHE_HASH_EXTENDED_PROC)->hash_extended_proc);
}

static uint64
hash_value(Oid function, Oid collation, Datum value)
{
	return DatumGetUInt64(OidFunctionCall2Coll(function, collation, value, UInt64GetDatum(0)));
}

static const char *
describe_expression(Node *expr, const TableInfo *table)
{
	if (IsA(expr, Var))
		return quote_identifier(
			NameStr(TupleDescAttr(table->desc, ((Var *) expr)->varattno - 1)->attname));
	return deparse_expression(expr, deparse_context_for(table->name, table->relid), false, false);
}

static const char *
describe_value(Oid type, Datum value)
{
	Oid output;
	bool varlena;
	char category;
	bool preferred;
	char *text;

	if (type == BOOLOID)
		return DatumGetBool(value) ? "true" : "false";
	getTypeOutputInfo(type, &output, &varlena);
	get_type_category_preferred(type, &category, &preferred);
	text = OidOutputFunctionCall(output, value);
	if (strlen(text) > MAX_VALUE_LENGTH)
		text = psprintf("%.*s...", pg_mbcliplen(text, strlen(text), MAX_VALUE_LENGTH), text);
	return category == TYPCATEGORY_NUMERIC ? text : quote_literal_cstr(text);
}

static char *
describe(const ShapePart *part, const Operands *operands, const TableInfo *table)
{
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfo(&text, "%s %s", describe_expression(part->expr, table),
					 operands->count == 1 ? "= " : "IN (");
	for (int i = 0; i < Min(operands->count, MAX_VALUES_SHOWN); i++)
		appendStringInfo(&text, "%s%s", i > 0 ? ", " : "",
						 describe_value(operands->type, operands->values[i]));
	if (operands->count != 1)
		appendStringInfoString(&text, operands->count > MAX_VALUES_SHOWN ? ", ...)" : ")");
	return text.data;
}

/* "expr" is on the given side of the operator: 0 for left, 1 for right. */
static Equality *
make_equality(Node *expr, int side, Oid operator, Oid collation, const Operands *operands,
			  const TableInfo *table)
{
	Oid functions[2];
	Equality *equality;

	if (!find_hash_functions(operator, functions) || !is_hashable(exprType(expr), collation) ||
		(operands->count > 0 && !is_hashable(operands->type, collation)))
		return NULL;

	equality = palloc(sizeof(Equality));
	equality->part = shape_make_part(PART_EQUAL, expr, functions[side], collation);
	equality->nvalues = operands->count;
	equality->hashes = palloc(operands->count * sizeof(uint64));
	for (int i = 0; i < operands->count; i++)
		equality->hashes[i] = hash_value(functions[1 - side], collation, operands->values[i]);
	equality->text = describe(equality->part, operands, table);
	return equality;
}

static Equality *
from_operator(OpExpr *clause, const TableInfo *table)
{
	int side;
	Const *constant;

	if (list_length(clause->args) != 2)
		return NULL;
	side = IsA(linitial(clause->args), Const) ? 1 : 0;
	constant = list_nth(clause->args, 1 - side);
	if (!IsA(constant, Const))
		return NULL;
	return make_equality(
		list_nth(clause->args, side), side, clause->opno, clause->inputcollid,
		&(Operands){constant->consttype, constant->constisnull ? 0 : 1, &constant->constvalue},
		table);
}

static Equality *
from_list(ScalarArrayOpExpr *clause, const TableInfo *table)
{
	Const *constant = lsecond(clause->args);
	Operands operands = {0};

	if (!clause->useOr || !IsA(constant, Const))
		return NULL;
	if (!constant->constisnull)
	{
		ArrayType *array = DatumGetArrayTypeP(constant->constvalue);
		ArrayIterator iterator = array_create_iterator(array, 0, NULL);
		Datum value;
		bool isnull;

		operands.type = ARR_ELEMTYPE(array);
		operands.values = palloc(ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)) * sizeof(Datum));
		while (array_iterate(iterator, &value, &isnull))
			if (!isnull)
				operands.values[operands.count++] = value;
	}
	return make_equality(linitial(clause->args), 0, clause->opno, clause->inputcollid, &operands,
						 table);
}

static Equality *
from_boolean(Node *expr, bool truth, const TableInfo *table)
{
	Datum value = BoolGetDatum(truth);

	while (IsA(expr, RelabelType))
		expr = (Node *) ((RelabelType *) expr)->arg;
	if (!IsA(expr, Var))
		return NULL;
	return make_equality(expr, 0, BooleanEqualOperator, InvalidOid, &(Operands){BOOLOID, 1, &value},
						 table);
}

static Equality *
from_null_test(NullTest *clause, const TableInfo *table)
{
	Equality *equality;

	if (clause->nulltesttype != IS_NULL || clause->argisrow)
		return NULL;
	equality = palloc(sizeof(Equality));
	equality->part = shape_make_part(PART_IS_NULL, (Node *) clause->arg, InvalidOid, InvalidOid);
	equality->nvalues = 1;
	equality->hashes = palloc0(sizeof(uint64));
	equality->text = psprintf("%s IS NULL", describe_expression(equality->part->expr, table));
	return equality;
}

Equality *
equality_recognize(Node *clause, const TableInfo *table)
{
	BooleanTest *test = (BooleanTest *) clause;

	if (IsA(clause, OpExpr))
		return from_operator((OpExpr *) clause, table);
	if (IsA(clause, ScalarArrayOpExpr))
		return from_list((ScalarArrayOpExpr *) clause, table);
	if (IsA(clause, NullTest))
		return from_null_test((NullTest *) clause, table);
	if (IsA(clause, BooleanTest) &&
		(test->booltesttype == IS_TRUE || test->booltesttype == IS_FALSE))
		return from_boolean((Node *) test->arg, test->booltesttype == IS_TRUE, table);
	if (is_notclause(clause))
		return from_boolean((Node *) get_notclausearg(clause), false, table);
	return from_boolean(clause, true, table);
}

ShapePart *
equality_bound_part(Form_pg_attribute column, Oid operator)
{
	Node *var = (Node *) makeVar(1, column->attnum, column->atttypid, column->atttypmod,
								 column->attcollation, 0);
	Oid functions[2];

	if (find_hash_functions(operator, functions) &&
		is_hashable(column->atttypid, column->attcollation))
		return shape_make_part(PART_EQUAL, var, functions[0], column->attcollation);
	return shape_make_part(PART_NOT_NULL, var, InvalidOid, InvalidOid);
}

uint64
equality_bound_share(const ShapePart *part, Datum value)
{
	return shape_part_share(part, part->kind == PART_EQUAL
									  ? hash_value(part->hash_function, part->collation, value)
									  : 0);
}
