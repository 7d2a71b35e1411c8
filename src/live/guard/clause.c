/*
 * clause.c
 *	  What the recognisers of each kind of guard have in common.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/array.h"
#include "utils/lsyscache.h"

#include "base/inequality.h"
#include "live/catalog/catalog.h"
#include "live/guard/clause.h"

static bool
is_value(const void *node)
{
	return IsA(node, Const) && !((const Const *) node)->constisnull;
}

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

bool
clause_read_any(Node *clause, Call *call)
{
	ScalarArrayOpExpr *op = (ScalarArrayOpExpr *) clause;

	if (!IsA(clause, ScalarArrayOpExpr) || !op->useOr)
		return false;
	*call = (Call){op->opfuncid, op->opno, op->inputcollid};
	return read_arguments(op->args, call);
}

bool
clause_read_threshold(Node *clause, Call *call, Threshold *threshold)
{
	Inequality inequality;
	Call comparison;
	Datum value;

	if (!inequality_read(clause, &inequality) || !clause_read_call(clause, &comparison) ||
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

/* Only a superuser can declare a C function, so its symbol tells more than its name could. */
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

Operands
clause_operand(const Const *constant)
{
	return (Operands){constant->consttype, constant->constisnull ? 0 : 1,
					  unconstify(Datum *, &constant->constvalue), constant->constisnull};
}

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
