/*
 * source.c
 *	  A filter as its subscriber gave it, with all that is needed to read it again elsewhere.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "parser/parse_type.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "base/pack.h"
#include "live/catalog/catalog.h"
#include "live/catalog/premise.h"
#include "live/filter/check.h"
#include "live/filter/claims.h"
#include "live/filter/parse.h"
#include "live/filter/policy_order.h"
#include "live/filter/source.h"
#include "live/filter/tree.h"

/* A note among the claims; see written_schema(). */
#define SCHEMA_NOTE "schema"

typedef struct ParseCall
{
	const Source *source;
	Relation rel;
	Resolution *result;
} ParseCall;

void
source_name_column(List **names, AttrNumber attnum, char *name)
{
	while (list_length(*names) <= attnum)
		*names = lappend(*names, NULL);
	lfirst(list_nth_cell(*names, attnum)) = name;
}

static List *
list_names(Node *tree, const Bitmapset *options, const TableInfo *table)
{
	List *names = list_make1(pstrdup(table->name));
	Bitmapset *columns = bms_add_members(tree_columns(tree), options);
	int attnum = -1;

	while ((attnum = bms_next_member(columns, attnum)) >= 0)
		source_name_column(&names, attnum,
						   pstrdup(NameStr(TupleDescAttr(table->desc, attnum - 1)->attname)));
	return names;
}

/*
 * The schema in the table's name, or the empty string for none.  A regclass does not tell how it
 * was written, so a table that the search path finds counts as named without one.
 */
static const char *
written_schema(const Source *source, const TableInfo *table)
{
	const char *noted = claims_find_note(source->claims, SCHEMA_NOTE);

	if (noted != NULL)
		return noted;
	if (premise_ask(&(Question){PREMISE_TABLE, NULL, table->name, table->relid}) == table->relid)
		return "";
	return get_namespace_name(table->schema);
}

/*
 * One that was stored with no note of its schema dates from when a subscription stayed with its
 * object through a swap of names.  If it has done so, it goes by the object's present name.
 */
static List *
add_own_name(List *premises, const Source *source, Question question, uint64 object,
			 const char *present_name)
{
	if (source->saved && claims_find_note(source->claims, SCHEMA_NOTE) == NULL)
	{
		uint64 answer = premise_ask(&question);

		if (answer != 0 && answer != object)
			question.name = present_name;
	}
	return premises_add_known(premises, &question, object);
}

/* The names that the table and its columns had at first must not come to mean others. */
static List *
add_own_names(List *premises, const Source *source, const char *schema, const TableInfo *table)
{
	Question question = {PREMISE_TABLE, *schema != '\0' ? schema : NULL, linitial(source->names),
						 table->relid};

	premises = add_own_name(premises, source, question, table->relid, table->name);
	for (int attnum = 1; attnum < list_length(source->names); attnum++)
	{
		question = (Question){PREMISE_COLUMN, NULL, list_nth(source->names, attnum), table->relid};
		if (question.name != NULL)
			premises = add_own_name(premises, source, question, attnum,
									NameStr(TupleDescAttr(table->desc, attnum - 1)->attname));
	}
	return premises;
}

/* A renewal keeps the values that were evaluated once, so it could not follow their names. */
static void
mark_vital_premises(const Resolution *resolution)
{
	bool any = false;
	ListCell *cell;

	foreach(cell, resolution->frozen)
		any |= lfirst(cell) != NULL;
	foreach(cell, any ? resolution->premises : NIL)
	{
		Premise *premise = lfirst(cell);

		premise->vital = premise->kind != PREMISE_RELATION && premise->kind != PREMISE_READ_COLUMN;
	}
}

/* Has simplifying used a definition of the user's that may well be altered? */
static bool
folds_users_definition(List *premises)
{
	ListCell *cell;

	foreach(cell, premises)
	{
		const Premise *premise = lfirst(cell);

		if ((premise->kind == PREMISE_FOLDED_SEARCH || premise->kind == PREMISE_DOMAIN) &&
			premise->scope >= FirstNormalObjectId)
			return true;
	}
	return false;
}

static List *
write_frozen(List *constants)
{
	int level = sandbox_pin_settings();
	List *texts = NIL;
	ListCell *cell;

	foreach(cell, constants)
	{
		Const *constant = lfirst(cell);
		char *type = NULL;
		char *value = NULL;
		Oid output;
		bool varlena;

		if (constant != NULL)
			type = format_type_extended(constant->consttype, -1,
										FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY);
		if (constant != NULL && !constant->constisnull)
		{
			getTypeOutputInfo(constant->consttype, &output, &varlena);
			value = OidOutputFunctionCall(output, constant->constvalue);
		}
		texts = lappend(lappend(texts, type), value);
	}
	AtEOXact_GUC(false, level);
	return texts;
}

