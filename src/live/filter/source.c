/*
 * source.c
 *	  A filter as its subscriber gave it, and the steps that turn it into resolved trees.
 *
 * Resolving runs as the subscriber: in their own session at first, and later in a worker that has
 * assumed their claims.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_type.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "live/catalog/catalog.h"
#include "live/catalog/names.h"
#include "live/catalog/premise.h"
#include "live/filter/check.h"
#include "live/filter/claims.h"
#include "live/filter/claims_assume.h"
#include "live/filter/parse.h"
#include "live/filter/policy_order.h"
#include "live/filter/portable.h"
#include "live/filter/source.h"
#include "live/filter/tree.h"
#include "live/sandbox/trust.h"

/* A note among the claims; see written_schema(). */
#define SCHEMA_NOTE "schema"

/* The arguments and the result of parse_source(). */
typedef struct ParseCall
{
	const Source *source;
	Relation rel;
	Resolution *result;
} ParseCall;

/* Set a column's entry in a Source.names list, which is padded with NULLs as needed. */
void
source_name_column(List **names, AttrNumber attnum, char *name)
{
	while (list_length(*names) <= attnum)
		*names = lappend(*names, NULL);
	lfirst(list_nth_cell(*names, attnum)) = name;
}

/* Was the source stored by version 0.1.0?  That version made no note of the schema. */
static bool
is_from_first_version(const Source *source)
{
	return source->saved && claims_find_note(source->claims, SCHEMA_NOTE) == NULL;
}

/*
 * Make Source.names: the present names of the table and of the columns that the tree or options
 * use.
 */
static List *
list_names(Node *tree, const Bitmapset *options, const TableInfo *table)
{
	List *names = list_make1(pstrdup(table->name));
	Bitmapset *columns = bms_del_member(bms_add_members(tree_columns(tree), options), 0);

	foreach_column(attnum, columns)
		source_name_column(&names, attnum,
						   pstrdup(NameStr(TupleDescAttr(table->desc, attnum - 1)->attname)));
	return names;
}

/*
 * Return the schema that the subscriber named the table with, or the empty string for none.  A
 * regclass does not tell how it was written, so a table that the search path finds counts as named
 * without a schema.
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
 * Add the premise that a name means the subscription's table, or one of its columns.
 *
 * In version 0.1.0, a subscription stayed with its object when names were swapped.  If such a swap
 * has happened, the premise takes the object's present name, so that the subscription does not end
 * now.
 */
static List *
add_own_name(List *premises, const Source *source, Question question, uint64 object,
			 const char *present_name)
{
	if (is_from_first_version(source))
	{
		uint64 answer = premise_ask(&question);

		if (answer != 0 && answer != object)
			question.name = present_name;
	}
	return premises_add_known(premises, &question, object);
}

/*
 * Add premises that the original names of the table and its columns do not come to mean other
 * objects.
 */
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

/*
 * If any value has been frozen, make the premises vital, so that their failure ends the
 * subscription.  A renewal reuses frozen values, and so could not follow a name to its new meaning.
 * Premises on what subqueries read are exempt, because nothing that reads a table is frozen.
 */
static void
mark_vital_premises(const Resolution *resolution)
{
	bool any = false;

	foreach_ptr(Node, frozen, resolution->frozen)
		any |= frozen != NULL;
	foreach_ptr(Premise, premise, any ? resolution->premises : NIL)
		premise->vital = premise->kind != PREMISE_RELATION &&
						 premise->kind != PREMISE_READ_COLUMN &&
						 premise->kind != PREMISE_COLUMN_LIST;
}

/*
 * Does the simplified filter depend on the present definition of a user's text search object or
 * domain?  Such an object may well be altered, and a renewal can follow the change.
 */
static bool
folds_users_definition(List *premises)
{
	foreach_ptr(const Premise, premise, premises)
		if ((premise->kind == PREMISE_FOLDED_SEARCH || premise->kind == PREMISE_DOMAIN) &&
			premise->scope >= FirstNormalObjectId)
			return true;
	return false;
}

/*
 * Turn frozen Consts into Source.frozen.  The values are printed under sandbox_pin_settings(), so
 * that any process can read the text back.
 */
