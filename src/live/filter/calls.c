/*
 * calls.c
 *	  What the functions that an evaluation calls make it depend on, besides tables.
 *
 * The executor reports the functions that it runs.  It says nothing of those that the planner has
 * inlined or evaluated, or of PL/pgSQL's simple expressions, so bodies are read as well.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_language.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "live/catalog/catalog.h"
#include "live/catalog/mentions.h"
#include "live/filter/calls.h"
#include "live/filter/claims.h"
#include "live/filter/portable.h"

static void inspect_function(Calls *calls, Oid function, bool in_immutable);

static bool
is_clock(Oid function, void *context)
{
	return function == F_NOW || function == F_TRANSACTION_TIMESTAMP ||
		   function == F_STATEMENT_TIMESTAMP || function == F_CLOCK_TIMESTAMP ||
		   function == F_TIMEOFDAY || function == F_AGE_TIMESTAMP || function == F_AGE_TIMESTAMPTZ;
}

bool
calls_node_is_clock(Node *node)
{
	if (IsA(node, SQLValueFunction))
		return ((SQLValueFunction *) node)->type != NAMEOID;
	return check_functions_in_node(node, is_clock, NULL);
}

static bool
has_body(Form_pg_proc function)
{
	return !catalog_is_builtin(function->oid) && function->prolang != INTERNALlanguageId &&
		   function->prolang != ClanguageId;
}

/* The part of the catalog that a function which takes or returns this type may read. */
static int
type_uses(Oid type)
{
	switch (type)
	{
		case REGCONFIGOID:
		case REGDICTIONARYOID:
		case TSQUERYOID:
		case TSVECTOROID:
			return USES_TEXT_SEARCH;
		case REGROLEOID:
			return USES_ROLE_NAMES;
		default:
			return 0;
	}
}

/* Notes what a compiled function reads from the catalog and the settings without being told to. */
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

static void
note_mentions(Calls *calls, const Mentions *mentions, int signs)
{
	ListCell *cell;

	calls->signs |= mentions->signs & signs;
	calls->uses |= mentions->users_types ? USES_TYPES : 0;
	foreach(cell, mentions->settings)
		calls->settings = list_append_unique(calls->settings, makeString(lfirst(cell)));
}

/*
 * The planner evaluates an IMMUTABLE function whenever it likes, so below one ("promised") a
 * mention counts as a call.  Elsewhere it may be in a branch that is not taken, and what is
 * called there is left for the executor to report.
 */
static void
inspect_mentions(Calls *calls, const Mentions *mentions, bool in_immutable)
{
	ListCell *cell;

	note_mentions(calls, mentions, in_immutable ? ~0 : ~SIGN_CLOCK);
	foreach(cell, mentions->functions)
		inspect_function(calls, lfirst_oid(cell), in_immutable);
}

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

	/* The server's volatile functions are there for their effects, such as to wait or to time. */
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

void
calls_inspect_tree(Calls *calls, Node *tree)
{
	Mentions mentions = mentions_in_tree(tree);

	inspect_mentions(calls, &mentions, false);
}

static void
note_calls(Calls *calls, const Mentions *mentions)
{
	ListCell *cell;

	note_mentions(calls, mentions, ~0);
	foreach(cell, mentions->functions)
		calls_note_function(calls, lfirst_oid(cell));
}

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

		note_calls(calls, &mentions);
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

void
calls_note_tree(Calls *calls, Node *tree)
{
	Mentions mentions = mentions_in_tree(tree);

	note_calls(calls, &mentions);
}

/* Has a setting that is asked for a value that could be read as the clock? */
static bool
setting_has_clock_word(const Calls *calls)
{
	ListCell *name;
	ListCell *cell;

	foreach(name, calls->settings)
	{
		const char *value = GetConfigOption(strVal(lfirst(name)), true, false);

		if (value != NULL && mentions_clock_word(value))
			return true;
		foreach(cell, *strVal(lfirst(name)) == '\0' ? claims_capture(true) : NIL)
			if (foreach_current_index(cell) % 2 == 1 && mentions_clock_word(lfirst(cell)))
				return true;
	}
	return false;
}

/* A literal becomes a date or time only beside a value, or as an argument, of such a type. */
static bool
handles_time(const Calls *calls)
{
	ListCell *cell;

	if (calls->signs & (SIGN_CAST | SIGN_TIME))
		return true;
	foreach(cell, list_concat_copy(calls->inspected[false], calls->inspected[true]))
		if (mentions_time_in_signature(lfirst_oid(cell)))
			return true;
	return false;
}

bool
calls_read_clock(const Calls *calls, bool strict)
{
	int signs = calls->signs;

	return (signs & SIGN_CLOCK) || (strict && (signs & SIGN_LITERAL) && handles_time(calls)) ||
		   ((signs & SIGN_RESULT_CAST) && (signs & SIGN_RESULT)) ||
		   ((signs & SIGN_CAST) && (signs & SIGN_WORD)) ||
		   ((signs & (SIGN_CAST | SIGN_BORROWED_TYPE)) && setting_has_clock_word(calls));
}

void
calls_refuse_clock(void)
{
	ereport(ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg("a policy, a subquery or a function of the row reads the clock"),
			 errdetail("Rows would come and go with no commit to tell of it.  Casting text to a "
					   "date or time counts, if the text could be \"now\" or \"today\"."),
			 errhint("Store the outcome in a column, or end the subscription with expires_at.")));
}