static List *
read_frozen(List *texts)
{
	int level = sandbox_pin_settings();
	List *constants = NIL;

	for (int i = 0; i + 1 < list_length(texts); i += 2)
	{
		Oid type;
		int32 typmod;

		if (list_nth(texts, i) == NULL)
		{
			constants = lappend(constants, NULL);
			continue;
		}
		(void) parseTypeString(list_nth(texts, i), &type, &typmod, 0);
		constants =
			lappend(constants, tree_read_constant(type, InvalidOid, list_nth(texts, i + 1)));
	}
	AtEOXact_GUC(false, level);
	return constants;
}

/* Reading a value can run a domain's checks. */
static void
parse_source(void *arg)
{
	const ParseCall *call = arg;
	const Source *source = call->source;

	call->result->filter = parse_filter(call->rel, source->filter, source->params, source->names,
										&call->result->premises);
	if (source->frozen != NIL)
		call->result->frozen = read_frozen(source->frozen);
}

static PolicyInputs
read_policy_inputs(const TableInfo *table)
{
	PolicyInputs inputs = policy_read_inputs(table, GetUserId(), ~0);

	AcceptInvalidationMessages();
	return inputs;
}

/* Evaluates the policies and subqueries, and notes what their outcome depends on. */
static void
resolve_trees(Resolution *result, List *quals, List *claims)
{
	Recording recording = {0};

	if (quals != NIL)
		result->policy = policy_resolve(quals, &recording, &result->order);
	recording.author = GetUserId();
	if (!fold_is_resolved(result->filter))
		result->filter = fold_resolve(result->filter, &recording, NULL);
	result->reads = recording.reads;
	result->uses = recording.calls.uses;
	result->premises = claims_add_premises(result->premises, claims, recording.calls.settings,
										   recording.calls.formats);
}

Resolution
source_resolve(Source *source, Relation rel, const TableInfo *table)
{
	Resolution result = {.renewable = source->renewable, .premises = source->former};
	PolicyInputs inputs = {0};
	ParseCall call = {source, rel, &result};
	uint64 started_at = catalog_clock();
	List *quals;

	Assert(CheckRelationLockedByMe(rel, AccessShareLock, true));

	/* Should the inputs change while we work, they must be the older, and so be found wanting. */
	if (source->renewable)
		inputs = read_policy_inputs(table);

	sandbox_run_inline(parse_source, &call);
	if (!source->saved)
		source->names = list_names(result.filter, source->options, table);
	result.filter = fold_freeze(result.filter, &result.frozen, source->saved);
	mark_vital_premises(&result);
	quals = table_security_quals(rel);

	result.renewable |= quals != NIL || !fold_is_resolved(result.filter) ||
						(!source->saved && folds_users_definition(result.premises));
	if (quals != NIL && source->saved && !source->renewable)
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("row-level security has come to apply to table \"%s\"", table->name),
						errhint("Subscribe again.")));

	/* Few new ones need inputs.  If it is too late for the older, no others may pass for them. */
	if (result.renewable && !source->renewable)
	{
		inputs = read_policy_inputs(table);
		if (catalog_changed_since(started_at, NIL) ||
			catalog_any_function_changed_since(started_at))
			inputs = (PolicyInputs){0};
	}
	if (result.renewable && !source->saved)
		source->claims = claims_capture(true);
	if (result.renewable)
	{
		resolve_trees(&result, quals, source->claims);
		result.terms = policy_digest(inputs, result.uses);
	}
	check_tree(result.policy, true);
	check_tree(result.filter, false);

	result.schema = written_schema(source, table);
	if (!source->nameless)
		result.premises = add_own_names(result.premises, source, result.schema, table);
	return result;
}

void
source_save(Source *source, const Resolution *resolution)
{
	source->saved = true;
	source->renewable = resolution->renewable;
	source->frozen = resolution->frozen != NIL ? write_frozen(resolution->frozen) : NIL;
	source->claims = claims_add_note(source->renewable ? source->claims : claims_capture(false),
									 SCHEMA_NOTE, resolution->schema);
}

void
source_pack(const Source *source, StringInfo buffer)
{
	pack_strings(buffer, source->names);
	pack_strings(buffer, source->frozen);
	pack_strings(buffer, source->claims);
}

void
source_unpack(Source *source, const char *bytes)
{
	source->saved = source->renewable = true;
	source->names = pack_next_strings(&bytes);
	source->frozen = pack_next_strings(&bytes);
	source->claims = pack_next_strings(&bytes);
}
