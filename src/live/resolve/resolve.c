/*
 * resolve.c
 *	  From a subscription's source to its place in the guard index.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "commands/prepare.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "storage/lock.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/plancache.h"
#include "utils/portal.h"

#include "base/attempt.h"
#include "base/cache_generation.h"
#include "base/settings.h"
#include "live/catalog/catalog.h"
#include "live/catalog/premise.h"
#include "live/filter/claims.h"
#include "live/filter/filter.h"
#include "live/filter/reads.h"
#include "live/filter/tree.h"
#include "live/resolve/resolve.h"
#include "live/subscription/command.h"
#include "live/subscription/renewal.h"
#include "live/watch/watch.h"

/* The arguments of resolve_as(). */
typedef struct Errand
{
	Oid subscriber;
	List *claims;
	SandboxBody body;
	void *arg;
} Errand;

const TableInfo *
resolve_open_table(Oid relid, Relation *rel)
{
	static uint64 watched;
	const TableInfo *table;
	uint64 attempt;

	/* The columns are checked later.  This keeps strangers from locking the table. */
	if (get_rel_name(relid) == NULL)
		table_report_missing(relid);
	if (pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) != ACLCHECK_OK &&
		pg_attribute_aclcheck_all(relid, GetUserId(), ACL_SELECT, ACLMASK_ANY) != ACLCHECK_OK)
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied for table %s", get_rel_name(relid)),
						errhint("The subscriber needs SELECT on it.")));

	table = table_lock(relid, rel);

	/* With the table locked, only this transaction can unwatch it. */
	if ((attempt = digest_add(cache_generation(), hash_mix(relid))) != watched)
		watch_require(relid);
	watched = attempt;
	problem_raise(table->problem);
	return table;
}

static void
build(Resolving *resolving, const TableInfo *table, Node *tree)
{
	SubscriptionRequest *request = &resolving->request;

	resolving->table = table;
	request->constants = makeStringInfo();
	request->template = template_build(table, tree, &resolving->options, request->constants);
	problem_raise(template_check(request->template, table));

	resolving->template_digest = request->template->stored_digest;

	/* Stored bound values are text too, whose meaning can change with their type. */
	if (resolving->options.bind_on != 0)
		resolving->template_digest += table->columns[resolving->options.bind_on - 1].digest;
	resolving->digest = digest_add_bytes(resolving->template_digest, request->constants->data,
										 request->constants->len);
}

static Resolving *
prepare_dependency(const Read *read, Channel *channel)
{
	Resolving *dependency = palloc0(sizeof(Resolving));
	Relation rel;
	const TableInfo *table = table_lock(read->relid, &rel);

	relation_close(rel, NoLock);
	if (table->is_view)
		dependency->guarded = makeBoolConst(false, false);
	else
	{
		problem_raise(table->problem);
		watch_require(read->relid);
		dependency->guarded = tree_simplify((Node *) make_orclause(read->conditions), false);
	}
	dependency->request =
		(SubscriptionRequest){.channel = channel, .expires_at = DT_NOEND, .admitted = true};
	dependency->options = (TemplateOptions){.all_columns = read->whole_row,
											.split_on = read->columns,
											.kind = TEMPLATE_DEPENDENCY,
											.role = read->role,
											.premises = read->premises};
	build(dependency, table, dependency->guarded);
	return dependency;
}

static void
compile_filter(void *arg)
{
	const Resolving *resolving = arg;

	(void) filter_compile(resolving->request.template, resolving->table);
}

static void
try_compiling(Resolving *resolving)
{
	static uint64 passed;
	uint64 attempt = digest_add(cache_generation(), resolving->template_digest);

	if (attempt != passed)
		sandbox_run_inline(compile_filter, resolving);
	passed = attempt;
}

/* Guards are computed for every row, before any policy. */
static Node *
guarded_part(const Resolving *resolving)
{
	const Resolution *resolution = &resolving->resolution;

	/* The keys of its bound values must stay the same when it is renewed. */
	if (resolution->renewable && resolving->options.bind_on != 0)
		return makeBoolConst(true, false);
	if (resolution->policy == NULL)
		return resolution->filter;
	return (Node *) make_andclause(
		list_concat_copy(make_ands_implicit((Expr *) resolution->policy),
						 make_ands_implicit((Expr *) trust_discreet_part(resolution->filter))));
}

void
resolve_source(Resolving *resolving, Relation rel, const TableInfo *table)
{
	Resolution *resolution = &resolving->resolution;
	TemplateOptions *options = &resolving->options;
	ListCell *cell;

	resolving->source.options = bms_union(options->payload, options->split_on);
	if (options->bind_on != 0)
		resolving->source.options = bms_add_member(resolving->source.options, options->bind_on);
	resolving->source.nameless = strncmp(NameStr(resolving->request.channel->name),
										 RULE_CHANNEL_PREFIX, strlen(RULE_CHANNEL_PREFIX)) == 0;

	*resolution = source_resolve(&resolving->source, rel, table);
	options->kind = resolution->renewable ? TEMPLATE_RENEWABLE : TEMPLATE_FIXED;
	options->policy = resolution->policy;
	options->order = resolution->order;
	options->premises = resolution->premises;
	options->terms = resolution->terms;
	options->uses = resolution->uses;
	build(resolving, table, resolution->filter);
	resolving->guarded = guarded_part(resolving);
	resolving->dependencies = NIL;
	resolving->dependencies_digest = 0;

	/* Raise now what the decoder would, such as a function that we may not execute. */
	if (resolving->request.template->trust != TRUST_SAFE)
		try_compiling(resolving);

	foreach(cell, resolution->reads)
	{
		Resolving *dependency = prepare_dependency(lfirst(cell), resolving->request.channel);

		resolving->dependencies = lappend(resolving->dependencies, dependency);
		resolving->dependencies_digest += dependency->digest;
	}
	resolving->digest += resolving->dependencies_digest;
}

