/*
 * clause.c
 *	  Taking a filter's clauses apart, for the recognizers of all kinds of guard.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/array.h"
#include "utils/lsyscache.h"

#include "base/expr.h"
#include "live/catalog/catalog.h"
#include "live/guard/clause.h"

static bool
is_value(const void *node)
{
	return IsA(node, Const) && !((const Const *) node)->constisnull;
}

/*
 * Fill in a Call's arguments.  Returns false unless there are two or three, one of the first two is
 * a constant, and any third is a constant other than NULL.
 */
static bool
read_arguments(List *args, Call *call)
{
	if (list_length(args) != 2 && (list_length(args) != 3 || !is_value(lthird(args))))
		return false;
	call->side = IsA(linitial(args), Const) ? 1 : 0;
	call->expr = list_nth(args, call->side);
	call->constant = list_nth(args, 1 - call->side);
	call->third = list_length(args) == 3 ? lthird(args) : NULL;
	return IsA(call->constant, Const);
}

/* Read an operator or a function call.  False unless it fits a Call and no constant is NULL. */
bool
clause_read_call(Node *clause, Call *call)
{
	OpExpr *op = (OpExpr *) clause;
	FuncExpr *function = (FuncExpr *) clause;

	if (IsA(clause, OpExpr))
	{
		set_opfuncid(op);
		*call = (Call){op->opfuncid, op->opno, op->inputcollid};
		return read_arguments(op->args, call) && is_value(call->constant);
	}
	if (!IsA(clause, FuncExpr))
		return false;
	*call = (Call){function->funcid, InvalidOid, function->inputcollid};
	return read_arguments(function->args, call) && is_value(call->constant);
}

/* Read "x op ANY (y)", where x or y is a constant, which may be NULL.  False for anything else. */
bool
clause_read_any(Node *clause, Call *call)
{
	ScalarArrayOpExpr *op = (ScalarArrayOpExpr *) clause;

	if (!IsA(clause, ScalarArrayOpExpr) || !op->useOr)
		return false;
	*call = (Call){op->opfuncid, op->opno, op->inputcollid};
	return read_arguments(op->args, call);
}

/*
 * Read an inequality between a call and a float constant other than NaN, such as "distance(x, c) <
 * 5".  Returns false for anything else.
 */
bool
clause_read_threshold(Node *clause, Call *call, Threshold *threshold)
{
	Inequality inequality;
	Call comparison;
	Datum value;

	if (!expr_read_inequality(clause, &inequality) || !clause_read_call(clause, &comparison) ||
		!catalog_is_builtin(comparison.operator) || !clause_read_call(comparison.expr, call))
		return false;

	value = comparison.constant->constvalue;
	threshold->is_upper = comparison.expr == inequality.lesser;
	threshold->strict = inequality.strict;
	threshold->value =
		comparison.constant->consttype == FLOAT4OID ? DatumGetFloat4(value) : DatumGetFloat8(value);
	threshold->constant = comparison.constant;
	return !isnan(threshold->value);
}

/*
 * Is the call to this C function, in a library of this name?  Only a superuser can declare a C
 * function, so its symbol can be trusted, whereas anybody can choose an SQL name.
 */
bool
clause_calls(const Call *call, const char *library, const char *symbol)
{
	char *path;
	char *name;
	const char *file;

	if (catalog_is_builtin(call->function))
		return false;
	fmgr_symbol(call->function, &path, &name);
	if (path == NULL || strcmp(name, symbol) != 0)
		return false;
	file = last_dir_separator(path);
	return strcmp(file != NULL ? file + 1 : path, library) == 0;
}

/* Return a constant as a list of one value, or of none if it is NULL. */
Operands
clause_operand(const Const *constant)
{
	return (Operands){constant->consttype, constant->constisnull ? 0 : 1,
					  unconstify(Datum *, &constant->constvalue), constant->constisnull};
}

/* Return the elements of a constant array.  A NULL array has none. */
Operands
clause_elements(const Const *array)
{
	Operands operands = {get_base_element_type(array->consttype)};
	ArrayIterator iterator;
	ArrayType *values;
	Datum value;
	bool isnull;

	if (array->constisnull)
		return operands;
	values = DatumGetArrayTypeP(array->constvalue);
	operands.type = ARR_ELEMTYPE(values);
	operands.values = palloc(ArrayGetNItems(ARR_NDIM(values), ARR_DIMS(values)) * sizeof(Datum));
	iterator = array_create_iterator(values, 0, NULL);
	while (array_iterate(iterator, &value, &isnull))
	{
		operands.had_nulls |= isnull;
		if (!isnull)
			operands.values[operands.count++] = value;
	}
	return operands;
}

/* Hash each operand with an extended hash function, and return the hashes in the same order. */
uint64 *
clause_hashes(const Operands *operands, Oid function, Oid collation)
{
	uint64 *hashes = palloc(operands->count * sizeof(uint64));
	FmgrInfo hash;

	fmgr_info(function, &hash);
	for (int i = 0; i < operands->count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		hashes[i] = part_hash(&hash, collation, operands->values[i]);
	}
	return hashes;
}
