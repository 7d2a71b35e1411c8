/*
 * source.c
 *	  A filter as its subscriber gave it, with all that is needed to read it again elsewhere.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_type.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "base/pack.h"
#include "filter/catalog.h"
#include "filter/claims.h"
#include "filter/source.h"
#include "filter/terms.h"
#include "filter/tree.h"

typedef struct Reading
{
	const Source *source;
	Relation rel;
	Resolution *result;
} Reading;

void
source_name_column(List **names, AttrNumber attnum, char *name)
{
	while (list_length(*names) <= attnum)
		*names = lappend(*names, NULL);
	lfirst(list_nth_cell(*names, attnum)) = name;
}

static List *
list_names(Node *tree, const TableInfo *table)
{
	List *names = list_make1(pstrdup(table->name));
	ListCell *cell;

	foreach(cell, pull_vars_of_level(tree, 0))
	{
		int attnum = lfirst_node(Var, cell)->varattno;

		source_name_column(&names, attnum,
						   pstrdup(NameStr(TupleDescAttr(table->desc, attnum - 1)->attname)));
	}
	return names;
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
read_source(void *arg)
{
	const Reading *reading = arg;
	const Source *source = reading->source;

	reading->result->filter =
		tree_parse(reading->rel, source->filter, source->params, source->names);
	if (source->frozen != NIL)
		reading->result->frozen = read_frozen(source->frozen);
}

static void
refuse_new_terms(const TableInfo *table)
{
	ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					errmsg("row-level security has come to apply to table \"%s\"", table->name),
					errhint("Subscribe again.")));
}

static Terms
read_terms(const TableInfo *table)
{
	Terms terms = terms_read(table, GetUserId(), USES_FUNCTIONS | USES_ROLES);

	AcceptInvalidationMessages();
	return terms;
}

Resolution
source_resolve(Source *source, Relation rel, const TableInfo *table)
{
	Resolution result = {.renewable = source->renewable};
	Recording recording = {0};
	Terms terms = {0};
	Reading reading = {source, rel, &result};
	uint64 started_at = catalog_clock();
	bool has_subqueries;

	/* Should the terms change while we work, they must be the older, and so be found wanting. */
	if (source->renewable)
		terms = read_terms(table);

	sandbox_run_inline(read_source, &reading);
	if (!source->saved)
		source->names = list_names(result.filter, table);
	result.filter = tree_freeze(result.filter, &result.frozen, source->saved);
	result.policy = terms_policy(rel);

	has_subqueries = !tree_is_resolved(result.filter);
	result.renewable |= result.policy != NULL || has_subqueries;
	if (result.policy != NULL && source->saved && !source->renewable)
		refuse_new_terms(table);

	/* Few new ones need terms.  If it is too late for the older, no others may pass for them. */
	if (result.renewable && !source->renewable)
	{
		terms = read_terms(table);
		if (catalog_changed_since(started_at, NIL) ||
			catalog_any_function_changed_since(started_at))
			terms = (Terms){0};
	}

	if (result.policy != NULL)
		result.policy = tree_resolve(result.policy, &recording);
	recording.author = GetUserId();
	if (has_subqueries)
		result.filter = tree_resolve(result.filter, &recording);
	tree_check(result.policy);
	tree_check(result.filter);

	result.reads = recording.reads;
	result.uses = recording.calls.uses;
	result.terms = result.renewable ? terms_digest(terms, result.uses) : 0;
	return result;
}

void
source_save(Source *source, const Resolution *resolution)
{
	source->saved = true;
	source->renewable = resolution->renewable;
	source->frozen = resolution->frozen != NIL ? write_frozen(resolution->frozen) : NIL;
	source->claims = claims_capture(source->renewable);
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
