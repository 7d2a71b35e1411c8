/*
 * premise.c
 *	  Recording the lookups that a template was built on, so that they can be repeated.
 *
 * Backends and workers record premises, and the decoder checks them under a historic snapshot.  No
 * lookup locks a user's table.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_cast.h"
#include "catalog/pg_enum.h"
#include "miscadmin.h"
#include "parser/parse_func.h"
#include "parser/parse_oper.h"
#include "utils/guc.h"
#include "utils/guc_tables.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "base/attempt.h"
#include "base/compat.h"
#include "base/pack.h"
#include "live/catalog/catalog.h"
#include "live/catalog/closure.h"
#include "live/catalog/definitions.h"
#include "live/catalog/premise.h"
#include "live/catalog/printed.h"

/* The arguments and the result of recheck_premises(). */
typedef struct Recheck
{
	List *premises;
	const Premise *current; /* the one being asked, in case of an error */
	const Premise *failed;
} Recheck;

/*
 * Return the schemas to search for the name, in order.  The temporary schema is left out of the
 * search path.
 */
static List *
list_schemas(const Question *question)
{
	List *schemas = NIL;
	Oid *path;
	int length;

	if (question->schema != NULL)
	{
		Oid schema = get_namespace_oid(question->schema, true);

		return OidIsValid(schema) ? list_make1_oid(schema) : NIL;
	}
	length = fetch_search_path_array(NULL, 0);
	path = palloc(length * sizeof(Oid));
	(void) fetch_search_path_array(path, length);
	for (int i = 0; i < length; i++)
		schemas = lappend_oid(schemas, path[i]);
	return schemas;
}

/*
 * Look the name up in a syscache that is keyed by name and schema, and whose catalog has the OID as
 * its first column.  Each key that is tried is tracked, so that creating an object with that name
 * and schema advances the catalog clock.
 */
static Oid
find_in_schemas(int cache, const Question *question)
{
	Datum name = CStringGetDatum(question->name);

	foreach_oid(schemaid, list_schemas(question))
	{
		Datum schema = ObjectIdGetDatum(schemaid);
		Oid found = GetSysCacheOid2(cache, 1, name, schema);

		/* A template's own table is tracked anyway, and its name is invalidated by each ANALYZE. */
		if (!OidIsValid(found) || found != question->scope)
			catalog_track_key(cache, name, schema);
		if (OidIsValid(found))
			return found;
	}
	return InvalidOid;
}

/* Return the name in the parser's form, or NIL if its schema is missing or may not be used. */
static List *
qualified_name(const Question *question)
{
	List *name = list_make1(makeString(pstrdup(question->name)));
	Oid schema;

	if (question->schema == NULL)
		return name;
	schema = get_namespace_oid(question->schema, true);
	if (!OidIsValid(schema) || !compat_may_use_schema(schema, GetUserId()))
		return NIL;
	return lcons(makeString(pstrdup(question->schema)), name);
}

/* Return the function that the parser would choose for these argument types, or InvalidOid. */
static Oid
find_function(List *name, const Question *question)
{
	Oid function;
	Oid result;
	Oid variadic;
	Oid *declared;
	bool returns_set;
	int nvariadic;

	(void) func_get_detail(name, NIL, NIL, question->nargs, unconstify(Oid *, question->args), true,
						   true, false, &function, &result, &returns_set, &nvariadic, &variadic,
						   &declared, NULL);
	return function;
}

/* Return the operator that the parser would choose for these operand types, or InvalidOid. */
static Oid
find_operator(List *name, const Question *question)
{
	Operator tuple = question->nargs == 2
						 ? oper(NULL, name, question->args[0], question->args[1], true, -1)
						 : left_oper(NULL, name, question->args[0], true, -1);
	Oid found;

	if (tuple == NULL)
		return InvalidOid;
	found = oprid(tuple);
	ReleaseSysCache(tuple);
	return found;
}

/*
 * Look up a collation, function or operator.  Finding such an object takes more than a name, so the
 * parser's own routines are used.  Where they would raise an error, as for a missing schema or
 * type, this returns InvalidOid instead.
 */
static Oid
find_as_parser(const Question *question)
{
	List *name = qualified_name(question);

	if (name == NIL)
		return InvalidOid;
	for (int i = 0; i < question->nargs; i++)
		if (!SearchSysCacheExists1(TYPEOID, ObjectIdGetDatum(question->args[i])))
			return InvalidOid;
	if (question->kind == PREMISE_COLLATION)
		return get_collation_oid(name, true);
	return question->kind == PREMISE_FUNCTION ? find_function(name, question)
											  : find_operator(name, question);
}

