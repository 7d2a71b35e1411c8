/*
 * stable.c
 *	  Making the server's STABLE functions of the row immutable, by fixing what else they read.
 *
 * Only the functions that are listed here are pinned.  Most are wrapped in a call of
 * call_with_settings(); see with_settings.h.  A plain expression is used instead where an enum's
 * labels or a text search configuration is read, and where that lets an index serve a comparison.
 */
#include "postgres.h"

#include <fnmatch.h>

#include "access/htup_details.h"
#include "access/stratnum.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_enum.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_func.h"
#include "tsearch/ts_cache.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/date.h"
#include "utils/fmgroids.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "base/expr.h"
#include "live/catalog/catalog.h"
#include "live/sandbox/stable.h"
#include "live/sandbox/with_settings.h"

/* No zone's offset from UTC has changed by this many seconds at once. */
#define MAX_ZONE_SHIFT (INT64CONST(2) * SECS_PER_DAY)

/* What a STABLE function reads besides its arguments. */
typedef enum Input
{
	INPUT_UNKNOWN,
	INPUT_ZONE,			/* the time zone */
	INPUT_PICTURE,		/* the time zone, and the locale if its second argument says so */
	INPUT_OUTPUT,		/* whatever its arguments' output functions read */
	INPUT_JSON,			/* likewise, and the casts to json of users' types */
	INPUT_CONFIGURATION /* default_text_search_config */
} Input;

/* The server's STABLE functions that can be pinned, as patterns for fnmatch(). */
/* clang-format off */
static const char *const known_functions[][20] = {
	[INPUT_ZONE] = {
		"date", "date_add", "date_part", "date_subtract", "date_trunc", "extract",
		"interval_pl_timestamptz", "make_timestamptz", "overlaps", "time", "timestamp",
		"timestamptz", "timestamptz_??_interval", "date_??_timestamptz", "timestamp_??_timestamptz",
		"timestamptz_??_date", "timestamptz_??_timestamp"},
	[INPUT_PICTURE] = {
		"to_char", "to_date", "to_number", "to_timestamp"},
	[INPUT_OUTPUT] = {
		"anytextcat", "array_to_string", "concat", "concat_ws", "format", "quote_literal",
		"quote_nullable", "textanycat"},
	[INPUT_JSON] = {
		"array_to_json", "json*_build_array", "json*_build_object", "to_json", "to_jsonb"},
	[INPUT_CONFIGURATION] = {
		"json*_to_tsvector", "*to_tsquery", "to_tsvector", "ts_headline", "ts_match_t[qt]"},
};
/* clang-format on */

/* Return what a function reads.  That is INPUT_UNKNOWN unless it is STABLE and listed. */
static Input
function_input(Oid function)
{
	const char *name;

	if (!catalog_is_builtin(function) || func_volatile(function) != PROVOLATILE_STABLE ||
		!compat_may_execute(function, GetUserId()))
		return INPUT_UNKNOWN;
	name = get_func_name(function);
	for (Input input = 0; input < lengthof(known_functions); input++)
		for (const char *const *pattern = known_functions[input]; *pattern != NULL; pattern++)
			if (fnmatch(*pattern, name, 0) == 0)
				return input;
	return INPUT_UNKNOWN;
}

/* Is the text of a value of this type made by the server's code, from it and the settings alone? */
static bool
prints_by_settings(Oid type)
{
	foreach_oid(part, catalog_types_within(NIL, type))
	{
		Oid output;
		bool varlena;

		getTypeOutputInfo(part, &output, &varlena);
		switch (output)
		{
			case F_ARRAY_OUT:
			case F_RANGE_OUT:
			case F_MULTIRANGE_OUT:
			case F_DATE_OUT:
			case F_INTERVAL_OUT:
			case F_TIMESTAMP_OUT:
			case F_TIMESTAMPTZ_OUT:
				break;
			default:
				if (!catalog_is_builtin(output) || func_volatile(output) != PROVOLATILE_IMMUTABLE)
					return false;
		}
	}
	return true;
}

