/*
 * names.c
 *	  Collecting the premises of a filter's text: what each name in it was taken to mean.
 *
 * Which function or operator a name means depends on the types of the arguments as they were
 * written.  Those types are worked out from the analyzed tree, and need not be exact: a premise is
 * compared only with the answer that the same question got at first.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_cast.h"
#include "catalog/pg_class.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_type.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"
#include "utils/varlena.h"

#include "base/compat.h"
#include "live/catalog/catalog.h"
#include "live/catalog/names.h"
#include "live/catalog/premise.h"

/* The context of note_names(). */
typedef struct NameWalk
{
	NameNotes *notes;
	List *queries; /* the subqueries around the current node, innermost first */
} NameWalk;

/* Make the question for a possibly qualified name, which is a List of Strings. */
static Question
question_for(PremiseKind kind, List *name)
{
	int length = list_length(name);

	return (Question){kind, length > 1 ? strVal(list_nth(name, length - 2)) : NULL,
					  strVal(llast(name))};
}

/*
 * Is the object built in, with pg_catalog first in the search path?  Then no new object can take
 * its name, and it needs no premise.
 */
static bool
is_unshadowable(Oid object)
{
	Oid first;

	return catalog_is_builtin(object) && fetch_search_path_array(&first, 1) > 0 &&
		   first == get_namespace_oid("pg_catalog", false);
}

/* Add a premise for a name whose meaning depends on no argument types, if it needs one. */
static void
note_plain_name(NameNotes *notes, PremiseKind kind, List *name)
{
	Question question = question_for(kind, name);
	uint64 answer = premise_ask(&question);

	if (!is_unshadowable(answer) || answer == 0)
		notes->premises = premises_add_known(notes->premises, &question, answer);
}

/*
 * Return the premise that an earlier parse made on this name, provided that the name now means
 * nothing.  Returns NULL if there is no such premise, or if the name stood for several objects.
 */
static const Premise *
find_vacated(const NameNotes *notes, Question asked)
{
	const Premise *found = NULL;

	foreach_ptr(const Premise, premise, notes->former)
	{
		Question question = premise_question(premise);

		if (question.kind != asked.kind || strcmp(question.name, asked.name) != 0 ||
			strcmp(question.schema != NULL ? question.schema : "",
				   asked.schema != NULL ? asked.schema : "") != 0)
			continue;
		if (premise_ask(&question) != 0 || (found != NULL && found->answer != premise->answer))
			return NULL;
		found = premise;
	}
	return found;
}

/*
 * If the object that a name meant has been renamed, and no other has taken the name, return the
 * object's present qualified name and keep the premise.  Otherwise return "name" itself.
 */
static List *
follow_rename(NameNotes *notes, PremiseKind kind, List *name)
{
	const Premise *premise = find_vacated(notes, question_for(kind, name));
	Oid catalog = kind == PREMISE_RELATION	  ? RelationRelationId
				  : kind == PREMISE_TYPE	  ? TypeRelationId
				  : kind == PREMISE_COLLATION ? CollationRelationId
											  : ProcedureRelationId;
	int cache = get_object_catcache_oid(catalog);
	HeapTuple tuple;
	Question question;
	bool isnull;
	Datum schema;
	Datum own;

	if (premise == NULL ||
		!HeapTupleIsValid(tuple = SearchSysCacheCopy1(cache, ObjectIdGetDatum(premise->answer))))
		return name;
	question = premise_question(premise);
	notes->premises = premises_add_known(notes->premises, &question, premise->answer);
	schema = SysCacheGetAttr(cache, tuple, get_object_attnum_namespace(catalog), &isnull);
	own = SysCacheGetAttr(cache, tuple, get_object_attnum_name(catalog), &isnull);
	return list_make2(makeString(get_namespace_name(DatumGetObjectId(schema))),
					  makeString(NameStr(*DatumGetName(own))));
}

