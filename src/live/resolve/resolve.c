/*
 * resolve.c
 *	  Making a subscription from its source: its template, constants, guard and terms.
 *
 * resolve.h gives the order of the calls, and what they require.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "catalog/catalog.h"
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
#include "base/compat.h"
#include "live/catalog/catalog.h"
#include "live/catalog/premise.h"
#include "live/filter/claims_assume.h"
#include "live/filter/filter.h"
#include "live/filter/reads.h"
#include "live/filter/tree.h"
#include "live/guard/guard.h"
#include "live/guard/label.h"
#include "live/resolve/resolve.h"
#include "live/subscription/command.h"
#include "live/subscription/live_query.h"
#include "live/watch/watch.h"

/* The arguments of resolve_as(). */
typedef struct SubscriberCall
{
	Oid subscriber;
	List *claims;
	SandboxBody body;
	void *arg;
} SubscriberCall;

/*
 * Lock a table until the transaction ends, open it as *rel, and return its description.  Raises an
 * error unless the table is watched and fit to be, and the current user may read some column of it.
 */
const TableInfo *
resolve_open_table(Oid relid, Relation *rel)
{
	static uint64 last_checked;
	const TableInfo *table;
	uint64 check;

	/*
	 * This check only keeps a role with no privileges from locking the table.  template_check()
	 * checks the privileges on each column later.
	 */
	if (get_rel_name(relid) == NULL)
		table_report_missing(relid);
	if (pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) != ACLCHECK_OK &&
		pg_attribute_aclcheck_all(relid, GetUserId(), ACL_SELECT, ACLMASK_ANY) != ACLCHECK_OK)
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("permission denied for table %s", get_rel_name(relid)),
						errhint("The subscriber needs SELECT on it.")));

	table = table_lock(relid, rel);

	/* Do not advise watching what cannot be watched. */
	if (table->is_view)
		problem_raise(table->problem);

	/*
	 * With the table locked, only this transaction can unwatch it.  So a statement that subscribes
	 * many times need not look for the watch each time.
	 */
	if ((check = digest_add(cache_generation(), hash_mix(relid))) != last_checked)
		watch_require(relid);
	last_checked = check;
	problem_raise(table->problem);
	return table;
}

/*
 * Make the template and the constants from a resolved condition, check the template against the
 * table, and compute the digests.
 */
static void
build_template(Resolving *resolving, const TableInfo *table, Node *tree)
{
	SubscriptionRequest *request = &resolving->request;

	resolving->table = table;
	request->constants = makeStringInfo();
	request->template = template_build(table, tree, &resolving->options, request->constants);
	problem_raise(template_check(request->template, table));

	resolving->template_digest = request->template->stored_digest;

	/* Bound values are stored as text, whose meaning can change with the column's type. */
	if (resolving->options.bind_on != 0)
		resolving->template_digest += table->columns[resolving->options.bind_on - 1].stored_digest;
	resolving->digest = digest_add_bytes(resolving->template_digest, request->constants->data,
										 request->constants->len);
}

/*
 * Prepare the dependency for one table that a subquery read, and lock that table.
 *
 * The dependency accepts the rows that any of the subquery's scans could have returned, and its
 * split_on has the columns that the scans read, so that an update matters only if it changes one of
 * those.  A view has no rows of its own to change, so its dependency accepts none and matters only
 * when the decoder reviews the catalog.
 *
 * "uses" has USES_* flags, and is zero if the dependency is only being tried.  A query prints the
 * columns that it reads, so they are also the payload of its dependency, and their names are
 * covered by template_digest().
 */
