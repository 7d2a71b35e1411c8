/*
 * json.c
 *	  Guards on jsonb: containment, keys, and paths that test equality.
 *
 * A scalar's token depends on the keys that lead to it, and not on the arrays in between.  So it
 * makes no difference whether a path is lax or strict, or that an array at the top contains a
 * scalar.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/jsonpath.h"

#include "live/guard/describe.h"
#include "live/guard/formula.h"
#include "live/guard/kinds.h"
#include "live/index/token.h"

/* No more of a contained value's tokens than this are considered for its guard. */
#define MAX_CONTAINED 1000

/* What the names in a part of a path stand for. */
typedef struct PathScope
{
	Jsonb *variables;	   /* or NULL */
	const uint64 *current; /* the place of "@", or NULL if that is not known */
} PathScope;

static Formula *from_predicate(JsonPathItem *item, PathScope scope);

/* Return the formula for "x @> constant": x has all the constant's scalars, in the same places. */
static Formula *
from_contained(Datum constant)
{
	TokenList list = token_read_scalars(constant);
	Formula *formula = NULL;

	/* The keys above a scalar would add nothing, but a constant such as {"a": []} has no other. */
	if (list.count == 0)
		list = token_read(TOKENS_JSON, constant);
	for (int i = 0; i < Min(list.count, MAX_CONTAINED); i++)
		formula = formula_and(formula, formula_token(list.tokens[i]));
	return formula;
}

/* Return the formula for having all of these keys, or any.  The operators ignore a NULL key. */
static Formula *
from_keys(Operands keys, bool needs_all)
{
	Formula *formula = needs_all ? NULL : formula_false();

	for (int i = 0; i < keys.count; i++)
	{
		const text *key = DatumGetTextPP(keys.values[i]);
		Formula *has = formula_broad_token(token_of_key(VARDATA_ANY(key), VARSIZE_ANY_EXHDR(key)));

		formula = needs_all ? formula_and(formula, has) : formula_or(formula, has);
	}
	return formula;
}

/* If an operand in a path is a literal, or a variable that holds a scalar, get its value. */
static bool
read_scalar(JsonPathItem *item, PathScope scope, JsonbValue *scalar)
{
	const char *name;
	int32 length;

	if (jspHasNext(item))
		return false;
	switch (item->type)
	{
		case jpiNull:
			scalar->type = jbvNull;
			return true;
		case jpiBool:
			*scalar = (JsonbValue){.type = jbvBool, .val.boolean = jspGetBool(item)};
			return true;
		case jpiNumeric:
			*scalar = (JsonbValue){.type = jbvNumeric, .val.numeric = jspGetNumeric(item)};
			return true;
		case jpiString:
			scalar->type = jbvString;
			scalar->val.string.val = jspGetString(item, &scalar->val.string.len);
			return true;
		case jpiVariable:
			name = jspGetString(item, &length);
			return scope.variables != NULL && JB_ROOT_IS_OBJECT(scope.variables) &&
				   getKeyJsonValueFromContainer(&scope.variables->root, name, length, scalar) !=
					   NULL &&
				   IsAJsonbScalar(scalar);
		default:
			return false;
	}
}

/*
 * Return the formula for "this expression gives an item", and unless "scalar" is NULL, one that
 * equals it.  That takes an item which passes each filter on the way.  After a wildcard or a method
 * the place is not known, so the rest of the expression is ignored.
 */
static Formula *
from_accessors(JsonPathItem *start, PathScope scope, const JsonbValue *scalar)
{
	Formula *formula = NULL;
	JsonPathItem item = *start;
	JsonPathItem next;
	uint64 place;

	if (item.type != jpiRoot && (item.type != jpiCurrent || scope.current == NULL))
		return NULL;
	place = item.type == jpiRoot ? JSON_TOP : *scope.current;
	for (; jspGetNext(&item, &next); item = next)
	{
		if (next.type == jpiKey)
		{
			int32 length;
			const char *key = jspGetString(&next, &length);

			place = token_json_place(place, key, length);
		}
		else if (next.type == jpiFilter)
		{
			JsonPathItem predicate;

			jspGetArg(&next, &predicate);
			formula = formula_and(formula,
								  from_predicate(&predicate, (PathScope){scope.variables, &place}));
		}
		else if (next.type != jpiAnyArray && next.type != jpiIndexArray)
			return formula;
	}
	return scalar != NULL ? formula_and(formula, formula_token(token_of_scalar(place, scalar)))
						  : formula;
}

