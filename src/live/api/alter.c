/*
 * alter.c
 *	  The SQL function alter_subscription().
 *
 * It runs in a backend, checks the new terms there so that mistakes are reported at once, and adds
 * a command that the decoder applies when it reads the commit.  A worker sends the differences.
 *
 * A query's parameters and claims are altered apart.  A filter's frozen values follow from both, so
 * its alteration replaces all three, and must start from the one before it.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "fmgr.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

#include "base/lock.h"
#include "base/sqlcall.h"
#include "live/api/manage.h"
#include "live/channel/room.h"
#include "live/durable/record.h"
#include "live/filter/claims.h"
#include "live/filter/claims_assume.h"
#include "live/filter/objects.h"
#include "live/query/trial_run.h"
#include "live/subscription/live_query.h"

/* The positions of the arguments. */
enum
{
	ARG_SUBSCRIPTION,
	ARG_PARAMS,
	ARG_EXPIRES_AT,
	ARG_CLAIMS
};

/* One call of alter_subscription(). */
typedef struct AlterCall
{
	SubscriptionHandle handle;
	bool sets_params;
	List *params;
	bool takes_claims;
	const TimestampTz *expires_at; /* NULL if the expiry stays */
} AlterCall;

PG_FUNCTION_INFO_V1(pushidx_alter_subscription);

/* Return the subscription, or raise an error if it has ended.  The caller holds Database.lock. */
static const Subscription *
find_subscription(const AlterCall *call)
{
	const Subscription *sub = registry_find(call->handle.id);

	if (sub == NULL)
		manage_report_missing(call->handle.id);
	return sub;
}

/* Add the command, which replaces a set of the terms' parts with the source's. */
static void
add_command(const AlterCall *call, const SelectSource *source, int parts)
{
	const SubscriptionHandle *handle = &call->handle;

	(void) command_list_add_alteration(handle->id, source, parts, call->expires_at);
	record_alteration(handle->channel, handle->id, source, parts, call->expires_at);

	LWLockAcquire(&database->lock, LW_SHARED);
	room_require(handle->channel->owner, 0, ROOM_GROWTH);
	LWLockRelease(&database->lock);
}

static void
alter_query(const AlterCall *call)
{
	SelectSource source;

	LWLockAcquire(&database->lock, LW_SHARED);
	source = member_read_source(find_subscription(call));
	LWLockRelease(&database->lock);

	if (call->sets_params)
	{
		trial_run_params(&source, call->params);
		source.params = call->params;
	}
	if (call->takes_claims)
		source.claims = claims_replace_custom(source.claims, claims_capture(true));
	add_command(call, &source,
				(call->sets_params ? TERMS_BIT(TERMS_PARAMS) : 0) |
					(call->takes_claims ? TERMS_BIT(TERMS_CLAIMS) : 0));
}

/*
 * Return a filter's terms as its last alteration has left them, with LOCK_ALTERATION held.  If that
 * alteration's transaction is still running, wait for it, as an UPDATE does for a row.  So the lock
 * need not be kept until the commit, and one transaction can alter any number of filters.
 */
static SelectSource
lock_latest_terms(const AlterCall *call)
{
	int64 id = call->handle.id;
	TransactionId own = GetTopTransactionId();
	TransactionId ended = InvalidTransactionId;

	for (;;)
	{
		const Alteration *last;
		SelectSource terms;
		TransactionId xid;

		lock_acquire(LOCK_ALTERATION, id);
		LWLockAcquire(&database->lock, LW_SHARED);
		terms = member_read_source(find_subscription(call));
		if ((last = command_find_alteration(id)) != NULL)
			terms_read_alterable(&last->terms, &terms);
		xid = last != NULL ? last->xid : InvalidTransactionId;
		LWLockRelease(&database->lock);
		if (!TransactionIdIsValid(xid) || xid == own || xid == ended)
			return terms;

		/* A transaction that aborts frees its alterations before it releases its locks. */
		lock_release(LOCK_ALTERATION, id);
		XactLockTableWait(xid, NULL, NULL, XLTW_None);
		ended = xid;
	}
}