/*
 * Return a number for a cast's method and function.  It is never zero, because dropping a cast
 * changes the meaning too: the value is then converted through text.
 */
static uint64
describe_cast(Oid source, Oid target)
{
	HeapTuple tuple =
		SearchSysCache2(CASTSOURCETARGET, ObjectIdGetDatum(source), ObjectIdGetDatum(target));
	Form_pg_cast cast;
	uint64 description;

	if (!HeapTupleIsValid(tuple))
		return COERCION_METHOD_INOUT;
	cast = (Form_pg_cast) GETSTRUCT(tuple);
	description = (uint64) cast->castfunc << 8 | cast->castmethod;
	ReleaseSysCache(tuple);
	return description;
}

/* Return a digest of the numbers and names of a relation's columns, and track them. */
static uint64
describe_column_list(Oid relid)
{
	uint64 digest = 0;

	foreach_ptr(FormData_pg_attribute, column, catalog_track_columns(relid))
		digest = digest_add_string(digest_add(digest, column->attnum), NameStr(column->attname));
	return digest | 1;
}

/* Return a digest of how a type is printed, or zero if it has been dropped, and track its parts. */
static uint64
describe_printing(Oid type)
{
	if (!SearchSysCacheExists1(TYPEOID, ObjectIdGetDatum(type)))
		return 0;
	foreach_oid(part, catalog_types_within(NIL, type))
		if (OidIsValid(get_typ_typrelid(part)))
			(void) catalog_track_columns(get_typ_typrelid(part));
	return (catalog_values_digest(type) + printed_names_digest(type)) | 1;
}

/* Return a digest of the schemas that the current user's search path has. */
static uint64
describe_path(const Question *question)
{
	uint64 digest = 0;

	foreach_oid(schema, list_schemas(question))
		digest = digest_add(digest, catalog_object_contents(NAMESPACEOID, schema));
	return digest | 1;
}

/* Answer a question as the current user, under the current search path.  Zero means no answer. */
uint64
premise_ask(const Question *question)
{
	Datum scope = ObjectIdGetDatum(question->scope);
	Datum name = CStringGetDatum(question->name);

	switch (question->kind)
	{
		case PREMISE_TABLE:
		case PREMISE_RELATION:
			return find_in_schemas(RELNAMENSP, question);
		case PREMISE_TYPE:
			return find_in_schemas(TYPENAMENSP, question);
		case PREMISE_CONFIGURATION:
			return find_in_schemas(TSCONFIGNAMENSP, question);
		case PREMISE_DICTIONARY:
			return find_in_schemas(TSDICTNAMENSP, question);
		case PREMISE_SCHEMAS:
			return describe_path(question);
		case PREMISE_CODE:
			return closure_digest((Roots){question->nargs, question->args}, GetUserId(),
								  namespace_search_path);
		case PREMISE_READ_COLUMN:
		case PREMISE_FIELD:
			catalog_track_key(ATTNAME, scope, name);
			return get_attnum(question->scope, question->name);
		case PREMISE_COLUMN:
			return get_attnum(question->scope, question->name);
		case PREMISE_LABEL:
			return GetSysCacheOid2(ENUMTYPOIDNAME, Anum_pg_enum_oid, scope, name);
		case PREMISE_COLLATION:
		case PREMISE_FUNCTION:
		case PREMISE_OPERATOR:
			return find_as_parser(question);
		case PREMISE_COLUMN_LIST:
			return describe_column_list(question->scope);
		case PREMISE_CAST:
			return describe_cast(question->args[0], question->args[1]);
		case PREMISE_DOMAIN:
			catalog_track_key(TYPEOID, scope, 0);
			return SearchSysCacheExists1(TYPEOID, scope) ? 1 + DomainHasConstraints(question->scope)
														 : 0;
		case PREMISE_FOLDED_SEARCH:
			return definitions_search_digest(question->scope);
		case PREMISE_PRINTED:
			return describe_printing(question->scope);
		case PREMISE_SEARCH:
		case PREMISE_SETTING:
		case PREMISE_MODIFIER:
			break;
	}
	return 0;
}