static void
replace_params(void *arg)
{
	Resolving *resolving = arg;

	resolving->guarded =
		tree_replace_params(resolving->resolution.filter, resolving->source.params);
}

bool
resolve_repeat(Resolving *resolving, uint64 digest)
{
	StringInfo constants = resolving->request.constants;
	int count;

	if (constants == NULL || resolving->resolution.renewable || resolving->source.frozen != NIL)
		return false;

	/* A parameter can name a text search object. */
	if (premises_include(resolving->resolution.premises, PREMISE_SEARCH) ||
		premises_include(resolving->resolution.premises, PREMISE_FOLDED_SEARCH))
		return false;
	sandbox_run_inline(replace_params, resolving);
	resetStringInfo(constants);
	(void) tree_lift_constants(resolving->guarded, constants, &count);
	resolving->digest =
		digest_add_bytes(resolving->template_digest, constants->data, constants->len);
	return resolving->digest == digest;
}

/* Returns with the lock held, once the table has room for the shapes of the request's guard. */
static void
choose_guard_and_lock(Resolving *resolving)
{
	SubscriptionRequest *request = &resolving->request;

	for (bool use_rations = true;; use_rations = false)
	{
		LiveTable *table;

		request->guard =
			guard_choose(resolving->guarded, request->template, resolving->table, use_rations);
		order_map_locate(registry_find_order_maps, request->template->relid,
						 request->guard->endpoints);
		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		table = registry_find_table(request->template->relid);
		if (table == NULL || guard_index_admits(&table->guards, request->guard))
			return;
		LWLockRelease(&database->lock);
	}
}

Subscription *
resolve_register(Resolving *resolving)
{
	Renewal renewal = {.digest = resolving->digest,
					   .dependencies_digest = resolving->dependencies_digest,
					   .epoch = resolving->epoch,
					   .ndependencies = list_length(resolving->dependencies)};
	StringInfoData source;
	Subscription *sub;
	ListCell *cell;

	if (resolving->resolution.renewable)
	{
		initStringInfo(&source);
		source_pack(&resolving->source, &source);
		renewal.settings =
			premises_settings_digest(resolving->resolution.premises) + resolving->settings_bias;
	}
	resolving->request.filter = resolving->source.filter;
	resolving->request.params = resolving->source.params;

	command_list_reserve();
	choose_guard_and_lock(resolving);
	sub = registry_add(&resolving->request);
	command_list_add(COMMAND_SUBSCRIBE, sub->id, InvalidDsaPointer);
	if (resolving->resolution.renewable)
		renewal_attach(sub, &renewal, &source);
	LWLockRelease(&database->lock);

	foreach(cell, resolving->dependencies)
	{
		Resolving *dependency = lfirst(cell);

		choose_guard_and_lock(dependency);
		renewal_add_dependency(sub, registry_add(&dependency->request));
		LWLockRelease(&database->lock);
	}
	return sub;
}

static void
run_errand(void *arg)
{
	const Errand *errand = arg;
	int level = claims_assume(errand->claims, errand->subscriber);

	XactReadOnly = true;
	sandbox_start_clock(setting_filter_timeout);
	errand->body(errand->arg);
	PortalHashTableDeleteAll();
	sandbox_stop_clock();
	claims_resign(level);
}

/* Callers wait such trouble out, but a procedural language can raise any SQLSTATE on every try. */
static bool
feigns_trouble(const ErrorData *error)
{
	return error != NULL && strcmp(error->domain, PG_TEXTDOMAIN("postgres")) != 0 &&
		   (resolve_was_locked_out((Failure){.sqlerrcode = error->sqlerrcode}) ||
			ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_INSUFFICIENT_RESOURCES);
}

Failure
resolve_as(Oid subscriber, List *claims, SandboxBody body, void *arg)
{
	Attempt attempt = attempt_run(run_errand, &(Errand){subscriber, claims, body, arg});
	bool timed_out;

	/*
	 * Nothing of one subscriber's may be left for the next to find.  A function's cached plan
	 * holds what its names meant to them, and what IMMUTABLE functions made of their claims.
	 */
	claims_forget();
	DropAllPreparedStatements();
	ResetPlanCache();
	LockReleaseSession(USER_LOCKMETHOD);
	timed_out = sandbox_clear_clock();
	attempt_finish(&attempt);
	if (feigns_trouble(attempt.error))
		attempt.error->sqlerrcode = ERRCODE_RAISE_EXCEPTION;
	return sandbox_failure(attempt.error, timed_out);
}