/*
 * If a column that a subquery read has been renamed, and no other has taken its name, return the
 * name in the filter's text and keep the premise.  Otherwise return NULL.
 */
static const char *
follow_column(NameNotes *notes, Oid relid, AttrNumber attnum)
{
	foreach_ptr(const Premise, premise, notes->former)
	{
		Question question = premise_question(premise);

		if (question.kind != PREMISE_READ_COLUMN || question.scope != relid ||
			premise->answer != (uint64) attnum || premise_ask(&question) != 0)
			continue;
		notes->premises = premises_add_known(notes->premises, &question, attnum);
		return question.name;
	}
	return NULL;
}

/*
 * Give a subquery's renamed columns their old names as aliases, so that the text still parses.
 * Aliases that the filter itself gives come first.
 */
static void
alias_columns(NameNotes *notes, RangeVar *relation, Oid relid)
{
	List *names = relation->alias != NULL ? list_copy(relation->alias->colnames) : NIL;
	int position = 0;
	bool renamed = false;
	HeapTuple tuple;

	for (AttrNumber attnum = 1; HeapTupleIsValid(
			 tuple = SearchSysCacheCopy2(ATTNUM, ObjectIdGetDatum(relid), Int16GetDatum(attnum)));
		 attnum++)
	{
		Form_pg_attribute column = (Form_pg_attribute) GETSTRUCT(tuple);
		const char *former;

		if (column->attisdropped || position++ < list_length(names))
			continue;
		former = follow_column(notes, relid, attnum);
		renamed |= former != NULL;
		names =
			lappend(names, makeString(pstrdup(former != NULL ? former : NameStr(column->attname))));
	}
	if (renamed)
		relation->alias = makeAlias(
			relation->alias != NULL ? relation->alias->aliasname : relation->relname, names);
}

/*
 * Follow renames of a relation that a subquery names, and add a premise for the name.  The
 * subscription's dependency on the relation notices changes to the relation itself, so the premise
 * is needed only to follow a rename.
 */
static void
read_relation(NameNotes *notes, RangeVar *relation)
{
	List *written = list_make1(makeString(relation->relname));
	List *name;
	Question question;

	if (relation->schemaname != NULL)
		written = lcons(makeString(relation->schemaname), written);
	if ((name = follow_rename(notes, PREMISE_RELATION, written)) != written)
	{
		if (relation->alias == NULL)
			relation->alias = makeAlias(relation->relname, NIL);
		relation->schemaname = strVal(linitial(name));
		relation->relname = strVal(lsecond(name));
	}
	question = question_for(PREMISE_RELATION, name);
	question.scope = RangeVarGetRelid(relation, NoLock, true);
	if (OidIsValid(question.scope) && name == written)
		notes->premises = premises_add(notes->premises, &question);
	if (OidIsValid(question.scope) && notes->former != NIL)
		alias_columns(notes, relation, question.scope);
}

/* Follow a rename of a type or collation, updating *name, and add a premise for the name. */
static void
read_name(NameNotes *notes, PremiseKind kind, List **name)
{
	*name = follow_rename(notes, kind, *name);
	note_plain_name(notes, kind, *name);
}

/*
 * Likewise for a type, with a premise if it has a modifier.  A cast to varchar(10) leaves no trace
 * in the tree if the column is no wider, and would be missed once the column is widened.
 */
static void
read_type(NameNotes *notes, TypeName *type)
{
	read_name(notes, PREMISE_TYPE, &type->names);
	if (type->typmods != NIL)
		notes->premises = premises_add(notes->premises, &(Question){PREMISE_MODIFIER});
}

static void
note_token(NameNotes *notes, int location, Node *node)
{
	if (location >= 0 && location < notes->length)
		notes->tokens[location] = node;
}