Resolving *
resolve_dependency(const Read *read, Channel *channel, int uses)
{
	Resolving *dependency = palloc0(sizeof(Resolving));
	Relation rel;
	const TableInfo *table;

	if (OidIsValid(read->relid) && IsCatalogRelationOid(read->relid))
		ereport(
			ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 errmsg("a filter or policy cannot read system catalog \"%s\"",
					get_rel_name(read->relid)),
			 errhint(
				 "Use pg_has_role() or current_user, or keep the fact in a table or a custom setting.")));
	if (OidIsValid(read->relid))
	{
		table = table_lock(read->relid, &rel);
		relation_close(rel, NoLock);
	}
	else
		table = table_describe_cached(InvalidOid);
	if (table->is_view)
		dependency->guarded = makeBoolConst(false, false);
	else
	{
		problem_raise(table->problem);

		/* A query has checked all its tables at once, to name all that are not watched. */
		if (uses == 0)
			watch_require(read->relid);
		dependency->guarded = tree_simplify((Node *) make_orclause(read->conditions), false);
	}
	dependency->request =
		(SubscriptionRequest){.channel = channel, .expires_at = DT_NOEND, .admitted = true};
	dependency->options =
		(TemplateOptions){.all_columns = read->whole_row,
						  .payload = uses != 0 ? read->columns : NULL,
						  .split_on = read->columns,
						  .uses = uses | (read->by_name || read->whole_row ? USES_NAMES : 0),
						  .kind = TEMPLATE_DEPENDENCY,
						  .role = read->role,
						  .premises = read->premises,
						  .old_forms = uses == 0};
	build_template(dependency, table, dependency->guarded);
	return dependency;
}

/* The body that check_compiles() runs in the sandbox. */
static void
compile_filter(void *arg)
{
	const Resolving *resolving = arg;

	(void) filter_compile(resolving->request.template, resolving->table);
}

/*
 * Raise now any error that the decoder would meet when it turns the filter into an ExprState, such
 * as a function that the subscriber may not execute.  A statement that uses one template many times
 * checks it once.
 */
static void
check_compiles(Resolving *resolving)
{
	static uint64 last_checked;
	uint64 check = digest_add(cache_generation(), resolving->template_digest);

	if (check != last_checked)
		sandbox_run_inline(compile_filter, resolving);
	last_checked = check;
}

/*
 * Return the condition that the guard may be chosen from.
 *
 * A guard is computed for every row, before any policy is applied.  So under a policy, a guard may
 * use only the part of the filter that cannot reveal a hidden row.
 */
static Node *
guarded_condition(const Resolving *resolving)
{
	const Resolution *resolution = &resolving->resolution;

	/* Bound values must keep their keys in a successor, so guard on the values alone. */
	if (resolution->renewable && resolving->options.bind_on != 0)
		return makeBoolConst(true, false);
	if (resolution->policy == NULL)
		return resolution->filter;
	return (Node *) make_andclause(
		list_concat_copy(make_ands_implicit((Expr *) resolution->policy),
						 make_ands_implicit((Expr *) trust_discreet_part(resolution->filter))));
}

/*
 * Parse and check the source, evaluate its policies and subqueries under the active snapshot, and
 * fill in the rest of "resolving".  This runs the subscriber's code, and adds nothing to shared
 * memory.
 */
void
resolve_source(Resolving *resolving, Relation rel, const TableInfo *table)
{
	Resolution *resolution = &resolving->resolution;
	TemplateOptions *options = &resolving->options;

	AssertUnlocked();
	resolving->source.options = bms_union(options->payload, options->split_on);
	if (options->bind_on != 0)
		resolving->source.options = bms_add_member(resolving->source.options, options->bind_on);
	resolving->source.nameless =
		channel_name_is_for_rule(NameStr(resolving->request.channel->name));

	*resolution = source_resolve(&resolving->source, rel, table);
	options->kind = resolution->renewable ? TEMPLATE_RENEWABLE : TEMPLATE_FIXED;
	options->policy = resolution->policy;
	options->order = resolution->order;
	options->premises = resolution->premises;
	options->policy_digest = resolution->policy_digest;
	options->uses = resolution->uses;
	options->cached = resolution->cached;
	options->old_forms = resolution->old_forms;
	build_template(resolving, table, resolution->filter);
	resolving->guarded = guarded_condition(resolving);
	resolving->reads_digest = 0;

	if (resolving->request.template->trust != TRUST_SAFE)
		check_compiles(resolving);

	/* This raises the errors that a worker would meet when it makes the dependencies. */
	foreach_ptr(Read, table_read, resolving->source.recording == NULL ? resolution->reads : NIL)
		resolving->reads_digest +=
			resolve_dependency(table_read, resolving->request.channel, 0)->digest;
}

