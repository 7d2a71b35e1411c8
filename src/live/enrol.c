/*
 * enrol.c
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
#include "base/occasion.h"
#include "base/settings.h"
#include "filter/catalog.h"
#include "filter/claims.h"
#include "filter/filter.h"
#include "filter/premise.h"
#include "filter/reads.h"
#include "filter/tree.h"
#include "live/batch.h"
#include "live/enrol.h"
#include "live/renewal.h"
#include "live/watch.h"

/* The arguments of enrol_as(). */
typedef struct Errand
{
	Oid subscriber;
	List *claims;
	SandboxBody body;
	void *arg;
} Errand;

const TableInfo *
enrol_open(Oid relid, Relation *rel)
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
	if ((attempt = digest_add(occasion_now(), hash_mix(relid))) != watched)
		watch_require(relid);
	watched = attempt;
	problem_raise(table->problem);
	return table;
}

static void
build(Enrolment *enrolment, const TableInfo *table, Node *tree)
{
	SubscriptionRequest *request = &enrolment->request;

	enrolment->table = table;
	request->constants = makeStringInfo();
	request->template = template_build(table, tree, &enrolment->options, request->constants);
	problem_raise(template_check(request->template, table));

	enrolment->template_digest = request->template->stored_digest;

	/* Stored bound values are text too, whose meaning can change with their type. */
	if (enrolment->options.bind_on != 0)
		enrolment->template_digest += table->columns[enrolment->options.bind_on - 1].digest;
	enrolment->digest = digest_add_bytes(enrolment->template_digest, request->constants->data,
										 request->constants->len);
}

static Enrolment *
prepare_sentinel(const Read *read, Channel *channel)
{
	Enrolment *sentinel = palloc0(sizeof(Enrolment));
	Relation rel;
	const TableInfo *table = table_lock(read->relid, &rel);

	relation_close(rel, NoLock);
	if (table->is_view)
		sentinel->guarded = makeBoolConst(false, false);
	else
	{
		problem_raise(table->problem);
		watch_require(read->relid);
		sentinel->guarded = tree_simplify((Node *) make_orclause(read->conditions), false);
	}
	sentinel->request =
		(SubscriptionRequest){.channel = channel, .expires_at = DT_NOEND, .admitted = true};
	sentinel->options = (TemplateOptions){.all_columns = read->whole_row,
										  .split_on = read->columns,
										  .kind = TEMPLATE_SENTINEL,
										  .role = read->role,
										  .premises = read->premises};
	build(sentinel, table, sentinel->guarded);
	return sentinel;
}

static void
compile_filter(void *arg)
{
	const Enrolment *enrolment = arg;

	(void) filter_compile(enrolment->request.template, enrolment->table);
}

static void
try_compiling(Enrolment *enrolment)
{
	static uint64 passed;
	uint64 attempt = digest_add(occasion_now(), enrolment->template_digest);

	if (attempt != passed)
		sandbox_run_inline(compile_filter, enrolment);
	passed = attempt;
}

/* Guards are computed for every row, before any policy. */
static Node *
guarded_part(const Enrolment *enrolment)
{
	const Resolution *resolution = &enrolment->resolution;

	/* The keys of its bound values must stay the same when it is renewed. */
	if (resolution->renewable && enrolment->options.bind_on != 0)
		return makeBoolConst(true, false);
	if (resolution->policy == NULL)
		return resolution->filter;
	return (Node *) make_andclause(
		list_concat_copy(make_ands_implicit((Expr *) resolution->policy),
						 make_ands_implicit((Expr *) trust_discreet_part(resolution->filter))));
}

