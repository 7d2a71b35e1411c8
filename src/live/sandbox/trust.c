/*
 * trust.c
 *	  Rating how much protection it takes to evaluate an expression or to print a type.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_type.h"
#include "fmgr.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "live/catalog/catalog.h"
#include "live/sandbox/trust.h"

/*
 * A larger tree is never TRUST_SAFE, since evaluating it takes long enough that the time must count
 * towards its owner's pushidx.filter_timeout.
 */
#define MAX_SAFE_NODES 100

/* A longer constant in a document could make its parsing as slow as its author wished. */
#define MAX_SEPARATOR_BYTES 64

/* The context of rate_node(). */
typedef struct TrustWalk
{
	Trust trust;			/* the highest so far */
	bool leakproof_is_safe; /* does LEAKPROOF count as safe? */
	int nodes;				/* how many have been visited */
	Oid collation;			/* the input collation of the current node's function */
	bool collatable;		/* does any argument of that function have a collation? */
} TrustWalk;

/* Case labels for the six comparison functions whose names have this prefix and suffix. */
#define COMPARISONS(prefix, suffix)                                                                \
	case F_##prefix##EQ##suffix:                                                                   \
	case F_##prefix##NE##suffix:                                                                   \
	case F_##prefix##LT##suffix:                                                                   \
	case F_##prefix##LE##suffix:                                                                   \
	case F_##prefix##GT##suffix:                                                                   \
	case F_##prefix##GE##suffix

/*
 * Is this a built-in function that raises no error for any input?  LEAKPROOF does not tell: it
 * allows errors that quote no argument, and a superuser can put the label on any function.
 */
static bool
cannot_fail(Oid function)
{
	/* clang-format off */
	switch (function)
	{
		COMPARISONS(BOOL,): COMPARISONS(CHAR,): COMPARISONS(OID,): COMPARISONS(XID8,):
		COMPARISONS(INT2,): COMPARISONS(INT24,): COMPARISONS(INT28,):
		COMPARISONS(INT4,): COMPARISONS(INT42,): COMPARISONS(INT48,):
		COMPARISONS(INT8,): COMPARISONS(INT82,): COMPARISONS(INT84,):
		COMPARISONS(FLOAT4,): COMPARISONS(FLOAT48,): COMPARISONS(FLOAT8,): COMPARISONS(FLOAT84,):
		COMPARISONS(NUMERIC_,): COMPARISONS(CASH_,):
		COMPARISONS(BPCHAR,): COMPARISONS(NAME,): COMPARISONS(NAME, TEXT): COMPARISONS(TEXT, NAME):
		COMPARISONS(BYTEA,): COMPARISONS(BIT,): COMPARISONS(VARBIT,): COMPARISONS(UUID_,):
		COMPARISONS(DATE_,): COMPARISONS(TIME_,): COMPARISONS(TIMETZ_,): COMPARISONS(INTERVAL_,):
		COMPARISONS(TIMESTAMP_,): COMPARISONS(TIMESTAMPTZ_,):
		COMPARISONS(NETWORK_,): COMPARISONS(MACADDR_,): COMPARISONS(MACADDR8_,):
		COMPARISONS(PG_LSN_,): COMPARISONS(TID,):
		case F_TEXTEQ: case F_TEXTNE: case F_TEXT_LT: case F_TEXT_LE: case F_TEXT_GT: case F_TEXT_GE:
		case F_STARTS_WITH: case F_ENUM_EQ: case F_ENUM_NE:

		/* The casts that a comparison of two types brings with it. */
		case F_INT4_INT2: case F_INT8_INT2: case F_INT8_INT4:
		case F_FLOAT4_INT2: case F_FLOAT4_INT4: case F_FLOAT4_INT8:
		case F_FLOAT8_INT2: case F_FLOAT8_INT4: case F_FLOAT8_INT8: case F_FLOAT8_FLOAT4:
		case F_NUMERIC_INT2: case F_NUMERIC_INT4: case F_NUMERIC_INT8:
		case F_TEXT_NAME: case F_NAME_TEXT:
			return true;
		default:
			return false;
	}
	/* clang-format on */
}

/* Return the trust of one function, as called by the walk's current node. */
static Trust
function_trust(Oid function, const TrustWalk *walk)
{
	if (!catalog_is_builtin(function))
		return catalog_function_is_procedural(function) ? TRUST_PROCEDURAL : TRUST_EXTENSION;

	/* Comparing text raises an error if its collation is undecided or has been dropped. */
	if (walk->collatable && walk->collation != DEFAULT_COLLATION_OID &&
		walk->collation != C_COLLATION_OID)
		return TRUST_BUILTIN;
	return cannot_fail(function) || (walk->leakproof_is_safe && get_func_leakproof(function))
			   ? TRUST_SAFE
			   : TRUST_BUILTIN;
}

/* Callback for check_functions_in_node(), which raises the walk's trust to the function's. */
static bool
rate_function(Oid function, void *context)
{
	TrustWalk *walk = context;
	Trust trust = function_trust(function, walk);

	walk->trust = Max(walk->trust, trust);
	return false;
}