static List *
write_frozen(List *constants)
{
	int level = sandbox_pin_settings();
	List *texts = NIL;

	foreach_ptr(Const, constant, constants)
	{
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

/* The inverse of write_frozen(). */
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

/* Callback for check_functions_in_node() that raises a SessionUse for one function. */
static bool
rate_function(Oid function, void *context)
{
	SessionUse *use = context;
	HeapTuple tuple;

	if (func_volatile(function) == PROVOLATILE_IMMUTABLE)
		return false;
	tuple = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(function));
	*use = Max(*use, catalog_is_builtin(function) && function != F_CURRENT_SETTING_TEXT &&
							 function != F_CURRENT_SETTING_TEXT_BOOL &&
							 !compat_is_system_user(function) &&
							 portable_is_repeatable((Form_pg_proc) GETSTRUCT(tuple))
						 ? SESSION_FORMATS
						 : SESSION_ANYTHING);
	return false;
}

/*
 * Walker that raises a SessionUse for a filter that has just been parsed.  It has all its branches
 * then, and other parameters may reach one that makes the filter renewable.
 */
static bool
rate_session_use(Node *node, void *context)
{
	SessionUse *use = context;
	SessionUse own = SESSION_NOTHING;

	if (node == NULL)
		return false;
	(void) check_functions_in_node(node, rate_function, &own);
	if (IsA(node, SubLink) || IsA(node, SQLValueFunction) ||
		(own != SESSION_NOTHING && (contain_var_clause(node) || calls_node_is_clock(node))))
		own = SESSION_ANYTHING;
	*use = Max(*use, own);
	return *use == SESSION_ANYTHING || expression_tree_walker(node, rate_session_use, context);
}

/* Parse the filter and any frozen values.  This is a sandbox body, as a domain's checks may run. */
static void
parse_source(void *arg)
{
	const ParseCall *call = arg;
	const Source *source = call->source;

	call->result->filter = parse_filter(call->rel, source->filter, source->params, source->names,
										!is_from_first_version(source), &call->result->premises);
	(void) rate_session_use(call->result->filter, &call->result->session_use);
	if (source->frozen != NIL)
		call->result->frozen = read_frozen(source->frozen);
}

/*
 * Read all of the current user's policy inputs, and then catch up with the catalog.  Whatever is
 * evaluated afterwards sees a catalog that is no older than the inputs.
 */
static PolicyInputs
read_policy_inputs(const TableInfo *table)
{
	PolicyInputs inputs = policy_read_inputs(table, GetUserId(), ~0);

	AcceptInvalidationMessages();
	return inputs;
}

static bool
is_in_barred_schema(Oid function, void *context)
{
	return !catalog_is_builtin(function) &&
		   !compat_may_use_schema(get_func_namespace(function), GetUserId());
}

/* Walker that finds a function or a relation in a schema which the current user may not use. */
static bool
uses_barred_schema(Node *node, void *context)
{
	const RangeTblEntry *entry = (const RangeTblEntry *) node;

	if (node == NULL)
		return false;
	if (IsA(node, RangeTblEntry))
		return entry->rtekind == RTE_RELATION &&
			   !compat_may_use_schema(get_rel_namespace(entry->relid), GetUserId());
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, uses_barred_schema, NULL, QTW_EXAMINE_RTES_BEFORE);
	return check_functions_in_node(node, is_in_barred_schema, NULL) ||
		   expression_tree_walker(node, uses_barred_schema, NULL);
}

/*
 * Has a policy read what its subscriber has no way to read?  A policy needs no USAGE on the schemas
 * of the objects in it, so it can use a function or a view that the subscriber cannot name.
 */
static bool
reads_out_of_reach(List *quals, List *reads)
{
	foreach_ptr(const Read, table_read, reads)
		if (table_read->role != GetUserId() ||
			!compat_may_use_schema(get_rel_namespace(table_read->relid), GetUserId()))
			return uses_barred_schema((Node *) quals, NULL);
	return false;
}

/* Make closed trees of the policy and the filter, and note in the result what they depend on. */
static void
resolve_trees(Resolution *result, Relation rel, List *quals, const Source *source)
{
	Recording *recording =
		source->recording != NULL ? source->recording : palloc0(sizeof(Recording));
	Folded folded = {.filter = result->filter};

	recording->old_forms = result->old_forms;
	if (quals != NIL)
		folded.policy = policy_resolve(quals, recording, &folded.order);
	recording->hidden_values |= reads_out_of_reach(quals, recording->reads);
	recording->author = GetUserId();
	if (!check_is_closed(folded.filter, false))
		folded.filter = fold_resolve(folded.filter, recording, NULL);
	cached_resolve(&folded, rel, recording);

	result->policy = folded.policy;
	result->order = folded.order;
	result->filter = folded.filter;
	result->cached = folded.cached;
	result->hidden_values = recording->hidden_values;
	result->reads = recording->reads;
	result->can_change = recording->reads != NIL || calls_read_clock(&recording->calls, true);
	result->settings = calls_list_settings(&recording->calls);
	result->uses = recording->calls.uses;
	result->premises = claims_add_premises(result->premises, source->claims,
										   recording->calls.settings, recording->calls.formats);
	result->premises = policy_add_code_premise(result->premises, recording);
}

/*
 * Parse, freeze, resolve and check a source, together with the policies that apply to the current
 * user.  The caller has locked the table, and there is an active snapshot.  For a source that is
 * not saved yet, this also fills in the names and, if it is renewable, the claims.
 */
