/*
 * mentions.c
 *	  Finding what an expression or a function's body may read, without running it.
 *
 * A body that is stored as text may be in any language, so it is only split into words, literals
 * and comments.  So we may find more than the function really does, such as a call in a branch that
 * is never taken.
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
#include "utils/datetime.h"
#include "utils/fmgroids.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "live/catalog/catalog.h"
#include "live/catalog/mentions.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyz"
#define WORD_LETTERS LETTERS "0123456789_"
#define SPACES " \t\r\n"
#define DELIMITERS "\"'\\,;|=>()[]{}"

static const char *const clock_words[] = {"now", "today", "tomorrow", "yesterday", NULL};

static const char *const clock_keywords[] = {"current_date", "current_time",   "current_timestamp",
											 "localtime",	 "localtimestamp", NULL};

static const char *const table_keywords[] = {"from", "join", "only", "table", NULL};

/* "date" and "time" are common names of columns too, and count only where a type can stand. */
static const char *const time_types[] = {"timestamp", "timestamptz", "timetz", "daterange",
										 "tsrange",	  "tstzrange",	 NULL};
static const char *const short_time_types[] = {"date", "time", NULL};

/* Are the first "length" characters of the word an entry of the NULL-terminated list? */
static bool
is_one_of(const char *word, size_t length, const char *const *list)
{
	for (; *list != NULL; list++)
		if (strlen(*list) == length && strncmp(word, *list, length) == 0)
			return true;
	return false;
}

/* Could this field, which has no spaces, be part of a date or time, as "pm" or "10:30" can? */
static bool
is_time_field(const char *field)
{
	int value;

	return strpbrk(field, LETTERS) == NULL || strpbrk(field, "/0123456789") != NULL ||
		   compat_is_zone_abbreviation(field) ||
		   DecodeSpecial(0, unconstify(char *, field), &value) != UNKNOWN_FIELD;
}

/* Does the lower-case string consist of a clock word and other fields of a date or time? */
static bool
reads_as_clock(const char *element)
{
	bool found = false;

	while (*(element += strspn(element, SPACES)) != '\0')
	{
		const char *field = pnstrdup(element, strcspn(element, SPACES));
		const char *word = field + strcspn(field, LETTERS);
		size_t letters = strspn(word, LETTERS);

		if (is_one_of(word, letters, clock_words) && strpbrk(word + letters, LETTERS) == NULL)
			found = true;
		else if (!is_time_field(field))
			return false;
		element += strlen(field);
	}
	return found;
}

/*
 * Could converting the string to a date or time read the clock?  If the string is JSON, an array or
 * the like, each of its elements is tested.
 */
bool
mentions_clock_word(const char *string)
{
	const char *rest = asc_tolower(string, strlen(string));

	for (; *(rest += strspn(rest, DELIMITERS)) != '\0'; rest += strcspn(rest, DELIMITERS))
		if (reads_as_clock(pnstrdup(rest, strcspn(rest, DELIMITERS))))
			return true;
	return false;
}

/* Is the type a date or time type, or built from one? */
bool
mentions_time_in_type(Oid type)
{
	if (type == TEXTOID || type == BOOLOID || type == INT4OID)
		return false;
	foreach_oid(part, catalog_types_within(NIL, type))
		if (list_member_oid(
				list_make5_oid(DATEOID, TIMEOID, TIMETZOID, TIMESTAMPOID, TIMESTAMPTZOID), part))
			return true;
	return false;
}

/* Does the function take or return a date or time, alone or within another type? */
bool
mentions_time_in_signature(Oid function)
{
	Oid *types;
	int count;
	bool found = mentions_time_in_type(get_func_signature(function, &types, &count));

	for (int i = 0; i < count && !found; i++)
		found = mentions_time_in_type(types[i]);
	return found;
}

static bool
note_function(Oid function, void *context)
{
	Mentions *mentions = context;

	mentions->functions = list_append_unique_oid(mentions->functions, function);
	return false;
}