/* Does a raw node stand for all of some relation's columns, or find them by their places? */
static bool
lists_columns(Node *node)
{
	const Alias *alias = IsA(node, RangeVar)   ? ((RangeVar *) node)->alias
						 : IsA(node, JoinExpr) ? ((JoinExpr *) node)->alias
											   : NULL;

	return (alias != NULL && alias->colnames != NIL) ||
		   (IsA(node, JoinExpr) && ((JoinExpr *) node)->isNatural) ||
		   (IsA(node, ColumnRef) && IsA(llast(((ColumnRef *) node)->fields), A_Star));
}

/* Walker for names_read_raw_tree(). */
static bool
read_raw_node(Node *node, void *context)
{
	NameNotes *notes = context;

	if (node == NULL)
		return false;
	notes->lists_columns |= lists_columns(node);
	if (IsA(node, FuncCall))
	{
		FuncCall *call = (FuncCall *) node;

		call->funcname = follow_rename(notes, PREMISE_FUNCTION, call->funcname);
		note_token(notes, call->location, node);
	}
	else if (IsA(node, RangeVar) &&
			 !list_member(notes->common_tables, makeString(((RangeVar *) node)->relname)))
		read_relation(notes, (RangeVar *) node);
	else if (IsA(node, SelectStmt) && ((SelectStmt *) node)->withClause != NULL)
	{
		foreach_node(CommonTableExpr, cte, ((SelectStmt *) node)->withClause->ctes)
			notes->common_tables = lappend(notes->common_tables, makeString(cte->ctename));
	}
	else if (IsA(node, A_Expr))
		note_token(notes, ((A_Expr *) node)->location, node);
	else if (IsA(node, ColumnRef) || IsA(node, A_Const) || IsA(node, ParamRef))
		note_token(notes, exprLocation(node), node);
	else if (IsA(node, TypeCast) && exprLocation(((TypeCast *) node)->arg) >= 0)
		notes->typed = bms_add_member(notes->typed, exprLocation(((TypeCast *) node)->arg));
	else if (IsA(node, TypeName) && ((TypeName *) node)->names != NIL)
		read_type(notes, (TypeName *) node);
	else if (IsA(node, CollateClause))
		read_name(notes, PREMISE_COLLATION, &((CollateClause *) node)->collname);
	return raw_expression_tree_walker(node, read_raw_node, context);
}

/*
 * Take notes on a filter's raw parse tree.  If "former" has the premises of an earlier parse, this
 * also rewrites the tree to use the new names of the objects that have been renamed since.
 */
NameNotes
names_read_raw_tree(Node *raw, const char *filter, List *former)
{
	NameNotes notes = {strlen(filter), .former = former};

	notes.tokens = palloc0(notes.length * sizeof(Node *));
	(void) read_raw_node(raw, &notes);
	return notes;
}

/* Return the raw node at a location if it has this tag, and otherwise NULL. */
static void *
token_at(const NameNotes *notes, int location, NodeTag tag)
{
	Node *token = location >= 0 && location < notes->length ? notes->tokens[location] : NULL;

	return token != NULL && nodeTag(token) == tag ? token : NULL;
}

/* Return the text of the quoted literal that a node was made from, or NULL. */
static char *
literal_text(const NameNotes *notes, Node *node)
{
	A_Const *literal = token_at(notes, exprLocation(node), T_A_Const);

	if (!IsA(node, Const) || literal == NULL || literal->isnull || !IsA(&literal->val, String))
		return NULL;
	return strVal(&literal->val);
}

/* Return the type that an argument had before the call coerced it. */
static Oid
written_type(const NameNotes *notes, Node *arg)
{
	arg = strip_implicit_coercions(arg);
	if (exprLocation(arg) >= 0 && !bms_is_member(exprLocation(arg), notes->typed) &&
		(literal_text(notes, arg) != NULL ||
		 (IsA(arg, Param) && ((Param *) arg)->paramkind == PARAM_EXTERN)))
		return UNKNOWNOID;
	return exprType(arg);
}