Resolution
source_resolve(Source *source, Relation rel, const TableInfo *table)
{
	Resolution result = {.renewable = source->renewable, .premises = source->former};
	PolicyInputs inputs = {0};
	ParseCall call = {source, rel, &result};
	uint64 started_at = catalog_clock();
	bool may_renew = source->renewable || (source->saved && claims_are_complete(source->claims));
	List *quals;

	Assert(CheckRelationLockedByMe(rel, AccessShareLock, true));

	/*
	 * Read the policy inputs first.  If they change while we work, the digest is then of the older
	 * state, and the decoder finds the template outdated.  In the other order, a result from an old
	 * policy could carry the new policy's digest and never be renewed.
	 */
	if (may_renew)
		inputs = read_policy_inputs(table);

	result.old_forms = is_from_first_version(source);
	sandbox_run_inline(parse_source, &call);
	if (!source->saved)
		source->names = list_names(result.filter, source->options, table);
	if (!result.old_forms)
		result.filter = fold_prepare(result.filter);
	result.filter = fold_freeze(result.filter, &result.frozen, source->saved);
	mark_vital_premises(&result);
	quals = (List *) fold_prepare((Node *) table_security_quals(rel));

	result.renewable |=
		quals != NIL || (!source->saved && (!check_is_closed(result.filter, false) ||
											folds_users_definition(result.premises)));

	/* The source was saved without the claims that a policy may read. */
	if (quals != NIL && source->saved && !may_renew)
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("row-level security has come to apply to table \"%s\"", table->name),
						errhint("Subscribe again.")));

	/*
	 * Most new subscriptions need no policy inputs, so they were not read above.  If the catalog
	 * has changed since, it is too late to read the older state: use zeros, which force a renewal.
	 */
	if (result.renewable && !may_renew)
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
		resolve_trees(&result, rel, quals, source);
		result.policy_digest = policy_digest(inputs, result.uses);
		if (premises_include(result.premises, PREMISE_CODE) && !policy_code_is_unchanged(&inputs))
			result.policy_digest.exact = 0;
	}
	check_tree(result.policy, true);
	check_tree(result.filter, false);
	if (!source->saved && trust_expression(result.filter) == TRUST_PROCEDURAL)
		check_warn_of_settings(result.filter);
	if (result.renewable)
		result.premises = names_add_search_premises(
			result.premises, (Node *) list_make2(result.policy, result.filter));

	result.schema = written_schema(source, table);
	if (!source->nameless)
		result.premises = add_own_names(result.premises, source, result.schema, table);
	return result;
}

/* Must a filter that is not renewable keep all the claims, to be frozen with other parameters? */
static bool
needs_all_claims(const Source *source, SessionUse use)
{
	return use == SESSION_ANYTHING && source->params != NIL;
}

/*
 * Must a new source keep all the claims, for a policy that may come to apply to the current user?
 * None applies to a superuser, and a rule is not run under one.
 */
bool
source_awaits_policy(const Source *source)
{
	return !source->nameless && !superuser();
}

/* Complete a new source from its first resolution, so that it can be stored or resolved again. */
void
source_save(Source *source, const Resolution *resolution)
{
	source->saved = true;
	source->renewable = resolution->renewable;
	source->frozen = resolution->frozen != NIL ? write_frozen(resolution->frozen) : NIL;
	if (!source->renewable)
	{
		bool needs_all = needs_all_claims(source, resolution->session_use);

		source->claims = source_awaits_policy(source) && !needs_all ? claims_capture_pinned()
																	: claims_capture(needs_all);
	}
	if (resolution->session_use != SESSION_NOTHING && !claims_are_complete(source->claims))
		source->claims = claims_add_formats(source->claims);
	source->claims = claims_add_note(source->claims, SCHEMA_NOTE, resolution->schema);
}

/* Parse a saved source and its frozen values, as source_resolve() does. */
static Resolution
parse_saved(const Source *source, Relation rel)
{
	Resolution result = {.premises = premises_copy(source->former)};

	sandbox_run_inline(parse_source, &(ParseCall){source, rel, &result});
	if (!is_from_first_version(source))
		result.filter = fold_prepare(result.filter);
	return result;
}

/*
 * Give a saved source new parameters, and freeze it again, in a session of its subscriber that has
 * called claims_assume_in_session().  That can make the source renewable.
 *
 * With "takes_claims", the custom settings in force are the subscriber's from now on, and no frozen
 * value is kept.  Otherwise only the parts that the parameters change are evaluated.
 */
void
source_alter(Source *source, Relation rel, List *params, bool takes_claims)
{
	Resolution former = {0};
	Resolution result;
	List *settings;

	if (!takes_claims && source->frozen != NIL)
		former = parse_saved(source, rel);
	source->params = params;
	source->frozen = NIL;
	result = parse_saved(source, rel);
	result.filter = fold_refreeze(result.filter, (FormerFilter){former.filter, former.frozen},
								  &result.frozen, &settings);
	source->frozen = result.frozen != NIL ? write_frozen(result.frozen) : NIL;
	source->renewable |= !check_is_closed(result.filter, false);

	if (takes_claims && !claims_are_complete(source->claims) &&
		(source->renewable || needs_all_claims(source, result.session_use)))
		source->claims = claims_complete(source->claims);
	if (!takes_claims && (!claims_hold_in_session(source->claims, settings) ||
						  (source->renewable && !claims_are_complete(source->claims))))
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("with these parameters, the filter reads a setting for which the "
						"subscription has no value"),
				 errhint("Pass claims => true to take the settings that are now in force.")));
}