/* Walker that tests a node's direct arguments for a collatable type. */
static bool
is_collatable(Node *node, void *context)
{
	return node != NULL && !IsA(node, List) && type_is_collatable(exprType(node));
}

/* Walker that leaves in TrustWalk.trust the highest trust of any node or called function. */
static bool
rate_node(Node *node, void *context)
{
	TrustWalk *walk = context;
	Trust trust = TRUST_SAFE;

	if (node == NULL)
		return false;
	walk->collatable = false;
	switch (nodeTag(node))
	{
		case T_List:
		case T_Var:
		case T_Const:
		case T_Param:
		case T_BoolExpr:
		case T_BooleanTest:
		case T_RelabelType:
		case T_CoalesceExpr:
			break;
		case T_NullTest:
			trust = ((NullTest *) node)->argisrow ? TRUST_BUILTIN : TRUST_SAFE;
			break;
		case T_OpExpr:
		case T_DistinctExpr:
		case T_ScalarArrayOpExpr:
		case T_FuncExpr:
			walk->collation = exprInputCollation(node);
			walk->collatable = expression_tree_walker(node, is_collatable, NULL);
			break;
		case T_ArrayCoerceExpr:
		case T_ArrayExpr:
		case T_CaseExpr:
		case T_CaseTestExpr:
		case T_CoerceViaIO:
		case T_FieldSelect:
		case T_MinMaxExpr:
		case T_NullIfExpr:
		case T_RowCompareExpr:
		case T_RowExpr:
		case T_SubscriptingRef:
			trust = TRUST_BUILTIN;
			break;
		default:
			/* The node may reach users' code that the tree does not show, like a domain's check. */
			trust = TRUST_PROCEDURAL;
			break;
	}
	if (++walk->nodes > MAX_SAFE_NODES)
		trust = Max(trust, TRUST_BUILTIN);
	walk->trust = Max(walk->trust, trust);
	(void) check_functions_in_node(node, rate_function, walk);
	return expression_tree_walker(node, rate_node, walk);
}

/* Return the trust of an expression or of a List of them.  A NULL tree is TRUST_SAFE. */
Trust
trust_expression(Node *expr)
{
	TrustWalk walk = {TRUST_SAFE};

	(void) rate_node(expr, &walk);
	return walk.trust;
}

/*
 * Like trust_expression(), but every LEAKPROOF built-in function counts as safe.  This is the
 * rating that Template.stored_digest covers.  It must not be used to decide how code is run.
 */
Trust
trust_with_leakproof(Node *expr)
{
	TrustWalk walk = {TRUST_SAFE, .leakproof_is_safe = true};

	(void) rate_node(expr, &walk);
	return walk.trust;
}

/* Return the trust of printing a type as JSON, leaving aside the types that it is built from. */
static Trust
trust_one_type(Oid type)
{
	if (OidIsValid(catalog_json_cast(type)))
		return TRUST_PROCEDURAL;
	switch (type)
	{
		case BOOLOID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case FLOAT4OID:
		case FLOAT8OID:
		case NUMERICOID:
		case TEXTOID:
		case VARCHAROID:
		case BPCHAROID:
		case BYTEAOID:
		case UUIDOID:
		case JSONOID:
		case DATEOID:
		case TIMEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
		case INTERVALOID:
			return TRUST_SAFE;
		case REGCLASSOID:
		case REGCOLLATIONOID:
		case REGCONFIGOID:
		case REGDICTIONARYOID:
		case REGOPERATOROID:
		case REGOPEROID:
		case REGPROCEDUREOID:
		case REGPROCOID:
		case REGTYPEOID:
			return TRUST_EXTENSION; /* how a name prints depends on who asks */
		default:
			break;
	}
	if (type_is_enum(type) || get_typtype(type) == TYPTYPE_DOMAIN)
		return TRUST_SAFE;
	return catalog_is_builtin(type) ? TRUST_BUILTIN : TRUST_EXTENSION;
}

/* Return the trust of calling to_json() on a value of this type that is not TOASTed. */
Trust
trust_json_output(Oid type)
{
	Trust most = TRUST_SAFE;

	foreach_oid(part, catalog_types_within(NIL, type))
	{
		Trust trust = trust_one_type(part);

		most = Max(most, trust);
	}
	return most;
}

/*
 * Is this one of pushidx's or pgvector's distance or similarity functions?
 *
 * These may be applied to hidden rows.  A guard on "distance(x, constant) < limit" reads x alone.
 * Where the guard does have to compute the distance, that takes one pass over the two values, and
 * an error is reported to nobody.  The test goes by the C symbol, which only a superuser can
 * declare, because any user could give a function the same SQL name.
 */
static bool
is_distance_function(Oid function)
{
	static const char *const symbols[] = {"pushidx_cosine_distance",
										  "pushidx_distance_km",
										  "pushidx_jaccard",
										  "pushidx_l2_distance",
										  "pushidx_negative_inner_product",
										  "cosine_distance",
										  "l2_distance",
										  "vector_negative_inner_product",
										  "halfvec_cosine_distance",
										  "halfvec_l2_distance",
										  "halfvec_negative_inner_product"};
	char *library;
	char *symbol;

	fmgr_symbol(function, &library, &symbol);
	for (size_t i = 0; library != NULL && i < lengthof(symbols); i++)
		if (strcmp(symbol, symbols[i]) == 0)
			return true;
	return false;
}