/*
 * Add a premise for a function call that the text spells out.  None is needed for a built-in
 * function whose argument types match exactly, because no new function could be a better match.
 */
static void
note_function(NameNotes *notes, const FuncExpr *call)
{
	const FuncCall *raw = token_at(notes, call->location, T_FuncCall);
	List *args = call->args;
	Oid types[FUNC_MAX_ARGS];
	Oid *declared;
	int ndeclared;
	Question question;
	bool exact;

	if (raw == NULL)
		return;
	if (call->funcvariadic && !raw->func_variadic && IsA(llast(args), ArrayExpr))
		args =
			list_concat(list_delete_last(list_copy(args)), ((ArrayExpr *) llast(args))->elements);

	question = question_for(PREMISE_FUNCTION, raw->funcname);
	question.args = types;
	for (int i = 0; i < FUNC_MAX_ARGS; i++)
		types[i] = UNKNOWNOID;
	foreach_ptr(Node, arg, args)
	{
		NamedArgExpr *named = IsA(arg, NamedArgExpr) ? (NamedArgExpr *) arg : NULL;
		int position = named != NULL ? named->argnumber : foreach_current_index(arg);

		types[position] = written_type(notes, named != NULL ? (Node *) named->arg : arg);
		question.nargs = Max(question.nargs, position + 1);
	}

	(void) get_func_signature(call->funcid, &declared, &ndeclared);
	exact = ndeclared == question.nargs;
	for (int i = 0; exact && i < ndeclared; i++)
		exact = declared[i] == (types[i] == UNKNOWNOID ? TEXTOID : types[i]);
	if (!exact || !is_unshadowable(call->funcid))
		notes->premises = premises_add(notes->premises, &question);
}

/*
 * Likewise for an operator.  With "of_array", the operator is applied to each element of its right
 * operand.
 */
static void
note_operator(NameNotes *notes, Oid opno, List *args, int location, bool of_array)
{
	const A_Expr *raw = token_at(notes, location, T_A_Expr);
	Oid types[] = {written_type(notes, linitial(args)), written_type(notes, llast(args))};
	Question question = {PREMISE_OPERATOR,	NULL, get_opname(opno), InvalidOid,
						 list_length(args), types};
	Oid left;
	Oid right;

	if (raw != NULL)
		question.schema = question_for(PREMISE_OPERATOR, raw->name).schema;
	if (of_array && types[1] != UNKNOWNOID)
		types[1] = get_base_element_type(types[1]);

	/* The parser first tries an untyped operand with the type of the other operand. */
	op_input_types(opno, &left, &right);
	if (!is_unshadowable(opno) || left != (types[0] == UNKNOWNOID ? types[1] : types[0]) ||
		right != (types[1] == UNKNOWNOID ? types[0] : types[1]))
		notes->premises = premises_add(notes->premises, &question);
}

/*
 * Add a premise for a cast, unless it is built in, since a built-in cast can be neither dropped nor
 * replaced.
 */
static void
note_cast(NameNotes *notes, Node *cast, Node *arg)
{
	Oid types[] = {getBaseType(exprType(arg)), getBaseType(exprType(cast))};
	Oid row = GetSysCacheOid2(CASTSOURCETARGET, Anum_pg_cast_oid, ObjectIdGetDatum(types[0]),
							  ObjectIdGetDatum(types[1]));

	if (types[0] != types[1] && (!OidIsValid(row) || !catalog_is_builtin(row)))
		notes->premises =
			premises_add(notes->premises, &(Question){PREMISE_CAST, .nargs = 2, .args = types});
}

/*
 * Add a premise for a cast to a domain that has no constraints.  Simplifying removes such a cast,
 * so a constraint that is added later would not be checked.
 */
static void
note_domain(NameNotes *notes, CoerceToDomain *cast)
{
	if (!DomainHasConstraints(cast->resulttype) && contain_vars_of_level((Node *) cast, 0))
		notes->premises =
			premises_add(notes->premises, &(Question){PREMISE_DOMAIN, .scope = cast->resulttype});
}