/* Is this a constant picture for to_char() or its kin, none of whose patterns needs a locale? */
static bool
is_plain_picture(Oid function, List *args)
{
	const Const *constant = lsecond(args);
	const char *picture;

	if (!IsA(constant, Const) || constant->constisnull)
		return false;
	picture = TextDatumGetCString(constant->constvalue);
	picture = asc_tolower(picture, strlen(picture));

	/* In reading a time, TZ depends on timezone_abbreviations. */
	if (function == F_TO_DATE || function == F_TO_TIMESTAMP_TEXT_TEXT)
		return strstr(picture, "tm") == NULL && strstr(picture, "tz") == NULL;
	if (list_member_oid(list_make3_oid(TIMESTAMPOID, TIMESTAMPTZOID, INTERVALOID),
						getBaseType(exprType(linitial(args)))))
		return strstr(picture, "tm") == NULL;
	return strpbrk(picture, "dgls") == NULL;
}

static Node *
make_array(ArrayBuildState *elements, Oid collation)
{
	return (Node *) makeConst(get_array_type(elements->element_type), -1, collation, -1,
							  makeArrayResult(elements, CurrentMemoryContext), false, false);
}

/*
 * If an expression is of an enum type, return "(labels)[array_position(values, expression)]", which
 * is its text.  Otherwise return the expression.
 */
static Node *
pin_label(Node *expr, Pinned *pinned)
{
	Oid type = getBaseType(exprType(expr));
	ArrayBuildState *values;
	ArrayBuildState *labels;
	SubscriptingRef *label;
	CatCList *members;

	if (!type_is_enum(type))
		return expr;
	values = initArrayResult(type, CurrentMemoryContext, false);
	labels = initArrayResult(TEXTOID, CurrentMemoryContext, false);
	members = SearchSysCacheList1(ENUMTYPOIDNAME, ObjectIdGetDatum(type));
	for (int i = 0; i < members->n_members; i++)
	{
		Form_pg_enum member = (Form_pg_enum) GETSTRUCT(&members->members[i]->tuple);

		accumArrayResult(values, ObjectIdGetDatum(member->oid), false, type, CurrentMemoryContext);
		accumArrayResult(labels, CStringGetTextDatum(NameStr(member->enumlabel)), false, TEXTOID,
						 CurrentMemoryContext);
	}
	ReleaseSysCacheList(members);

	label = makeNode(SubscriptingRef);
	label->refcontainertype = TEXTARRAYOID;
	label->refelemtype = label->refrestype = TEXTOID;
	label->reftypmod = -1;
	label->refcollid = DEFAULT_COLLATION_OID;
	label->refexpr = (Expr *) make_array(labels, DEFAULT_COLLATION_OID);
	label->refupperindexpr =
		list_make1(makeFuncExpr(F_ARRAY_POSITION_ANYCOMPATIBLEARRAY_ANYCOMPATIBLE, INT4OID,
								list_make2(make_array(values, InvalidOid), expr), InvalidOid,
								InvalidOid, COERCE_EXPLICIT_CALL));
	pinned->labels = true;
	return (Node *) label;
}

/* Wrap a node in a call that evaluates it under the present settings. */
static Node *
pin_settings(Node *node, Pinned *pinned)
{
	pinned->settings = true;
	return with_settings_wrap(node);
}

/* Pin a conversion through text.  Reading a time from text is not pinned, as it may be 'now'. */
static Node *
pin_conversion(CoerceViaIO *cast, Pinned *pinned)
{
	Oid function;
	Oid ioparam;
	bool varlena;

	getTypeInputInfo(cast->resulttype, &function, &ioparam);
	if (!catalog_is_builtin(function) || func_volatile(function) != PROVOLATILE_IMMUTABLE)
		return (Node *) cast;
	cast->arg = (Expr *) pin_label((Node *) cast->arg, pinned);
	getTypeOutputInfo(exprType((Node *) cast->arg), &function, &varlena);
	if (func_volatile(function) == PROVOLATILE_IMMUTABLE ||
		!prints_by_settings(exprType((Node *) cast->arg)))
		return (Node *) cast;
	return pin_settings((Node *) cast, pinned);
}

/* Pin a call of a function that prints its arguments. */
static Node *
pin_printing(Node *call, List *args, bool as_json, Pinned *pinned)
{
	ListCell *cell;

	foreach_ptr(Node, arg, args)
		if (as_json
				? !catalog_is_builtin(exprType(arg)) || !prints_by_settings(exprType(arg))
				: !type_is_enum(getBaseType(exprType(arg))) && !prints_by_settings(exprType(arg)))
			return call;
	foreach(cell, args)
		lfirst(cell) = pin_label(lfirst(cell), pinned);
	return pin_settings(call, pinned);
}

