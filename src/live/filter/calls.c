/*
 * calls.c
 *	  Working out what the functions in a policy or subquery depend on, other than tables.
 *
 * The executor reports the functions that it runs, and those are "noted".  It says nothing of
 * functions that the planner has inlined or evaluated, or of PL/pgSQL's simple expressions.  So the
 * bodies of functions are also "inspected", which means read without being run.
 *
 * This runs in the process that resolves a filter, as the subscriber, and allocates in the current
 * memory context.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_language.h"
#include "catalog/pg_type.h"
#include "commands/proclang.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/formatting.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "live/catalog/catalog.h"
#include "live/catalog/definitions.h"
#include "live/filter/calls.h"
#include "live/filter/claims.h"
#include "live/filter/portable.h"

static void inspect_function(Calls *calls, Oid function, bool in_immutable);

/* Is this one of the server's functions that read the clock? */
static bool
is_clock(Oid function, void *context)
{
	return function == F_NOW || function == F_TRANSACTION_TIMESTAMP ||
		   function == F_STATEMENT_TIMESTAMP || function == F_CLOCK_TIMESTAMP ||
		   function == F_TIMEOFDAY || function == F_AGE_TIMESTAMP || function == F_AGE_TIMESTAMPTZ;
}

/* Does the node itself, leaving aside its arguments, read the clock? */
bool
calls_node_is_clock(Node *node)
{
	if (IsA(node, SQLValueFunction))
		return ((SQLValueFunction *) node)->type != NAMEOID;
	return check_functions_in_node(node, is_clock, NULL);
}

static bool
find_clock(Node *node, void *context)
{
	return node != NULL &&
		   (calls_node_is_clock(node) || expression_tree_walker(node, find_clock, context));
}

/* Does an expression read the clock, leaving aside subqueries and the bodies of functions? */
bool
calls_expression_reads_clock(Node *expr)
{
	return find_clock(expr, NULL);
}

/* Is this a function in SQL or a procedural language, and not built in? */
static bool
has_body(Form_pg_proc function)
{
	return !catalog_is_builtin(function->oid) && function->prolang != INTERNALlanguageId &&
		   function->prolang != ClanguageId;
}

/*
 * Return the USES_* flag for the catalog that a function with this type in its signature may read.
 */
static int
type_uses(Oid type)
{
	if (definitions_type_is_for_search(type))
		return USES_TEXT_SEARCH;
	return type == REGROLEOID ? USES_ROLE_NAMES : 0;
}

/* Note the catalogs and settings that a C function reads although no argument names them. */
static void
note_implicit_reads(Calls *calls, Form_pg_proc function)
{
	calls->uses |= type_uses(function->prorettype);
	for (int i = 0; i < function->pronargs; i++)
		calls->uses |= type_uses(function->proargtypes.values[i]);

	if (compat_is_system_user(function->oid))
		calls->asks_system_user = true;
	else if (function->oid == F_PG_GET_USERBYID)
		calls->uses |= USES_ROLE_NAMES;
	else if (function->oid == F_ENUM_FIRST || function->oid == F_ENUM_LAST ||
			 function->oid == F_ENUM_RANGE_ANYENUM || function->oid == F_ENUM_RANGE_ANYENUM_ANYENUM)
		calls->uses |= USES_TYPES;
	else if (function->provolatile == PROVOLATILE_STABLE && function->prorettype != NAMEOID &&
			 function->oid != F_CURRENT_SETTING_TEXT &&
			 function->oid != F_CURRENT_SETTING_TEXT_BOOL)
		calls->formats = true;
}

/*
 * Add the mentioned settings and types, and the mentioned SIGN_* flags that are in the mask
 * "signs".
 */
static void
note_mentions(Calls *calls, const Mentions *mentions, int signs)
{
	calls->signs |= mentions->signs & signs;
	calls->uses |= mentions->users_types ? USES_TYPES : 0;
	calls->types = list_concat_unique_oid(calls->types, mentions->types);
	foreach_ptr(char, setting, mentions->settings)
		if (!list_member(calls->settings, &(String){T_String, setting}))
			calls->settings = lappend(calls->settings, makeString(pstrdup(setting)));
}

/*
 * Inspect the functions that some code mentions.
 *
 * The planner evaluates an IMMUTABLE function whenever it likes, so within such a function
 * ("in_immutable") a mention counts as a call.  Elsewhere the mention may be in a branch that is
 * not taken, so clocks and unrepeatable functions are left for the executor to report.
 */
static void
inspect_mentions(Calls *calls, const Mentions *mentions, bool in_immutable)
{
	note_mentions(calls, mentions, in_immutable ? ~0 : ~SIGN_CLOCK);
	foreach_oid(function, mentions->functions)
		inspect_function(calls, function, in_immutable);
}