/*
 * Walker for the operand of a cast to a date or time.  It adds the signs that say where the text
 * comes from.  A column can hold any text, so casting a column counts as reading the clock.
 */
static bool
note_text_origin(Node *node, void *context)
{
	int *signs = context;

	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, note_text_origin, context, 0);
	if (IsA(node, Var) || IsA(node, Aggref))
		*signs |= SIGN_CLOCK;
	else if (IsA(node, SubPlan) ||
			 (IsA(node, Param) && ((Param *) node)->paramkind != PARAM_EXTERN))
		*signs |= SIGN_SUBPLAN_CAST | SIGN_RESULT_CAST;
	else if (IsA(node, Param) || IsA(node, CaseTestExpr) ||
			 (IsA(node, FuncExpr) && !catalog_is_builtin(((FuncExpr *) node)->funcid)))
		*signs |= SIGN_RESULT_CAST;
	return expression_tree_walker(node, note_text_origin, context);
}

/*
 * Return the string in a constant, or NULL for any other node.  Simplifying a conversion through
 * text leaves a cstring as its operand.
 */
static char *
constant_text(Node *node)
{
	const Const *constant = (const Const *) node;

	if (!IsA(node, Const) || constant->constisnull)
		return NULL;
	if (constant->consttype == CSTRINGOID)
		return DatumGetCString(constant->constvalue);
	if (constant->consttype != TEXTOID && constant->consttype != VARCHAROID)
		return NULL;
	return TextDatumGetCString(constant->constvalue);
}

/* Note the setting that current_setting() reads, or the cast hidden in json_populate_record(). */
static void
note_call(Mentions *mentions, const FuncExpr *call)
{
	if (call->funcid == F_CURRENT_SETTING_TEXT || call->funcid == F_CURRENT_SETTING_TEXT_BOOL)
	{
		char *name = constant_text(linitial(call->args));

		mentions->settings = lappend(mentions->settings, name != NULL ? name : "");
	}
	else if ((call->funcid == F_JSON_POPULATE_RECORD || call->funcid == F_JSONB_POPULATE_RECORD) &&
			 mentions_time_in_type(call->funcresulttype))
	{
		mentions->signs |= SIGN_CAST;
		(void) note_text_origin(lsecond(call->args), &mentions->signs);
	}
}

/* Note the types that a conversion through text involves. */
static void
note_text_cast(Mentions *mentions, const CoerceViaIO *cast)
{
	mentions->users_types |=
		!catalog_is_builtin(cast->resulttype) || !catalog_is_builtin(exprType((Node *) cast->arg));
	if (!mentions_time_in_type(cast->resulttype))
		return;
	mentions->signs |= SIGN_CAST;
	(void) note_text_origin((Node *) cast->arg, &mentions->signs);
}

/* Return a node's type, or InvalidOid if that can only be an operand's or a built-in one. */
Oid
mentions_node_type(Node *node)
{
	switch (nodeTag(node))
	{
		case T_Aggref:
		case T_ArrayCoerceExpr:
		case T_ArrayExpr:
		case T_CoerceToDomain:
		case T_CoerceViaIO:
		case T_Const:
		case T_ConvertRowtypeExpr:
		case T_FuncExpr:
		case T_OpExpr:
		case T_Param:
		case T_RelabelType:
		case T_RowExpr:
		case T_Var:
			return exprType(node);
		default:
			return compat_is_json_call(node) ? exprType(node) : InvalidOid;
	}
}