/* Has the source resolved to the same thing as when this digest was stored? */
bool
resolve_has_digest(const Resolving *resolving, uint64 digest)
{
	return digest == resolving->digest || digest == resolving->digest + resolving->reads_digest;
}

/* The body that resolve_repeat() runs in the sandbox. */
static void
replace_params(void *arg)
{
	Resolving *resolving = arg;

	resolving->guarded =
		tree_replace_params(resolving->resolution.filter, resolving->source.params);
}

/*
 * A shortcut for resolve_source(), for the recovery worker, which resolves many subscriptions that
 * differ only in their parameters.
 *
 * If "resolving" has been resolved before, put the source's new parameters into the resolved
 * filter.  Returns true if that gives the expected digest.  Otherwise the caller must call
 * resolve_source().
 */
bool
resolve_repeat(Resolving *resolving, uint64 digest)
{
	StringInfo constants = resolving->request.constants;
	int count;

	if (constants == NULL || resolving->resolution.renewable || resolving->source.frozen != NIL)
		return false;

	/* A parameter can name a text search object, and then the template depends on its value. */
	if (premises_include(resolving->resolution.premises, PREMISE_SEARCH) ||
		premises_include(resolving->resolution.premises, PREMISE_FOLDED_SEARCH))
		return false;
	sandbox_run_inline(replace_params, resolving);
	resetStringInfo(constants);
	(void) tree_lift_constants(resolving->guarded, resolving->options.old_forms, constants, &count);
	resolving->digest =
		digest_add_bytes(resolving->template_digest, constants->data, constants->len);
	return resolving->digest == digest;
}

/*
 * Choose the request's guard, and return with Database.lock held exclusively.
 *
 * If the guard's new shapes exceed the subscriber's quotas on the table, a simpler guard is chosen.
 * The lock is kept so that the quotas still hold when the caller adds the subscription.
 */
void
resolve_guard_and_lock(Resolving *resolving)
{
	SubscriptionRequest *request = &resolving->request;

	/* A plain filter has no member to keep its source in. */
	if (resolving->source.saved && !source_needs_member(&resolving->resolution))
	{
		request->names = resolving->source.names;
		request->claims = resolving->source.claims;
		request->frozen = resolving->source.frozen;
	}

	for (bool use_quotas = true;; use_quotas = false)
	{
		LiveTable *table;

		request->guard =
			guard_choose(resolving->guarded, request->template, resolving->table, use_quotas);
		if (resolving->resolution.hidden_values)
			request->guard->text = label_conceal(request->guard->text);
		order_map_locate(registry_find_order_maps, request->template->relid,
						 request->guard->endpoints);
		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		table = registry_find_table(request->template->relid);
		if (table == NULL || guard_index_admits(&table->guards, request->guard))
			return;
		LWLockRelease(&database->lock);
	}
}

/* Let a new filter keep its source, so that a worker can resolve it again. */
static void
attach_source(Subscription *sub, const Resolving *resolving)
{
	const Source *source = &resolving->source;
	QueryMember *member;

	member_attach(sub,
				  &(SelectSource){.text = pstrdup(source->filter != NULL ? source->filter : ""),
								  .params = source->params,
								  .role = resolving->request.template->subscriber,
								  .settings = resolving->resolution.settings,
								  .claims = source->claims,
								  .names = source->names,
								  .frozen = source->frozen,
								  .renewable = resolving->resolution.renewable});
	member = subscription_member(sub);
	member_set_state(member, true, false);
	member->needs_run = resolving->resolution.can_change;
	member->state = (FilterState){resolving->digest, GetCurrentTransactionStartTimestamp()};
	if (!resolving->options.initial)
		member->standing = PREDICATE_NEW;
}