/* Does the answer depend on the search path? */
static bool
uses_search_path(const Question *question)
{
	return question->schema == NULL && question->kind <= PREMISE_OPERATOR &&
		   question->kind != PREMISE_COLUMN && question->kind != PREMISE_FIELD &&
		   question->kind != PREMISE_READ_COLUMN && question->kind != PREMISE_LABEL;
}

/* Flatten a question, with the current user and search path, into a premise with no answer. */
static Premise *
make_premise(const Question *question)
{
	const char *strings[] = {uses_search_path(question) ? namespace_search_path : NULL,
							 question->schema, question->name};
	Premise head = {.role = GetUserId(),
					.scope = question->scope,
					.kind = question->kind,
					.vital = question->kind <= PREMISE_COLUMN,
					.nargs = question->nargs};
	StringInfoData buffer;
	Premise *premise;

	initStringInfo(&buffer);
	appendBinaryStringInfo(&buffer, (char *) &head, offsetof(Premise, args));
	for (int i = 0; i < question->nargs; i++)
		appendBinaryStringInfo(&buffer, (const char *) &question->args[i], sizeof(Oid));
	for (size_t i = 0; i < lengthof(strings); i++)
		(void) pack_string(&buffer, strings[i] != NULL ? strings[i] : "");
	pack_align(&buffer);
	premise = memcpy(palloc(buffer.len), buffer.data, buffer.len);
	premise->size = buffer.len;
	pfree(buffer.data);
	return premise;
}

/*
 * Append a premise with no answer yet and return it, or return NULL if the list has the question.
 */
static Premise *
append_question(List **premises, const Question *question)
{
	Premise *premise = make_premise(question);

	foreach_ptr(const Premise, known, *premises)
	{
		if (known->size == premise->size &&
			memcmp(&known->size, &premise->size, premise->size - offsetof(Premise, size)) == 0)
		{
			pfree(premise);
			return NULL;
		}
	}
	*premises = lappend(*premises, premise);
	return premise;
}

/* Ask the question and add it to the list with its answer, unless the list has it already. */
List *
premises_add(List *premises, const Question *question)
{
	Premise *premise = append_question(&premises, question);

	if (premise != NULL)
		premise->answer = premise_ask(question);
	return premises;
}

/* Like premises_add(), for a caller that has the answer. */
List *
premises_add_known(List *premises, const Question *question, uint64 answer)
{
	Premise *premise = append_question(&premises, question);

	if (premise != NULL)
		premise->answer = answer;
	return premises;
}

static const char *
premise_search_path(const Premise *premise)
{
	return (const char *) &premise->args[premise->nargs];
}

/* Return the premise's question, which points into the premise. */
Question
premise_question(const Premise *premise)
{
	const char *schema = strchr(premise_search_path(premise), '\0') + 1;

	return (Question){.kind = premise->kind,
					  .schema = *schema != '\0' ? schema : NULL,
					  .name = strchr(schema, '\0') + 1,
					  .scope = premise->scope,
					  .nargs = premise->nargs,
					  .args = premise->args};
}

/* Copy the list and its premises into the current memory context. */
List *
premises_copy(List *premises)
{
	List *copies = NIL;

	foreach_ptr(const Premise, premise, premises)
		copies = lappend(copies, memcpy(palloc(premise->size), premise, premise->size));
	return copies;
}

/* Does the list have a premise of this kind? */
bool
premises_include(List *premises, PremiseKind kind)
{
	foreach_ptr(const Premise, premise, premises)
		if (premise->kind == kind)
			return true;
	return false;
}

/*
 * Ask each question again, as its role and under its search path.  The caller restores the role and
 * the search path by rolling back the subtransaction.
 */