/* Add a premise for a literal that is a name: an enum label, a relation or a text search object. */
static void
note_literal(NameNotes *notes, Const *constant)
{
	char *string = literal_text(notes, (Node *) constant);
	Oid type = constant->consttype;
	List *name = NIL;
	ListCell *cell;

	if (string == NULL)
		return;
	if (!catalog_is_builtin(type) && type_is_enum(type))
		notes->premises =
			premises_add(notes->premises, &(Question){PREMISE_LABEL, NULL, string, type});
	if ((type != REGCONFIGOID && type != REGDICTIONARYOID && type != REGCLASSOID) ||
		!SplitIdentifierString(pstrdup(string), '.', &name) || name == NIL)
		return;
	foreach(cell, name)
		lfirst(cell) = makeString(lfirst(cell));
	note_plain_name(notes,
					type == REGCLASSOID	   ? PREMISE_RELATION
					: type == REGCONFIGOID ? PREMISE_CONFIGURATION
										   : PREMISE_DICTIONARY,
					name);
}

static void
note_field(NameNotes *notes, Oid relid, const char *name)
{
	notes->premises = premises_add(notes->premises, &(Question){PREMISE_FIELD, NULL, name, relid});
}

/*
 * Add premises for a bare name by which a subquery refers to an outer column.  A table of the
 * subquery could gain a column of that name, which the text would then mean.
 */
static void
note_outer_column(const NameWalk *walk, const Var *column)
{
	const ColumnRef *raw = token_at(walk->notes, column->location, T_ColumnRef);

	if (raw == NULL || list_length(raw->fields) != 1 || !IsA(linitial(raw->fields), String))
		return;
	for (Index level = 0; level < column->varlevelsup; level++)
		foreach_node(RangeTblEntry, entry, list_nth_node(Query, walk->queries, level)->rtable)
			if (entry->rtekind == RTE_RELATION)
				note_field(walk->notes, entry->relid, strVal(linitial(raw->fields)));
}

/* Add a premise for a column that a subquery takes from a relation, unless it has an alias. */
static void
note_read_column(const NameWalk *walk, const Var *column)
{
	const Query *query;
	const RangeTblEntry *entry;
	char *name;

	if (column->varlevelsup >= (Index) list_length(walk->queries) || column->varattno <= 0)
		return;
	query = list_nth(walk->queries, column->varlevelsup);
	entry = list_nth(query->rtable, column->varno - 1);
	if (entry->rtekind == RTE_JOIN)
	{
		NameWalk join = {walk->notes, list_copy_tail(walk->queries, column->varlevelsup)};

		foreach_node(Var, merged,
					 pull_vars_of_level(list_nth(entry->joinaliasvars, column->varattno - 1), 0))
			note_read_column(&join, merged);
	}
	if (entry->rtekind != RTE_RELATION)
		return;
	name = strVal(list_nth(entry->eref->colnames, column->varattno - 1));
	if (get_attnum(entry->relid, name) == column->varattno)
		walk->notes->premises = premises_add(
			walk->notes->premises, &(Question){PREMISE_READ_COLUMN, NULL, name, entry->relid});
}

/* Add premises on which columns a query's relations have, if the text can depend on that. */
static void
note_column_lists(NameNotes *notes, const Query *query)
{
	foreach_node(RangeTblEntry, entry, notes->lists_columns ? query->rtable : NIL)
		if (entry->rtekind == RTE_RELATION)
			notes->premises = premises_add(notes->premises,
										   &(Question){PREMISE_COLUMN_LIST, .scope = entry->relid});
}

/* Add a premise for the name of a field that is selected from a row value. */
static void
note_selection(NameNotes *notes, const FieldSelect *selection)
{
	Oid relid = typeOrDomainTypeRelid(exprType((Node *) selection->arg));

	if (OidIsValid(relid))
		note_field(notes, relid, get_attname(relid, selection->fieldnum, false));
}