/* Call the namesake of a text search function that takes the configuration as an argument. */
static Node *
call_with_configuration(Oid function, List *args, Oid collation)
{
	Oid types[FUNC_MAX_ARGS] = {REGCONFIGOID};
	Oid *declared;
	int count;
	Oid result = get_func_signature(function, &declared, &count);
	Const *configuration = makeConst(REGCONFIGOID, -1, InvalidOid, sizeof(Oid),
									 ObjectIdGetDatum(getTSCurrentConfig(true)), false, true);

	memcpy(types + 1, declared, count * sizeof(Oid));
	function =
		LookupFuncName(list_make2(makeString("pg_catalog"), makeString(get_func_name(function))),
					   count + 1, types, false);
	return (Node *) makeFuncExpr(function, result, lcons(configuration, args),
								 get_typcollation(result), collation, COERCE_EXPLICIT_CALL);
}

/* Pin a call of a text search function, or the operator @@ with text on its left. */
static Node *
pin_configuration(Node *call, Oid function, List *args, Pinned *pinned)
{
	Oid collation = exprInputCollation(call);
	Node *query = llast(args);

	pinned->configuration = true;
	if (function != F_TS_MATCH_TT && function != F_TS_MATCH_TQ)
		return call_with_configuration(function, args, collation);
	if (function == F_TS_MATCH_TT)
	{
		bool is_constant = IsA(query, Const);

		/* A guard needs the query's value. */
		query = call_with_configuration(F_PLAINTO_TSQUERY_TEXT, list_make1(query), collation);
		query = is_constant ? eval_const_expressions(NULL, query) : query;
	}
	args = list_make2(
		call_with_configuration(F_TO_TSVECTOR_TEXT, list_make1(linitial(args)), collation), query);
	return (Node *) expr_call(F_TS_MATCH_VQ, args);
}

/*
 * Do local times sort against this moment's local time just as their own moments sort against it?
 * They do unless it is within the hour, or whatever it may be, that the zone skips or repeats.
 */
static bool
is_clear_of_shifts(TimestampTz moment)
{
	pg_time_t time = timestamptz_to_time_t(moment);

	for (pg_time_t from = time - MAX_ZONE_SHIFT; from <= time + MAX_ZONE_SHIFT;)
	{
		long before;
		long after;
		int is_dst;
		pg_time_t shift;
		int found = pg_next_dst_boundary(&from, &before, &is_dst, &shift, &after, &is_dst,
										 session_timezone);

		if (found <= 0)
			return found == 0;
		if (Max(shift, time) - Min(shift, time) <= labs(after - before) + 1)
			return false;
		from = shift;
	}
	return true;
}

/*
 * Convert a constant timestamptz to a timestamp, or a constant date or timestamp to a timestamptz.
 * Returns NULL unless it will then compare in the same way with all values of the other operand.
 */
static Const *
convert_operand(const Const *constant)
{
	Oid type = getBaseType(constant->consttype);
	Timestamp value;
	int overflow = 0;

	if (type == DATEOID)
		value = date2timestamptz_opt_overflow(DatumGetDateADT(constant->constvalue), &overflow);
	else if (type == TIMESTAMPOID)
		value =
			timestamp2timestamptz_opt_overflow(DatumGetTimestamp(constant->constvalue), &overflow);
	else
	{
		value = DatumGetTimestampTz(constant->constvalue);
		if (!TIMESTAMP_NOT_FINITE(value) &&
			(value < MIN_TIMESTAMP / 2 || value > END_TIMESTAMP / 2 || !is_clear_of_shifts(value)))
			return NULL;
		value = DatumGetTimestamp(DirectFunctionCall1(timestamptz_timestamp, constant->constvalue));
	}
	return overflow != 0
			   ? NULL
			   : makeConst(type == TIMESTAMPTZOID ? TIMESTAMPOID : TIMESTAMPTZOID, -1, InvalidOid,
						   sizeof(Timestamp), TimestampGetDatum(value), false, FLOAT8PASSBYVAL);
}