/*
 * Give a pending filter an "inert" dependency on each table that it has read.  That accepts no row,
 * but has the decoder keep the table's changes in the history, so that the filter's first run can
 * undo them.
 */
void
resolve_add_inert(Subscription *sub, const Resolving *resolving)
{
	List *reads = resolving->resolution.reads;
	QueryMember *member = subscription_member(sub);
	DependencySet *set;

	member->inert = shmem_alloc0(ACCOUNT_SUBSCRIPTIONS, dependency_set_size(list_length(reads)));
	set = shmem_address(member->inert);
	set->count = list_length(reads);
	foreach_ptr(const Read, table_read, reads)
	{
		Read none = *table_read;
		Resolving *dependency;

		none.conditions = list_make1(makeBoolConst(false, false));
		dependency = resolve_dependency(&none, subscription_channel(sub), USES_CONSTRAINTS);
		resolve_guard_and_lock(dependency);
		set->items[foreach_current_index(table_read)] =
			(QueryDependency){registry_add(&dependency->request)->self, .relid = none.relid};
		LWLockRelease(&database->lock);
	}
}

/*
 * Add a resolved subscription to the registry, as pending, and return it.  The command that this
 * adds to the transaction's list activates the subscription at commit, or removes it at abort.
 */
Subscription *
resolve_register(Resolving *resolving)
{
	uint64 settings = premises_settings_digest(resolving->resolution.premises);
	Subscription *sub;

	resolving->request.filter = resolving->source.filter;
	resolving->request.params = resolving->source.params;

	command_list_reserve();
	resolve_guard_and_lock(resolving);
	sub = registry_add(&resolving->request);
	command_list_add(COMMAND_SUBSCRIBE, sub->id, InvalidDsaPointer);
	if (source_needs_member(&resolving->resolution))
	{
		attach_source(sub, resolving);
		subscription_member(sub)->settings = settings;
	}
	LWLockRelease(&database->lock);
	if (resolving->resolution.can_change && !resolving->options.initial)
		resolve_add_inert(sub, resolving);
	return sub;
}

/* Run resolve_as()'s body read-only, with the subscriber's role and settings, under a timer. */
static void
run_as_subscriber(void *arg)
{
	const SubscriberCall *call = arg;
	int level = claims_assume(call->claims, call->subscriber);

	XactReadOnly = true;
	sandbox_start_filter_clock();
	call->body(call->arg);
	PortalHashTableDeleteAll();
	sandbox_stop_clock();
	claims_resign(level);
}

/*
 * True if the error has the SQLSTATE of a refused lock or of a lack of resources, but was not
 * raised by the server itself.  Callers retry after such errors, and a function in a procedural
 * language could raise one on every try.
 */
bool
resolve_error_is_mimicked(const ErrorData *error)
{
	return error != NULL && strcmp(error->domain, PG_TEXTDOMAIN("postgres")) != 0 &&
		   (resolve_was_locked_out((Failure){.sqlerrcode = error->sqlerrcode}) ||
			ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_INSUFFICIENT_RESOURCES);
}

/*
 * In a worker, run the body as the subscriber, with the subscriber's saved settings ("claims").  A
 * subtransaction contains any error, which is returned as the Failure.
 */
Failure
resolve_as(Oid subscriber, List *claims, SandboxBody body, void *arg)
{
	Attempt attempt =
		attempt_run(run_as_subscriber, &(SubscriberCall){subscriber, claims, body, arg});
	bool timed_out;

	/*
	 * Nothing of one subscriber's may be left for the next to find.  That includes a function's
	 * cached plan, which holds what its names meant to the subscriber, and what IMMUTABLE functions
	 * computed from the subscriber's settings.
	 */
	claims_forget();
	DropAllPreparedStatements();
	ResetPlanCache();
	LockReleaseSession(USER_LOCKMETHOD);
	timed_out = sandbox_clear_clock();
	attempt_finish(&attempt);
	if (resolve_error_is_mimicked(attempt.error))
		attempt.error->sqlerrcode = ERRCODE_RAISE_EXCEPTION;
	return sandbox_failure(attempt.error, timed_out);
}