/* Walker for names_list_premises(). */
static bool
note_names(Node *node, void *context)
{
	NameWalk *walk = context;
	NameNotes *notes = walk->notes;

	if (node == NULL)
		return false;
	CHECK_FOR_INTERRUPTS();
	switch (nodeTag(node))
	{
		case T_Query:
		{
			NameWalk inner = {notes, lcons(node, list_copy(walk->queries))};

			note_column_lists(notes, (Query *) node);
			return query_tree_walker((Query *) node, note_names, &inner, QTW_IGNORE_JOINALIASES);
		}
		case T_FuncExpr:
			if (((FuncExpr *) node)->funcformat == COERCE_EXPLICIT_CALL)
				note_function(notes, (FuncExpr *) node);
			else if (((FuncExpr *) node)->funcformat != COERCE_SQL_SYNTAX)
				note_cast(notes, node, linitial(((FuncExpr *) node)->args));
			break;
		case T_OpExpr:
		case T_DistinctExpr:
		case T_NullIfExpr:
			note_operator(notes, ((OpExpr *) node)->opno, ((OpExpr *) node)->args,
						  ((OpExpr *) node)->location, false);
			break;
		case T_ScalarArrayOpExpr:
			note_operator(notes, ((ScalarArrayOpExpr *) node)->opno,
						  ((ScalarArrayOpExpr *) node)->args,
						  ((ScalarArrayOpExpr *) node)->location, true);
			break;
		case T_CoerceViaIO:
			note_cast(notes, node, (Node *) ((CoerceViaIO *) node)->arg);
			break;
		case T_RelabelType:
			note_cast(notes, node, (Node *) ((RelabelType *) node)->arg);
			break;
		case T_CoerceToDomain:
			note_domain(notes, (CoerceToDomain *) node);
			break;
		case T_Const:
			note_literal(notes, (Const *) node);
			break;
		case T_Var:
			note_outer_column(walk, (Var *) node);
			note_read_column(walk, (Var *) node);
			break;
		case T_FieldSelect:
			note_selection(notes, (FieldSelect *) node);
			break;
		default:
			break;
	}
	return expression_tree_walker(node, note_names, context);
}

/* Return all the premises of a filter, given its analyzed tree.  The notes are used up. */
List *
names_list_premises(NameNotes *notes, Node *tree)
{
	(void) note_names(tree, &(NameWalk){notes});
	pfree(notes->tokens);
	return notes->premises;
}

/*
 * Walker for names_add_search_premises().  It skips subqueries, because they are evaluated again
 * whenever any text search object changes.
 */
static bool
find_search_calls(Node *node, void *context)
{
	List **premises = context;

	if (node == NULL)
		return false;
	foreach_ptr(Node, arg, IsA(node, FuncExpr) ? ((FuncExpr *) node)->args : NIL)
	{
		Oid type = exprType(arg);
		Question question = {PREMISE_SEARCH};

		if (type != REGCONFIGOID && type != REGDICTIONARYOID)
			continue;
		if (IsA(arg, Const) && !((Const *) arg)->constisnull)
			question.scope = DatumGetObjectId(((Const *) arg)->constvalue);
		if (!contain_vars_of_level(node, 0))
			question.kind = PREMISE_FOLDED_SEARCH;
		if (question.kind == PREMISE_SEARCH || OidIsValid(question.scope))
			*premises = premises_add(*premises, &question);
	}
	return expression_tree_walker(node, find_search_calls, context);
}

/*
 * Add premises for the text search configurations and dictionaries that the tree passes to
 * functions.  The parameters must have been supplied, since one of them may name such an object.
 */
List *
names_add_search_premises(List *premises, Node *tree)
{
	(void) find_search_calls(tree, &premises);
	return premises;
}