/* Inspect a function and, recursively, all that its body mentions. */
static void
inspect_function(Calls *calls, Oid function, bool in_immutable)
{
	HeapTuple tuple;
	Form_pg_proc form;

	check_stack_depth();
	if (list_member_oid(calls->inspected[in_immutable], function) ||
		!HeapTupleIsValid(tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function))))
		return;
	calls->inspected[in_immutable] = lappend_oid(calls->inspected[in_immutable], function);
	form = (Form_pg_proc) GETSTRUCT(tuple);

	if (has_body(form))
	{
		Mentions mentions = mentions_in_body(tuple);

		inspect_mentions(calls, &mentions,
						 in_immutable || form->provolatile == PROVOLATILE_IMMUTABLE);
	}
	else
		note_implicit_reads(calls, form);

	/*
	 * The server's volatile functions are exempt, since a body calls them for their effects, such
	 * as to sleep or to measure elapsed time.
	 */
	if (in_immutable && !has_body(form) &&
		!(catalog_is_builtin(function) && form->provolatile == PROVOLATILE_VOLATILE))
	{
		if (is_clock(function, NULL))
			calls->signs |= SIGN_CLOCK;
		else if (!portable_is_repeatable(form))
			calls->unrepeatable = function;
	}
	ReleaseSysCache(tuple);
}

/*
 * Inspect the functions of a tree, to find what inlining and IMMUTABLE labels would hide.  This is
 * for a tree that is yet to be simplified, or that will be applied to rows.
 */
void
calls_inspect_tree(Calls *calls, Node *tree)
{
	Mentions mentions = mentions_in_tree(tree);

	inspect_mentions(calls, &mentions, false);
}

/* List the functions that have been inspected.  Some may be listed twice. */
List *
calls_list_inspected(const Calls *calls)
{
	return list_concat_copy(calls->inspected[false], calls->inspected[true]);
}

/* Return the mentions of the defaults of a function's arguments. */
static Mentions
mentions_in_defaults(Oid function)
{
	HeapTuple tuple = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(function));
	bool isnull = true;
	Datum defaults = HeapTupleIsValid(tuple)
						 ? SysCacheGetAttr(PROCOID, tuple, Anum_pg_proc_proargdefaults, &isnull)
						 : 0;

	return mentions_in_tree(isnull ? NULL : stringToNode(TextDatumGetCString(defaults)));
}

/*
 * Take the defaults of the functions that inspected bodies call to be evaluated.  No plan shows
 * them if the call is in a simple expression of PL/pgSQL, or in an IMMUTABLE function.
 */
void
calls_inspect_defaults(Calls *calls)
{
	foreach_oid(caller, calls_list_inspected(calls))
	{
		HeapTuple tuple = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(caller));

		if (!HeapTupleIsValid(tuple) || !has_body((Form_pg_proc) GETSTRUCT(tuple)))
			continue;
		foreach_oid(function, mentions_in_body(tuple).functions)
		{
			Mentions mentions = mentions_in_defaults(function);

			inspect_mentions(calls, &mentions, true);
		}
	}
}

/* Note the mentions of code that is being run, taking each mentioned function to be called. */
void
calls_note_mentions(Calls *calls, const Mentions *mentions)
{
	note_mentions(calls, mentions, ~0);
	foreach_oid(function, mentions->functions)
		calls_note_function(calls, function);
}

/* Note that a function is being run. */
void
calls_note_function(Calls *calls, Oid function)
{
	HeapTuple tuple;
	Form_pg_proc form;

	check_stack_depth();
	if (list_member_oid(calls->seen, function) ||
		!HeapTupleIsValid(tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function))))
		return;
	calls->seen = lappend_oid(calls->seen, function);
	form = (Form_pg_proc) GETSTRUCT(tuple);

	inspect_function(calls, function, false);
	if (catalog_function_is_user_defined(function))
		calls->uses |= USES_FUNCTIONS;

	if (has_body(form))
	{
		/* The executor reports all that an SQL body runs, but not PL/pgSQL's simple expressions. */
		Mentions mentions =
			form->prolang != SQLlanguageId ? mentions_in_body(tuple) : (Mentions){0};

		calls_note_mentions(calls, &mentions);
	}
	else if (is_clock(function, NULL))
		calls->signs |= SIGN_CLOCK;
	else if (function == F_SET_CONFIG)
		calls->sets_config = true;
	else if (catalog_is_builtin(function) && strcmp(NameStr(form->proname), "pg_has_role") == 0)
		calls->uses |= USES_ROLES;
	else if (!portable_is_repeatable(form))
		calls->unrepeatable = function;
	ReleaseSysCache(tuple);
}

/* Note that a tree is being evaluated, with all the functions in it. */
void
calls_note_tree(Calls *calls, Node *tree)
{
	Mentions mentions = mentions_in_tree(tree);

	calls_note_mentions(calls, &mentions);
}

/*
 * Does a setting that the code reads have a value such as 'today'?  If the setting's name is
 * computed, the values of all the current claims are tested.
 */