/* Walker for mentions_in_tree(). */
static bool
find_mentions(Node *node, void *context)
{
	Mentions *mentions = context;
	const char *string;

	if (node == NULL)
		return false;
	if (IsA(node, Query))
	{
		foreach_node(RangeTblEntry, entry, ((Query *) node)->rtable)
			mentions->signs |= entry->rtekind == RTE_RELATION ? SIGN_TABLE : 0;
		return query_tree_walker((Query *) node, find_mentions, context, QTW_IGNORE_JOINALIASES);
	}

	if (IsA(node, SQLValueFunction) && ((SQLValueFunction *) node)->type != NAMEOID)
		mentions->signs |= SIGN_CLOCK;
	else if (IsA(node, FuncExpr))
		note_call(mentions, (FuncExpr *) node);
	else if (IsA(node, CoerceViaIO))
		note_text_cast(mentions, (CoerceViaIO *) node);
	else if (IsA(node, CoerceToDomain))
		mentions->users_types = true;
	else if ((string = constant_text(node)) != NULL && mentions_clock_word(string))
		mentions->signs |= SIGN_WORD;
	else if ((IsA(node, Const) || IsA(node, Var)) && mentions_time_in_type(exprType(node)))
		mentions->signs |= SIGN_TIME;
	if (!catalog_is_builtin(mentions_node_type(node)))
		mentions->types = list_append_unique_oid(mentions->types, mentions_node_type(node));
	(void) check_functions_in_node(node, note_function, mentions);
	return expression_tree_walker(node, find_mentions, context);
}

/* Return the mentions of an analyzed expression or query.  Functions' bodies are not entered. */
Mentions
mentions_in_tree(Node *tree)
{
	Mentions mentions = {0};

	(void) find_mentions(tree, &mentions);
	return mentions;
}

/*
 * Note the literals in a lower-case body that could be read as the clock.  SQL comments are
 * overwritten with '#', so that read_words() will not find words in them.
 */
static void
read_literals(Mentions *mentions, char *body)
{
	while (*(body += strcspn(body, "'-/")) != '\0')
	{
		size_t length = 1;

		if (*body == '\'')
		{
			const char *word = body + 1 + strspn(body + 1, SPACES);
			size_t letters = strspn(word, LETTERS);

			length += strcspn(body + 1, "'");
			while (strncmp(body + length, "''", 2) == 0)
				length += 2 + strcspn(body + length + 2, "'");
			if (is_one_of(word, letters, clock_words) &&
				strcspn(word + letters, LETTERS) >= strcspn(word + letters, "'"))
				mentions->signs |= SIGN_LITERAL | SIGN_WORD;
			else if (mentions_clock_word(pnstrdup(body, length)))
				mentions->signs |= SIGN_WORD;
			length += body[length] != '\0';
		}
		else if (strncmp(body, "--", 2) == 0)
			memset(body, '#', length = strcspn(body, "\n"));
		else if (strncmp(body, "/*", 2) == 0 && strstr(body + 2, "*/") != NULL)
			memset(body, '#', length = strstr(body + 2, "*/") + 2 - body);
		body += length;
	}
}

/* Does the call have only one argument?  The string begins after the opening parenthesis. */
static bool
has_one_argument(const char *arguments)
{
	for (int depth = 0; *arguments != '\0' && depth >= 0; arguments++)
	{
		if (*arguments == ',' && depth == 0)
			return false;
		depth +=
			(*arguments == '(' || *arguments == '[') - (*arguments == ')' || *arguments == ']');
	}
	return true;
}

/* Return a call's first argument if that is a single literal, and otherwise the empty string. */
static char *
literal_argument(const char *arguments)
{
	const char *start = arguments + strspn(arguments, SPACES);
	const char *end;

	if (*start != '\'' || (end = strchr(start + 1, '\'')) == NULL ||
		strcspn(end + 1 + strspn(end + 1, SPACES), ",):") != 0)
		return "";
	return pnstrdup(start + 1, end - start - 1);
}

/*
 * Note a word that is used as a function's name.  The argument types are not known, so every
 * function of that name, in any schema, counts as mentioned.
 */
static void
note_name(Mentions *mentions, const char *name, const char *arguments)
{
	CatCList *overloads;

	if (strcmp(name, "current_setting") == 0)
		mentions->settings = lappend(mentions->settings, literal_argument(arguments));

	/* age() reads the clock with one argument, but not with two. */
	if (strcmp(name, "age") == 0)
	{
		mentions->signs |= has_one_argument(arguments) ? SIGN_CLOCK : 0;
		return;
	}
	overloads = SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(name));
	for (int i = 0; i < overloads->n_members; i++)
		(void) note_function(((Form_pg_proc) GETSTRUCT(&overloads->members[i]->tuple))->oid,
							 mentions);
	ReleaseSysCacheList(overloads);
}