/* Raise an error unless the channel's owner has room and quota for the new predicate. */
static void
check_limits(const AlterCall *call, Resolving *resolving)
{
	Oid owner = call->handle.channel->owner;

	resolve_guard_and_lock(resolving);
	if (guard_is_scan(resolving->request.guard) && !find_subscription(call)->scan)
		registry_check_scan_quota(owner);
	room_require(owner, resolving->request.constants->len + sizeof(QueryMember) + sizeof(LiveQuery),
				 ROOM_GROWTH);
	LWLockRelease(&database->lock);
}

/*
 * Put the new parameters, claims and frozen values in a filter's terms.  The filter is resolved as
 * the worker will resolve it, but only to raise the errors.
 */
static void
make_terms(const AlterCall *call, SelectSource *terms, Relation rel, const TableInfo *table)
{
	const Template *template = call->handle.template;
	Resolving resolving = {.request.channel = call->handle.channel,
						   .options = template_options(template)};
	Source *source = &resolving.source;
	int level;

	*source = terms_filter_source(terms, template);
	if (call->takes_claims && claims_are_complete(source->claims))
		source->claims = claims_replace_custom(source->claims, claims_capture(true));

	level = claims_assume_in_session(source->claims);
	source_alter(source, rel, call->sets_params ? call->params : terms->params, call->takes_claims);
	resolve_source(&resolving, rel, table);
	check_limits(call, &resolving);
	AtEOXact_GUC(false, level);

	terms->params = source->params;
	terms->frozen = source->frozen;
	terms->renewable = source->renewable;
	terms->claims =
		channel_is_durable(call->handle.channel)
			? objects_add_notes(objects_remove_notes(source->claims), resolving.resolution.premises)
			: source->claims;
}

static void
alter_filter(const AlterCall *call)
{
	Relation rel;
	const TableInfo *table = resolve_open_table(call->handle.template->relid, &rel);
	SelectSource terms = lock_latest_terms(call);

	/* A filter that has kept no names has no parameters, and reads no claims. */
	if (terms.names == NIL && call->params != NIL)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("wrong number of parameters for the filter"),
						errdetail("It uses 0, and params has %d.", list_length(call->params)),
						errhint("Give one element of params for each $n.")));
	if (terms.names == NIL)
		add_command(call, NULL, 0);
	else
	{
		make_terms(call, &terms, rel, table);
		add_command(call, &terms,
					TERMS_BIT(TERMS_PARAMS) | TERMS_BIT(TERMS_CLAIMS) | TERMS_BIT(TERMS_FROZEN));
	}
	lock_release(LOCK_ALTERATION, call->handle.id);
	relation_close(rel, NoLock);
}

/* alter_subscription(subscription, params, expires_at, claims) */
Datum
pushidx_alter_subscription(PG_FUNCTION_ARGS)
{
	AlterCall call = {manage_open(fcinfo, COMMAND_ALTER), !PG_ARGISNULL(ARG_PARAMS)};
	TimestampTz expires_at = PG_GETARG_TIMESTAMPTZ(ARG_EXPIRES_AT);

	arg_require(fcinfo, ARG_CLAIMS, "claims");
	call.params = arg_strings(fcinfo, ARG_PARAMS, "params");
	call.takes_claims = PG_GETARG_BOOL(ARG_CLAIMS);
	call.expires_at = PG_ARGISNULL(ARG_EXPIRES_AT) ? NULL : &expires_at;

	if (!call.sets_params && !call.takes_claims)
		add_command(&call, NULL, 0);
	else if (call.handle.template->kind == TEMPLATE_QUERY)
		alter_query(&call);
	else
		alter_filter(&call);
	PG_RETURN_VOID();
}