/* Return the formula for "this predicate is true".  Nothing follows from a negation. */
static Formula *
from_predicate(JsonPathItem *item, PathScope scope)
{
	JsonPathItem left;
	JsonPathItem right;
	JsonbValue scalar;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();

	/* An accessor after a predicate can turn "false" into anything. */
	if (jspHasNext(item))
		return NULL;
	if (item->type == jpiExists)
	{
		jspGetArg(item, &left);
		return from_accessors(&left, scope, NULL);
	}
	if (item->type != jpiAnd && item->type != jpiOr && item->type != jpiEqual)
		return NULL;

	jspGetLeftArg(item, &left);
	jspGetRightArg(item, &right);
	if (item->type == jpiAnd)
		return formula_and(from_predicate(&left, scope), from_predicate(&right, scope));
	if (item->type == jpiOr)
		return formula_or(from_predicate(&left, scope), from_predicate(&right, scope));
	if (read_scalar(&right, scope, &scalar))
		return from_accessors(&left, scope, &scalar);
	return read_scalar(&left, scope, &scalar) ? from_accessors(&right, scope, &scalar) : NULL;
}

/* Return the formula for "x @@ path" if "is_match", and otherwise for "x @? path". */
static Formula *
from_path(const Call *call, bool is_match)
{
	PathScope scope = {call->third != NULL ? DatumGetJsonbP(call->third->constvalue) : NULL};
	JsonPathItem item;

	jspInit(&item, DatumGetJsonPathP(call->constant->constvalue));
	return is_match ? from_predicate(&item, scope) : from_accessors(&item, scope, NULL);
}

/* Return the formula for a call, which is "true" unless it is one that this file knows. */
static Formula *
translate(const Call *call)
{
	if (call->side == 1)
		return call->function == F_JSONB_CONTAINED ? from_contained(call->constant->constvalue)
												   : NULL;
	switch (call->function)
	{
		case F_JSONB_CONTAINS:
			return from_contained(call->constant->constvalue);
		case F_JSONB_EXISTS:
			return from_keys(clause_operand(call->constant), true);
		case F_JSONB_EXISTS_ALL:
			return from_keys(clause_elements(call->constant), true);
		case F_JSONB_EXISTS_ANY:
			return from_keys(clause_elements(call->constant), false);
		case F_JSONB_PATH_EXISTS:
		case F_JSONB_PATH_EXISTS_OPR:
			return from_path(call, false);
		case F_JSONB_PATH_MATCH:
		case F_JSONB_PATH_MATCH_OPR:
			return from_path(call, true);
		default:
			return NULL;
	}
}

/* Return a call of a path function without its argument "silent", or any other clause as it is. */
static Node *
without_silent(Node *clause)
{
	FuncExpr *call = (FuncExpr *) clause;

	if (!IsA(clause, FuncExpr) ||
		(call->funcid != F_JSONB_PATH_EXISTS && call->funcid != F_JSONB_PATH_MATCH))
		return clause;
	call = memcpy(palloc(sizeof(FuncExpr)), call, sizeof(FuncExpr));
	call->args = list_truncate(list_copy(call->args), 3);
	return (Node *) call;
}

/* Recognize @>, <@, ?, ?|, ?&, @?, @@ and the functions of the last two; see kinds.h. */
Cover *
json_recognize(Node *clause, const TableInfo *table)
{
	Formula *formula;
	ShapePart *part;
	Call call;

	if (!clause_read_call(without_silent(clause), &call) || (formula = translate(&call)) == NULL)
		return NULL;
	part = part_make(call.expr, (ShapePart){PART_TOKENS, .variant = TOKENS_JSON});
	return formula_cover(formula, part, describe_call(&call, part, NULL, table), table);
}