static void
recheck_premises(void *arg)
{
	Recheck *recheck = arg;

	foreach_ptr(const Premise, premise, recheck->premises)
	{
		Question question = premise_question(premise);
		uint64 answer;

		recheck->current = premise;
		CHECK_FOR_INTERRUPTS();
		SetUserIdAndSecContext(premise->role, SECURITY_LOCAL_USERID_CHANGE);
		if (uses_search_path(&question) &&
			strcmp(premise_search_path(premise), namespace_search_path) != 0)
			(void) set_config_option("search_path", premise_search_path(premise), PGC_USERSET,
									 PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
		answer = premise_ask(&question);
		if (answer != 0 && answer != premise->answer && (recheck->failed == NULL || premise->vital))
			recheck->failed = premise;
	}
}

/*
 * Return a premise that fails, a vital one if possible, or NULL if all hold.  A premise whose
 * lookup raises an error counts as failed.
 *
 * The result can change only if catalog_changed_since() reports a change, or if the template's own
 * table or any function or type has changed.
 */
const Premise *
premises_find_failed(List *premises)
{
	Recheck recheck = {premises};
	Attempt attempt;

	if (premises == NIL)
		return NULL;
	attempt = attempt_run(recheck_premises, &recheck);
	attempt_undo(&attempt);
	return attempt.error != NULL ? recheck.current : recheck.failed;
}

/* Return the text that tells a subscriber how the premise has failed. */
char *
premise_describe_failure(const Premise *premise)
{
	static const char *const nouns[] = {
		[PREMISE_TABLE] = "table",
		[PREMISE_COLUMN] = "column",
		[PREMISE_RELATION] = "relation",
		[PREMISE_READ_COLUMN] = "column",
		[PREMISE_FIELD] = "column",
		[PREMISE_TYPE] = "type",
		[PREMISE_LABEL] = "enum value",
		[PREMISE_COLLATION] = "collation",
		[PREMISE_CONFIGURATION] = "text search configuration",
		[PREMISE_DICTIONARY] = "text search dictionary",
		[PREMISE_SCHEMAS] = "schema",
		[PREMISE_FUNCTION] = "function",
		[PREMISE_OPERATOR] = "operator",
	};
	Question question = premise_question(premise);

	if (question.kind == PREMISE_CODE)
		return pstrdup("a function or type that the filter uses has changed");
	if (question.kind == PREMISE_COLUMN_LIST)
		return pstrdup("the columns of a relation that the filter reads have changed");
	if (question.kind == PREMISE_CAST)
		return pstrdup("a cast that the filter uses has been defined anew");
	if (question.kind == PREMISE_DOMAIN)
		return pstrdup("a domain that the filter casts to has been given a constraint");
	if (question.kind == PREMISE_PRINTED)
		return pstrdup("a type that the query uses has changed");
	if (question.kind == PREMISE_FOLDED_SEARCH)
		return pstrdup("a text search configuration or dictionary in the filter has changed");
	return psprintf("the name \"%s%s%s\" has come to mean another %s",
					question.schema != NULL ? question.schema : "",
					question.schema != NULL ? "." : "", question.name, nouns[question.kind]);
}

/* Return a digest of the text search objects that the PREMISE_SEARCH entries refer to. */
uint64
premises_search_digest(List *premises)
{
	uint64 digest = 0;

	foreach_ptr(const Premise, premise, premises)
		if (premise->kind == PREMISE_SEARCH)
			digest += definitions_search_digest(premise->scope);
	return digest;
}

/*
 * Return a digest of the server's value of a setting, or zero if it has none.  That value is what
 * RESET would give, whatever this process has set since.
 */
static uint64
setting_digest(const char *name)
{
	const char *value;

	if (GetConfigOption(name, true, false) == NULL ||
		(GetConfigOptionFlags(name, true) & (GUC_SUPERUSER_ONLY | GUC_DISALLOW_IN_FILE)) != 0)
		return 0;
	value = GetConfigOptionResetString(name);
	return value != NULL && *value != '\0' ? digest_add_string(digest_add_string(0, name), value)
										   : 0;
}

/* Return a digest of all the settings that the configuration files give, except pushidx's own. */
static uint64
configured_settings_digest(void)
{
	static const char ours[] = "pushidx.";
	int count;
	struct config_generic **settings = compat_list_settings(&count);
	uint64 digest = 0;

	for (int i = 0; i < count; i++)
		if (settings[i]->reset_source == PGC_S_FILE &&
			strncmp(settings[i]->name, ours, strlen(ours)) != 0)
			digest += setting_digest(settings[i]->name);
	return digest;
}

/*
 * Return a digest of the server's values of the settings that the PREMISE_SETTING entries name.
 * This needs no transaction.  Two processes get the same result, unless a role or database has its
 * own default for one of those settings.
 */
uint64
premises_settings_digest(List *premises)
{
	uint64 digest = 0;

	foreach_ptr(const Premise, premise, premises)
	{
		Question question = premise_question(premise);

		if (question.kind == PREMISE_SETTING)
			digest += *question.name != '\0' ? setting_digest(question.name)
											 : configured_settings_digest();
	}
	return digest;
}
