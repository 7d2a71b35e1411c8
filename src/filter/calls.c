/*
 * calls.c
 *	  What the functions that an evaluation calls make it depend on, besides tables.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/fmgroids.h"
#include "utils/formatting.h"
#include "utils/syscache.h"

#include "filter/calls.h"
#include "filter/catalog.h"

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

/* What a parallel worker could not answer for the session, a renewer cannot either. */
static bool
is_unrepeatable(Form_pg_proc function)
{
	const char *name = NameStr(function->proname);

	if (function->oid == F_PG_SLEEP || function->oid == F_CURRENT_SCHEMA ||
		function->oid == F_CURRENT_SCHEMAS)
		return false;
	return function->provolatile == PROVOLATILE_VOLATILE ||
		   (function->provolatile == PROVOLATILE_STABLE &&
			function->proparallel != PROPARALLEL_SAFE) ||
		   (strncmp(name, "has_", 4) == 0 && strstr(name, "_privilege") != NULL);
}

/* Which of the server's overloads is meant cannot be told; age(a, b) is no clock. */
static void
note_name(Calls *calls, const char *name)
{
	CatCList *overloads = SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(name));

	for (int i = 0; i < overloads->n_members && strcmp(name, "age") != 0; i++)
		calls_note_function(calls, ((Form_pg_proc) GETSTRUCT(&overloads->members[i]->tuple))->oid);
	ReleaseSysCacheList(overloads);
}

static bool
is_clock_word(const char *word)
{
	static const char *const words[] = {"current_date", "current_time", "current_timestamp",
										"localtime", "localtimestamp"};

	for (size_t i = 0; i < lengthof(words); i++)
		if (strcmp(word, words[i]) == 0)
			return true;
	return false;
}

/* PL/pgSQL evaluates simple expressions where no hook sees them, so we go by their text. */
static void
note_body(Calls *calls, HeapTuple function)
{
	static const char letters[] = "abcdefghijklmnopqrstuvwxyz0123456789_";
	bool isnull;
	char *body =
		TextDatumGetCString(SysCacheGetAttr(PROCOID, function, Anum_pg_proc_prosrc, &isnull));

	for (body = asc_tolower(body, strlen(body)); *(body += strcspn(body, letters)) != '\0';)
	{
		size_t length = strspn(body, letters);
		char *word = pnstrdup(body, Min(length, NAMEDATALEN - 1));

		body += length;
		if (is_clock_word(word))
			calls->clock = true;
		else if (body[strspn(body, " ")] == '(')
			note_name(calls, word);
		pfree(word);
	}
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

	if (!catalog_is_builtin(function))
	{
		if (catalog_function_is_users(function))
			calls->uses |= USES_FUNCTIONS;
		if (catalog_function_is_procedural(function) && form->prolang != SQLlanguageId)
			note_body(calls, tuple);
	}
	else if (is_clock(function, NULL))
		calls->clock = true;
	else if (function == F_SET_CONFIG)
		calls->sets_config = true;
	else if (strcmp(NameStr(form->proname), "pg_has_role") == 0)
		calls->uses |= USES_ROLES;
	else if (is_unrepeatable(form))
		calls->unrepeatable = function;
	ReleaseSysCache(tuple);
}

static bool
visit_function(Oid function, void *calls)
{
	calls_note_function(calls, function);
	return false;
}

static bool
visit_node(Node *node, void *context)
{
	Calls *calls = context;

	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, visit_node, context, 0);
	calls->clock |= calls_node_is_clock(node);
	(void) check_functions_in_node(node, visit_function, calls);
	return expression_tree_walker(node, visit_node, context);
}

void
calls_note_tree(Calls *calls, Node *tree)
{
	(void) visit_node(tree, calls);
}