/* Does the word name a date or time type, judging by its neighbouring characters and word? */
static bool
is_time_type(const char *word, char before, char after, const char *last_word)
{
	if (is_one_of(word, strlen(word), short_time_types))
		return before == ':' || after == ';' || after == ':' || after == '(' ||
			   strcmp(last_word, "as") == 0;
	return is_one_of(word, strlen(word), time_types);
}

/* Does any schema have a relation with this name? */
static bool
names_relation(const char *name)
{
	CatCList *namesakes = SearchSysCacheList1(RELNAMENSP, CStringGetDatum(name));
	bool found = namesakes->n_members > 0;

	ReleaseSysCacheList(namesakes);
	return found;
}

/*
 * Note the type names, keywords, calls and tables in a body that has been through read_literals().
 * "original" is the same body before it was put in lower case.
 */
static void
read_words(Mentions *mentions, const char *body, const char *original)
{
	const char *last_word = "";
	bool expects_table = false;

	for (const char *at = body; *(at += strcspn(at, WORD_LETTERS)) != '\0';)
	{
		size_t length = strspn(at, WORD_LETTERS);
		char *word = pnstrdup(at, Min(length, NAMEDATALEN - 1));
		const char *next = at + length + strspn(at + length, SPACES "\"");
		char before = at > body ? at[-1] : ' ';

		CHECK_FOR_INTERRUPTS();
		if (is_time_type(word, before, *next, last_word))
			mentions->signs |= SIGN_CAST | SIGN_RESULT_CAST | SIGN_TIME;

		/* A variable that has a column's type may be assigned a setting's text too. */
		if (before == '%' && (strcmp(word, "type") == 0 || strcmp(word, "rowtype") == 0))
			mentions->signs |= SIGN_BORROWED_TYPE;
		if (strcmp(word, "show") == 0)
			mentions->signs |= SIGN_SHOW;
		if (strcmp(last_word, "exception") == 0 && strcmp(word, "when") == 0)
			mentions->signs |= SIGN_HANDLER;
		if (strcmp(word, "query_canceled") == 0)
			mentions->signs |= SIGN_CANCEL;
		if (is_one_of(word, length, clock_keywords))
			mentions->signs |= SIGN_CLOCK;
		else if (*next == '(' || strcmp(word, "system_user") == 0)
			note_name(mentions, word, next + 1);

		if (expects_table && *next != '.' && *next != '(' &&
			names_relation(before == '"' ? pnstrdup(original + (at - body), strlen(word)) : word))
			mentions->signs |= SIGN_TABLE;
		expects_table =
			(expects_table && *next == '.') ||
			(is_one_of(word, length, table_keywords) && strcmp(last_word, "distinct") != 0);
		last_word = word;
		at += length;
	}
}

/* Return the mentions of a function in SQL or a procedural language, given its pg_proc row. */
Mentions
mentions_in_body(HeapTuple function)
{
	Form_pg_proc form = (Form_pg_proc) GETSTRUCT(function);
	Mentions mentions = {0};
	bool isnull;
	Datum body = SysCacheGetAttr(PROCOID, function, Anum_pg_proc_prosqlbody, &isnull);
	const char *original;
	char *source;

	if (!isnull)
		return mentions_in_tree(stringToNode(TextDatumGetCString(body)));

	original =
		TextDatumGetCString(SysCacheGetAttr(PROCOID, function, Anum_pg_proc_prosrc, &isnull));
	source = asc_tolower(original, strlen(original));
	read_literals(&mentions, source);
	read_words(&mentions, source, original);

	/* PL/pgSQL converts what is returned, through text if need be.  SQL converts only a literal. */
	if (mentions_time_in_type(form->prorettype))
		mentions.signs |= SIGN_CAST | (form->prolang != SQLlanguageId ? SIGN_RESULT_CAST : 0);
	return mentions;
}