static bool
setting_has_clock_word(const Calls *calls)
{
	foreach_node(String, name, calls->settings)
	{
		const char *value = GetConfigOption(strVal(name), true, false);

		if (value != NULL && mentions_clock_word(value))
			return true;
		foreach_ptr(char, claim, *strVal(name) == '\0' ? claims_capture(true) : NIL)
			if (foreach_current_index(claim) % 2 == 1 && mentions_clock_word(claim))
				return true;
	}
	return false;
}

/*
 * Does the code deal in dates or times at all?  An untyped literal becomes a date or time only
 * beside a value of such a type, or as an argument of such a type.
 */
static bool
handles_time(const Calls *calls)
{
	if (calls->signs & (SIGN_CAST | SIGN_TIME))
		return true;
	foreach_oid(function, calls_list_inspected(calls))
		if (mentions_time_in_signature(function))
			return true;
	return false;
}

/*
 * Do the SIGN_* flags, taken together, show that the code may read the clock?  With "strict", it is
 * enough that a literal such as 'today' in a body could be taken for a date.
 */
bool
calls_read_clock(const Calls *calls, bool strict)
{
	int signs = calls->signs;

	return (signs & SIGN_CLOCK) || (strict && (signs & SIGN_LITERAL) && handles_time(calls)) ||
		   ((signs & SIGN_RESULT_CAST) && (signs & SIGN_RESULT)) ||
		   ((signs & SIGN_CAST) && (signs & SIGN_WORD)) ||
		   ((signs & (SIGN_CAST | SIGN_BORROWED_TYPE)) && setting_has_clock_word(calls));
}

static bool
mentions_clock(Mentions mentions)
{
	foreach_oid(function, mentions.functions)
		if (is_clock(function, NULL))
			return true;
	return (mentions.signs & SIGN_CLOCK) != 0;
}

/* Does a tree read the clock, leaving aside the bodies of its functions? */
bool
calls_tree_names_clock(Node *tree)
{
	return mentions_clock(mentions_in_tree(tree));
}

/*
 * May a call of this function read the clock?  The planner adds the defaults of its arguments, and
 * may inline a body that returns a set, with the views and policies that the body does not mention.
 */
static bool
function_hides_clock(HeapTuple tuple)
{
	Form_pg_proc form = (Form_pg_proc) GETSTRUCT(tuple);
	Mentions defaults = form->pronargdefaults > 0 ? mentions_in_defaults(form->oid) : (Mentions){0};

	if (defaults.functions != NIL || (defaults.signs & (SIGN_CLOCK | SIGN_CAST)) != 0)
		return true;
	if (!has_body(form))
		return false;
	return (form->prolang == SQLlanguageId && form->proretset && !form->prosecdef &&
			!form->proisstrict && form->provolatile != PROVOLATILE_VOLATILE) ||
		   mentions_clock(mentions_in_body(tuple));
}

/* May the code read the clock where a tree has no node for it: in a call, or by converting text? */
bool
calls_hide_clock(const Calls *calls)
{
	Calls others = *calls;
	bool found;

	others.signs &= ~SIGN_CLOCK;
	found = (others.signs & SIGN_CAST) || calls_read_clock(&others, true);
	foreach_oid(function, calls_list_inspected(calls))
	{
		HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));

		if (!HeapTupleIsValid(tuple))
			return true;
		found |= function_hides_clock(tuple);
		ReleaseSysCache(tuple);
	}
	return found;
}

/* Return a copy to which more can be added.  The settings' names are not copied. */
Calls
calls_copy(const Calls *calls)
{
	Calls copy = *calls;

	copy.settings = list_copy(calls->settings);
	copy.seen = list_copy(calls->seen);
	copy.types = list_copy(calls->types);
	for (size_t i = 0; i < lengthof(calls->inspected); i++)
		copy.inspected[i] = list_copy(calls->inspected[i]);
	return copy;
}

/* Could a function read settings in a way that neither its body nor the executor shows? */
static bool
hides_settings(Oid function)
{
	Oid language;

	if (catalog_is_builtin(function))
		return false;
	if (!catalog_function_is_procedural(function))
		return func_volatile(function) != PROVOLATILE_IMMUTABLE;
	language = GetSysCacheOid1(PROCOID, Anum_pg_proc_prolang, ObjectIdGetDatum(function));
	return language != SQLlanguageId && language != get_language_oid("plpgsql", true);
}

/*
 * List the settings that the functions may have read, as C strings in lower case.  The empty name
 * stands for any, and "system_user" for that function.
 */
List *
calls_list_settings(const Calls *calls)
{
	List *names = calls->asks_system_user ? list_make1("system_user") : NIL;

	if (calls->signs & SIGN_SHOW)
		return list_make1("");
	foreach_oid(function, calls->seen)
		if (hides_settings(function))
			return list_make1("");
	foreach_node(String, name, calls->settings)
		names = lappend(names, asc_tolower(strVal(name), strlen(strVal(name))));
	return names;
}