/*
 * Could a subscriber learn about a hidden value by having this function applied to it?  They could
 * if they can make an error, or the time taken, depend on a guess at the value.
 */
static bool
function_may_leak(Oid function, void *context)
{
	switch (function)
	{
		case F_LOWER_TEXT:
		case F_UPPER_TEXT:
		case F_JSONB_OBJECT_FIELD:
		case F_JSONB_OBJECT_FIELD_TEXT:
		case F_JSONB_EXTRACT_PATH_TEXT:
		case F_JSON_OBJECT_FIELD_TEXT:
			return false;
		default:
			return function_trust(function, &(TrustWalk){.leakproof_is_safe = true}) !=
					   TRUST_SAFE &&
				   !is_distance_function(function);
	}
}

/* Walker that finds a function that may leak, or a kind of node that is not known to be safe. */
static bool
node_may_leak(Node *node, void *context)
{
	if (node == NULL || IsA(node, Var) || IsA(node, Const) || IsA(node, CaseTestExpr))
		return false;
	if (!IsA(node, List) && !IsA(node, RelabelType) && !IsA(node, ArrayCoerceExpr) &&
		!IsA(node, OpExpr) && !IsA(node, FuncExpr))
		return true;
	return check_functions_in_node(node, function_may_leak, NULL) ||
		   expression_tree_walker(node, node_may_leak, NULL);
}

/* Callback for check_functions_in_node() that finds any but those which put a document together. */
static bool
does_more_than_assemble(Oid function, void *context)
{
	return function != F_TO_TSVECTOR_REGCONFIG_TEXT && function != F_TO_TSVECTOR_REGCONFIG_JSONB &&
		   function != F_SETWEIGHT_TSVECTOR_CHAR && function != F_TSVECTOR_CONCAT &&
		   function != F_TEXTCAT;
}

/* Like node_may_leak(), but it also knows the ways in which a tsvector is made from columns. */
static bool
document_may_leak(Node *node, void *context)
{
	const Const *constant = (const Const *) node;

	if (node == NULL)
		return false;
	if (IsA(node, Const))
		return constant->constlen == -1 && !constant->constisnull &&
			   toast_raw_datum_size(constant->constvalue) > VARHDRSZ + MAX_SEPARATOR_BYTES;
	if (IsA(node, List) || IsA(node, RelabelType) || IsA(node, CoalesceExpr) ||
		((IsA(node, OpExpr) || IsA(node, FuncExpr)) &&
		 !check_functions_in_node(node, does_more_than_assemble, NULL)))
		return expression_tree_walker(node, document_may_leak, NULL);
	return node_may_leak(node, NULL);
}

/*
 * Like node_may_leak(), but for what only a guard computes.  That may be a tsvector: making one can
 * fail for a large value, but a guard's error just leaves the row to the filter.
 */
static bool
operand_may_leak(Node *node, void *context)
{
	if (node != NULL && IsA(node, List))
		return expression_tree_walker(node, operand_may_leak, NULL);
	return node_may_leak(node, NULL) &&
		   (exprType(node) != TSVECTOROID || document_may_leak(node, NULL));
}

/* Like node_may_leak(), but for whole clauses, so it knows the nodes that join and test values. */
static bool
clause_may_leak(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, List) || IsA(node, BoolExpr) || IsA(node, BooleanTest) || IsA(node, NullTest) ||
		IsA(node, CoalesceExpr) || IsA(node, OpExpr) || IsA(node, DistinctExpr) ||
		IsA(node, ScalarArrayOpExpr) || IsA(node, RowCompareExpr))
		return check_functions_in_node(node, function_may_leak, NULL) ||
			   expression_tree_walker(node, clause_may_leak, NULL);
	return node_may_leak(node, NULL);
}

/* Is the whole of an expression safe to compute for rows which its author may not see? */
bool
trust_is_discreet(Node *expr)
{
	return !clause_may_leak(expr, NULL);
}

/*
 * Return a condition that the filter implies, and that is safe to compute for rows which the
 * filter's author may not see.  Each clause whose operands may leak is replaced with true.
 *
 * Guards are computed for every changed row, before any policy.  So under row-level security they
 * are chosen only from the policy and from this part of the filter.
 */
Node *
trust_discreet_part(Node *filter)
{
	List *args = NIL;

	/* A guard computes a clause's operands, and never calls the clause's own function. */
	if (!is_andclause(filter) && !is_orclause(filter))
		return expression_tree_walker(filter, operand_may_leak, NULL) ? makeBoolConst(true, false)
																	  : filter;

	foreach_ptr(Node, arg, ((BoolExpr *) filter)->args)
		args = lappend(args, trust_discreet_part(arg));
	return (Node *) makeBoolExpr(((BoolExpr *) filter)->boolop, args, -1);
}
