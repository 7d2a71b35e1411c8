/*
 * equality.c
 *	  Equality guards: the hash of the value goes into the key.
 */
#include "postgres.h"

#include "access/hash.h"
#include "catalog/pg_am.h"
#include "catalog/pg_amop.h"
#include "catalog/pg_operator.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/catcache.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "live/guard/describe.h"
#include "live/guard/equality.h"
#include "live/guard/kinds.h"

/*
 * Find the extended hash functions for an operator's left and right sides.  Returns false unless
 * the operator is a strict, hashable equality, and guards may call both functions.
 */
bool
equality_find_hashes(Oid operator, Oid functions[2])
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
		found = OidIsValid(functions[0]) && part_can_call(functions[0]) &&
				OidIsValid(functions[1]) && part_can_call(functions[1]);
	}
	ReleaseSysCacheList(families);
	return found && op_strict(operator);
}

/* Cover "x = a" or "x IN (...)" with a key for each operand.  NULL if they cannot be hashed. */
static Cover *
from_operands(const Call *call, Operands operands, const TableInfo *table)
{
	Oid functions[2];
	ShapePart *part;
	uint64 *hashes;
	const Check *fallback = NULL;
	Cover *cover;

	if (!equality_find_hashes(call->operator, functions) ||
		!part_can_hash(exprType(call->expr), call->collation) ||
		(operands.count > 0 && operands.type != exprType(call->expr) &&
		 !part_can_hash(operands.type, call->collation)))
		return NULL;

	part = part_make(call->expr, (ShapePart){PART_EQUAL, functions[call->side], call->collation});
	hashes = clause_hashes(&operands, functions[1 - call->side], call->collation);
	if (operands.count > 1)
		fallback = check_make(part, bound_quorum(hashes, operands.count, 1, 0), 1);
	cover =
		cover_hashes(part, hashes, operands.count, NULL, describe_equality(part, &operands, table));
	cover->fallback = fallback;
	return cover;
}

/* Cover a boolean column as "column = truth".  NULL for any other expression. */
static Cover *
from_boolean(Node *expr, bool truth, const TableInfo *table)
{
	Datum value = BoolGetDatum(truth);

	while (IsA(expr, RelabelType))
		expr = (Node *) ((RelabelType *) expr)->arg;
	if (!IsA(expr, Var))
		return NULL;
	return from_operands(&(Call){.operator= BooleanEqualOperator, .expr = expr},
						 (Operands){BOOLOID, 1, &value}, table);
}

/* Cover "x IS NULL", unless it tests the fields of a row. */
static Cover *
from_null_test(NullTest *clause, const TableInfo *table)
{
	ShapePart *part;
	uint64 hash = 0;

	if (clause->nulltesttype != IS_NULL || clause->argisrow)
		return NULL;
	part = part_make((Node *) clause->arg, (ShapePart){PART_IS_NULL});
	return cover_hashes(part, &hash, 1, NULL, psprintf("%s IS NULL", describe_part(part, table)));
}

/* Recognize =, IN, IS NULL and tests of a boolean column; see kinds.h. */
Cover *
equality_recognize(Node *clause, const TableInfo *table)
{
	BooleanTest *test = (BooleanTest *) clause;
	Call call;

	if (IsA(clause, OpExpr) && clause_read_call(clause, &call))
		return from_operands(&call, clause_operand(call.constant), table);
	if (clause_read_any(clause, &call) && call.side == 0)
		return from_operands(&call, clause_elements(call.constant), table);
	if (IsA(clause, NullTest))
		return from_null_test((NullTest *) clause, table);
	if (IsA(clause, BooleanTest) &&
		(test->booltesttype == IS_TRUE || test->booltesttype == IS_FALSE))
		return from_boolean((Node *) test->arg, test->booltesttype == IS_TRUE, table);
	if (is_notclause(clause))
		return from_boolean((Node *) get_notclausearg(clause), false, table);
	return from_boolean(clause, true, table);
}

/*
 * Return the part under which the values of a bind_on column are indexed.  If they cannot be
 * hashed, all of a subscription's values get the same key.
 */
ShapePart *
equality_bound_part(Form_pg_attribute column, Oid operator)
{
	Node *var = (Node *) makeVar(1, column->attnum, column->atttypid, column->atttypmod,
								 column->attcollation, 0);
	Oid functions[2];

	if (equality_find_hashes(operator, functions) &&
		part_can_hash(column->atttypid, column->attcollation))
		return part_make(var, (ShapePart){PART_EQUAL, functions[0], column->attcollation});
	return part_make(var, (ShapePart){PART_NOT_NULL});
}

/* Return what a value of the bind_on column adds to Guard.bound_base to make the value's key. */
uint64
equality_bound_share(const ShapePart *part, Datum value)
{
	FmgrInfo hash;

	if (part->kind != PART_EQUAL)
		return part_share(part, 0);
	fmgr_info(part->function, &hash);
	return part_share(part, part_hash(&hash, part->collation, value));
}
