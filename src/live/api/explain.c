/*
 * explain.c
 *	  The SQL function explain_subscription(), which lists what wakes a subscription.
 *
 * It runs in a backend, and copies what it needs under Database.lock.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/rls.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/sqlcall.h"
#include "live/api/manage.h"
#include "live/channel/await.h"
#include "live/channel/session.h"
#include "live/durable/recover.h"
#include "live/guard/label.h"
#include "live/subscription/enter.h"
#include "live/subscription/live_query.h"
#include "live/subscription/registry.h"

/* A copy of what is shown of a filter or of a dependency. */
typedef struct Waker
{
	Template *template;
	char *guard;
} Waker;

/* All that is copied of one subscription. */
typedef struct Explanation
{
	dsa_pointer channel;
	Oid owner;
	Oid subscriber;
	bool is_unready; /* is the run yet to come that shows its dependencies? */
	List *wakers;
} Explanation;

PG_FUNCTION_INFO_V1(pushidx_explain_subscription);

static void
add_waker(Explanation *explanation, const Subscription *sub)
{
	Waker *waker = palloc(sizeof(Waker));

	*waker = (Waker){template_copy(subscription_template(sub)), subscription_guard_text(sub)};
	explanation->wakers = lappend(explanation->wakers, waker);
}

/* Copy what wakes a subscription.  Raises an error if this session sees none with this id. */
static Explanation
explain(int64 id)
{
	Explanation explanation = {0};
	const Subscription *sub;

	LWLockAcquire(&database->lock, LW_SHARED);
	if ((sub = registry_find(id)) != NULL && subscription_is_visible(sub))
		explanation = (Explanation){sub->channel, subscription_channel(sub)->owner,
									subscription_template(sub)->subscriber};
	if (DsaPointerIsValid(explanation.channel))
	{
		const LiveQuery *query = subscription_query(sub);
		const DependencySet *set = query != NULL ? shmem_address(query->dependencies) : NULL;

		if (!subscription_is_query(sub))
			add_waker(&explanation, sub);
		explanation.is_unready =
			sub->maker == 0 &&
			(subscription_is_query(sub) ? set == NULL
										: query != NULL && subscription_member(sub)->needs_run);
		for (int i = 0; set != NULL && i < set->count; i++)
			if (DsaPointerIsValid(set->items[i].sub))
				add_waker(&explanation, shmem_address(set->items[i].sub));
	}
	LWLockRelease(&database->lock);
	if (!DsaPointerIsValid(explanation.channel))
		manage_report_missing(id);
	return explanation;
}

/*
 * Could a dependency's guard have a value from a row that the subscriber may not read?  It could if
 * any table was read with another role's privileges, or has a policy.
 */
static bool
may_have_hidden_values(const Explanation *explanation)
{
	foreach_ptr(const Waker, waker, explanation->wakers)
		if (waker->template->subscriber != explanation->subscriber ||
			check_enable_rls(waker->template->relid, explanation->subscriber, true) == RLS_ENABLED)
			return true;
	return false;
}

/* If a part of a filter or of its policies is a cached function, say what would cost less. */
static void
give_advice(CachedPart cached)
{
	const char *detail = "It is evaluated again for all the values that its columns have in the "
						 "table, whenever what it read changes or a row has a new value.";

	if (cached.kind == CACHED_FUNCTION)
		ereport(
			NOTICE,
			(errmsg("function %s is called for each distinct argument",
					format_procedure(cached.function)),
			 errdetail("%s", detail),
			 errhint(
				 "Give it LANGUAGE sql and a body of the form SELECT EXISTS (SELECT FROM ... WHERE column = argument "
				 "AND ...).  Or have a function in any language return the allowed values, and write column IN (SELECT function()) in place of the call.")));
	else if (cached.kind == CACHED_SUBQUERY)
		ereport(
			NOTICE,
			(errmsg("a subquery is run for each distinct value that it takes from the row"),
			 errdetail("%s", detail),
			 errhint("Write it as column IN (SELECT ...), or as an EXISTS that is tied to the row "
					 "by one equality, without grouping or OFFSET.")));
	else if (cached.kind == CACHED_EXPRESSION)
		ereport(NOTICE, (errmsg("a condition is not an immutable function of the row's columns"),
						 errdetail("%s", detail),
						 errhint("Name the columns rather than the whole row, and apply only "
								 "IMMUTABLE functions to them.")));
}

/*
 * explain_subscription(subscription): a row for the filter, if it is one, and for each dependency.
 */
Datum
pushidx_explain_subscription(PG_FUNCTION_ARGS)
{
	Explanation explanation;
	bool conceal;
	Job late;

	live_enter();
	arg_require(fcinfo, 0, "subscription");
	recover_await_briefly();
	live_await_own_commands();
	if ((explanation = explain(PG_GETARG_INT64(0))).is_unready)
	{
		(void) await_jobs(TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DECODER_PATIENCE_MS),
						  &late);
		explanation = explain(PG_GETARG_INT64(0));
	}
	if (!session_may_manage(explanation.channel, explanation.owner))
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("permission denied for subscription " INT64_FORMAT, PG_GETARG_INT64(0)),
				 errhint("Explain it as a role with the privileges of its channel's owner.")));

	InitMaterializedSRF(fcinfo, 0);
	conceal = may_have_hidden_values(&explanation);
	foreach_ptr(const Waker, waker, explanation.wakers)
	{
		const Template *template = waker->template;
		char kind = get_rel_relkind(template->relid);
		ResultRow row = {0};

		give_advice(template->cached);
		if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE)
			continue;
		result_add(&row, ObjectIdGetDatum(template->relid));
		result_add_string(&row, conceal && template->kind == TEMPLATE_DEPENDENCY
									? label_conceal(waker->guard)
									: waker->guard);
		result_add_strings(
			&row, table_column_names(template->relid,
									 template->kind == TEMPLATE_DEPENDENCY
										 ? template_columns(template, USE_ANY)
										 : template_columns_read(
											   template, table_describe_cached(template->relid))));
		result_emit(fcinfo, &row);
	}
	return (Datum) 0;
}