void
enrol_prepare(Enrolment *enrolment, Relation rel, const TableInfo *table)
{
	Resolution *resolution = &enrolment->resolution;
	TemplateOptions *options = &enrolment->options;
	ListCell *cell;

	enrolment->source.options = bms_union(options->payload, options->split_on);
	if (options->bind_on != 0)
		enrolment->source.options = bms_add_member(enrolment->source.options, options->bind_on);
	enrolment->source.nameless = strncmp(NameStr(enrolment->request.channel->name),
										 RULE_CHANNEL_PREFIX, strlen(RULE_CHANNEL_PREFIX)) == 0;

	*resolution = source_resolve(&enrolment->source, rel, table);
	options->kind = resolution->renewable ? TEMPLATE_RENEWABLE : TEMPLATE_FIXED;
	options->policy = resolution->policy;
	options->order = resolution->order;
	options->premises = resolution->premises;
	options->terms = resolution->terms;
	options->uses = resolution->uses;
	build(enrolment, table, resolution->filter);
	enrolment->guarded = guarded_part(enrolment);
	enrolment->sentinels = NIL;
	enrolment->sentinels_digest = 0;

	/* Raise now what the decoder would, such as a function that we may not execute. */
	if (enrolment->request.template->trust != TRUST_SAFE)
		try_compiling(enrolment);

	foreach(cell, resolution->reads)
	{
		Enrolment *sentinel = prepare_sentinel(lfirst(cell), enrolment->request.channel);

		enrolment->sentinels = lappend(enrolment->sentinels, sentinel);
		enrolment->sentinels_digest += sentinel->digest;
	}
	enrolment->digest += enrolment->sentinels_digest;
}

static void
replace_params(void *arg)
{
	Enrolment *enrolment = arg;

	enrolment->guarded =
		tree_replace_params(enrolment->resolution.filter, enrolment->source.params);
}

bool
enrol_repeat(Enrolment *enrolment, uint64 digest)
{
	StringInfo constants = enrolment->request.constants;
	int count;

	if (constants == NULL || enrolment->resolution.renewable || enrolment->source.frozen != NIL)
		return false;

	/* A parameter can name a text search object. */
	if (premises_include(enrolment->resolution.premises, PREMISE_SEARCH) ||
		premises_include(enrolment->resolution.premises, PREMISE_FOLDED_SEARCH))
		return false;
	sandbox_run_inline(replace_params, enrolment);
	resetStringInfo(constants);
	(void) tree_lift_constants(enrolment->guarded, constants, &count);
	enrolment->digest =
		digest_add_bytes(enrolment->template_digest, constants->data, constants->len);
	return enrolment->digest == digest;
}

/* Returns with the lock held, once the table has room for the shapes of the request's guard. */
static void
choose_guard_and_lock(Enrolment *enrolment)
{
	SubscriptionRequest *request = &enrolment->request;

	for (bool use_rations = true;; use_rations = false)
	{
		LiveTable *table;

		request->guard =
			guard_choose(enrolment->guarded, request->template, enrolment->table, use_rations);
		ladder_locate(registry_find_ladders, request->template->relid, request->guard->endpoints);
		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		table = registry_find_table(request->template->relid);
		if (table == NULL || guard_index_admits(&table->guards, request->guard))
			return;
		LWLockRelease(&database->lock);
	}
}

Subscription *
enrol_register(Enrolment *enrolment)
{
	Renewal renewal = {.digest = enrolment->digest,
					   .sentinels_digest = enrolment->sentinels_digest,
					   .epoch = enrolment->epoch,
					   .nsentinels = list_length(enrolment->sentinels)};
	StringInfoData source;
	Subscription *sub;
	ListCell *cell;

	if (enrolment->resolution.renewable)
	{
		initStringInfo(&source);
		source_pack(&enrolment->source, &source);
		renewal.settings =
			premises_settings_digest(enrolment->resolution.premises) + enrolment->settings_bias;
	}
	enrolment->request.filter = enrolment->source.filter;
	enrolment->request.params = enrolment->source.params;

	batch_reserve();
	choose_guard_and_lock(enrolment);
	sub = registry_add(&enrolment->request);
	batch_add(STEP_SUBSCRIBE, sub->id, InvalidDsaPointer);
	if (enrolment->resolution.renewable)
		renewal_attach(sub, &renewal, &source);
	LWLockRelease(&database->lock);

	foreach(cell, enrolment->sentinels)
	{
		Enrolment *sentinel = lfirst(cell);

		choose_guard_and_lock(sentinel);
		renewal_add_sentinel(sub, registry_add(&sentinel->request));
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
		   (enrol_was_locked_out((Failure){.sqlerrcode = error->sqlerrcode}) ||
			ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_INSUFFICIENT_RESOURCES);
}

Failure
enrol_as(Oid subscriber, List *claims, SandboxBody body, void *arg)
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