/*
 * Pin an operator that reads the time zone.  If it compares an expression with a constant, the
 * constant is converted where possible, so that guards and indexes still see the expression.
 */
static Node *
pin_zoned_operator(OpExpr *op, Pinned *pinned)
{
	Oid family = lookup_type_cache(TIMESTAMPTZOID, TYPECACHE_BTREE_OPFAMILY)->btree_opf;
	int strategy = get_op_opfamily_strategy(op->opno, family);
	int side = IsA(linitial(op->args), Const) ? 0 : 1;
	Const *constant = list_nth(op->args, side);
	Oid types[2];

	if (strategy == InvalidStrategy || !IsA(constant, Const) || constant->constisnull ||
		(constant = convert_operand(constant)) == NULL)
		return pin_settings((Node *) op, pinned);

	op_input_types(op->opno, &types[0], &types[1]);
	types[side] = constant->consttype;
	lfirst(list_nth_cell(op->args, side)) = constant;
	op->opno = get_opfamily_member(family, types[0], types[1], strategy);
	op->opfuncid = get_opcode(op->opno);
	pinned->settings = true;
	return (Node *) op;
}

/* Pin a node that is a plain call of a function, if that function is known. */
static Node *
pin_call(Node *call, Oid function, List *args, Pinned *pinned)
{
	switch (function_input(function))
	{
		case INPUT_ZONE:
			return IsA(call, OpExpr) ? pin_zoned_operator((OpExpr *) call, pinned)
									 : pin_settings(call, pinned);
		case INPUT_PICTURE:
			return is_plain_picture(function, args) ? pin_settings(call, pinned) : call;
		case INPUT_OUTPUT:
			return pin_printing(call, args, false, pinned);
		case INPUT_JSON:
			return pin_printing(call, args, true, pinned);
		case INPUT_CONFIGURATION:
			return pin_configuration(call, function, args, pinned);
		case INPUT_UNKNOWN:
			break;
	}
	return call;
}

static bool
reads_zone(Oid function, void *context)
{
	return function_input(function) == INPUT_ZONE;
}

static bool
reads_more_than_zone(Oid function, void *context)
{
	return func_volatile(function) != PROVOLATILE_IMMUTABLE && !reads_zone(function, NULL);
}

/* Mutator for stable_pin(). */
static Node *
pin_node(Node *node, void *context)
{
	Oid function;
	List *args;

	if (node == NULL || IsA(node, SubLink))
		return node;
	node = expression_tree_mutator(node, pin_node, context);
	if (OidIsValid(function = expr_read_call(node, &args)))
		return pin_call(node, function, args, context);
	if (IsA(node, CoerceViaIO))
		return pin_conversion((CoerceViaIO *) node, context);

	/* These apply operators in other ways, as IN and IS DISTINCT FROM do. */
	if ((IsA(node, ScalarArrayOpExpr) || IsA(node, DistinctExpr) || IsA(node, NullIfExpr) ||
		 IsA(node, RowCompareExpr)) &&
		check_functions_in_node(node, reads_zone, NULL) &&
		!check_functions_in_node(node, reads_more_than_zone, NULL))
		return pin_settings(node, context);
	return node;
}

/*
 * Return a simplified tree with its known STABLE functions pinned, and add to *pinned.  Subqueries
 * and all other functions are left as they are.  The subscriber's role and settings are in force.
 */
Node *
stable_pin(Node *tree, Pinned *pinned)
{
	return pin_node(tree, pinned);
}

/* Mutator for stable_pin_configuration(). */
static Node *
pin_search_node(Node *node, void *context)
{
	Oid function;
	List *args;

	if (node == NULL)
		return NULL;
	node = expression_tree_mutator(node, pin_search_node, context);
	if (!OidIsValid(function = expr_read_call(node, &args)) ||
		function_input(function) != INPUT_CONFIGURATION || !OidIsValid(getTSCurrentConfig(false)))
		return node;
	return pin_configuration(node, function, args, context);
}

/*
 * Pin only the calls that read default_text_search_config, in a clause without subqueries.  The
 * caller must notice when that setting changes.
 */
Node *
stable_pin_configuration(Node *tree)
{
	return pin_search_node(tree, &(Pinned){0});
}
