/*
 * query_schedule.c
 *	  The decoder's record of which queries share a run, and of when each is to be run.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/settings.h"
#include "live/decoder/behind.h"
#include "live/decoder/compiled.h"
#include "live/decoder/query_log.h"
#include "live/decoder/query_schedule.h"
#include "live/decoder/staging.h"
#include "live/filter/claims.h"
#include "live/subscription/lifecycle.h"
#include "live/subscription/registry.h"

uint64 query_redefinitions;
uint64 query_catalog_changed_at;
uint64 query_inherited_cuts;

/* The queries that have lost their last member, in TopMemoryContext. */
static List *abandoned;

static LiveQuery *
timer_query(const pairingheap_node *node)
{
	return pairingheap_container(LiveQuery, timer, unconstify(pairingheap_node *, node));
}

/* Order timers so that the earliest is the heap's first. */
static int
compare_timers(const pairingheap_node *a, const pairingheap_node *b, void *arg)
{
	return timestamptz_cmp_internal(timer_query(b)->wake_at, timer_query(a)->wake_at);
}

/* The queries whose wake_at is finite. */
static pairingheap timers = {compare_timers};

static void
set_timer(LiveQuery *query, TimestampTz wake_at)
{
	if (query->wake_at == wake_at)
		return;
	if (!TIMESTAMP_IS_NOEND(query->wake_at))
		pairingheap_remove(&timers, &query->timer);
	query->wake_at = wake_at;
	if (!TIMESTAMP_IS_NOEND(wake_at))
		pairingheap_add(&timers, &query->timer);
}

/* Have query_free_abandoned() look at a query.  A change that is being routed may still use it. */
static void
abandon(LiveQuery *query)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	if (!query->abandoned)
		abandoned = lappend(abandoned, query);
	query->abandoned = true;
	MemoryContextSwitchTo(caller);
}

/*
 * Put a query where its state says that it belongs: in one of its channel's lists, among the
 * timers, or nowhere.  This must follow each change to that state.
 */
void
query_schedule(LiveQuery *query)
{
	Channel *channel = live_query_channel(query);
	Lane lane = query->pace > 0 ? LANE_PACED : LANE_COMMON;
	bool any_member = query->members.count > 0;
	bool any_newcomer = query->members.count > query->nholders;
	bool holds = query->stale && query->nholders > 0 && lane == LANE_COMMON && !query->lagging;
	TimestampTz wake_at = any_member && !query->stale && !query->running ? query->due_at : DT_NOEND;
	RunList list = RUN_NOWHERE;

	AssertDecoder();
	if (any_member && !query->running && (query->stale || any_newcomer))
	{
		/* A pace does not keep a newcomer from its first rows. */
		if (query->not_before != 0 && (!any_newcomer || query->blocked_since != 0) &&
			query->not_before > GetCurrentTimestamp())
			wake_at = Min(wake_at, query->not_before);
		else
			list = lane == LANE_PACED ? RUN_PACED : holds ? RUN_HOLDING : RUN_WAITING;
	}
	if (query->is_filter)
		behind_update(query);
	set_timer(query, wake_at);
	live_query_set_list(query, list, holds);
	if ((holds || list != RUN_NOWHERE) && channel->refresh.pending_since[lane] == 0)
		channel_set_pending(channel, lane, database->cuts + 1);

	if (query->nholders == 0 && !query->running)
		live_query_set_baseline(query, InvalidDsaPointer);
	if (!any_member && !query->running)
		abandon(query);
}

/* Can a member share a query that has its terms?  One that holds rows needs the same baseline. */
static bool
may_join(const QueryMember *member, const LiveQuery *query)
{
	return !member->holds_rows ||
		   (!query->running &&
			(query->nholders == 0 ||
			 baseline_equal(shmem_address(member->baseline), shmem_address(query->baseline))));
}

/* Set the terms of a member's query.  They have only those of its claims that the query reads. */
static void
set_shared_terms(QueryTerms *terms, const QueryMember *member)
{
	SelectSource readable = {
		.claims = claims_restrict(terms_read_strings(&member->terms, TERMS_CLAIMS),
								  terms_read_strings(&member->terms, TERMS_SETTINGS))};

	terms_update(terms, &member->terms);
	terms_set(terms, TERMS_CLAIMS, &readable);
}

/* Put a member in a query that it can share, or else in a new one. */
static void
find_query(QueryMember *member)
{
	const Subscription *sub = shmem_address(member->sub);
	dsa_pointer channel = sub->channel;
	bool is_filter = !subscription_is_query(sub);
	QueryTerms terms = {0};
	LiveQuery *query = NULL;

	if (is_filter)
		terms_update(&terms, &member->terms);
	else
		set_shared_terms(&terms, member);
	foreach_ptr(LiveQuery, known, is_filter ? NIL : live_query_find(channel, &terms))
		if (query == NULL && may_join(member, known))
			query = known;
	if (query == NULL)
	{
		query = live_query_make(channel, &terms, is_filter);
		query->dependencies = member->inert;
		member->inert = InvalidDsaPointer;
		query->slow = member->slow;
		query->pace = Max(query->pace, member->slow ? (int64) setting_filter_timeout * 1000 : 0);
	}
	terms_clear(&terms);

	/* The rows that the member brings are those of other terms, or of an earlier time. */
	query->stale |= member->holds_rows && !is_filter;
	member_join(member, query);
	query_schedule(query);
}

/*
 * Note that a member's rows will not follow from a run that is under way.  That run's cut then
 * cannot be a boundary.
 */
static void
disturb(QueryMember *member)
{
	((LiveQuery *) shmem_address(member->query))->disturbed_at = database->cuts;
}

/* Take a member out of its query.  That may release a boundary which no refresh will now bring. */
static void
leave_query(QueryMember *member)
{
	LiveQuery *query = shmem_address(member->query);

	member_leave(member);
	query_schedule(query);
	if (live_query_channel(query)->refresh.boundary_owed)
		staging_touch(live_query_channel(query));
}

/* Begin to serve a subscription, unless an earlier decoder has. */
void
query_admit(Subscription *sub)
{
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if (!DsaPointerIsValid(subscription_member(sub)->query))
		find_query(subscription_member(sub));
	LWLockRelease(&database->lock);
}

/* Have all its rows sent to a subscription that is new, or has been reset. */
void
query_await_load(Subscription *sub)
{
	QueryMember *member = subscription_member(sub);

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if (DsaPointerIsValid(member->query) && member->holds_rows)
		disturb(member);
	member_set_state(member, false, true);
	member->state.behind_lsn = InvalidXLogRecPtr;
	baseline_assign(&member->baseline, InvalidDsaPointer);
	member->joined_at = database->cuts;
	if (DsaPointerIsValid(member->query))
		query_schedule(shmem_address(member->query));
	LWLockRelease(&database->lock);
}

/* Change a subscription's terms.  Unless it owes a "ready" afterwards, the caller sends one. */
void
query_alter(Subscription *sub, const QueryTerms *changes)
{
	QueryMember *member = subscription_member(sub);
	LiveQuery *query = shmem_address(member->query);
	QueryTerms terms = {0};

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	terms_update(&member->terms, changes);
	member_weigh(member);
	set_shared_terms(&terms, member);
	if (query == NULL)
		member_set_state(member, member->holds_rows, true);
	else if (memcmp(&terms, &query->terms, sizeof(terms)) != 0)
	{
		disturb(member);
		leave_query(member);
		member_set_state(member, member->holds_rows, true);
		find_query(member);
	}
	else if (member->slow)
	{
		/* "ready" revokes "paced", so it must come from a refresh, which says that again. */
		member_set_state(member, member->holds_rows, true);
		query->stale = true;
		query_schedule(query);
	}
	terms_clear(&terms);
	LWLockRelease(&database->lock);
}

/* Stop serving a subscription that is ending. */
void
query_dismiss(Subscription *sub)
{
	QueryMember *member = subscription_member(sub);

	if (!DsaPointerIsValid(member->query))
		return;
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if (sub->remover != REMOVER_COMMITTED)
		disturb(member);
	leave_query(member);
	LWLockRelease(&database->lock);
}

/* Take the member away from a plain filter that has been lent one, if it is live again. */
void
query_take_member_back(LiveQuery *query)
{
	Subscription *sub = live_query_filter(query);

	if (sub == NULL || !subscription_member(sub)->is_lent || sub->state != SUBSCRIPTION_LIVE ||
		subscription_template(sub)->kind != TEMPLATE_FIXED || query->slow)
		return;
	leave_query(subscription_member(sub));
	member_free(sub);
}

/* Sort a query's members into queries anew, after the list of settings that it reads has grown. */
void
query_regroup(LiveQuery *query)
{
	List *members = NIL;

	shared_list_foreach(pointer, &query->members)
		members = lappend(members, shmem_address(pointer));
	foreach_ptr(QueryMember, member, members)
	{
		leave_query(member);
		find_query(member);
	}
}

/* If another query has come to have the same terms and rows as this one, let them share runs. */
void
query_merge(LiveQuery *query)
{
	foreach_ptr(LiveQuery, other,
				query->nholders > 0 ? live_query_find(query->channel, &query->terms) : NIL)
	{
		LiveQuery *from = query->members.count <= other->members.count ? query : other;
		LiveQuery *into = from == query ? other : query;

		if (other == query || other->running || other->nholders == 0 ||
			other->pace != query->pace || other->lagging != query->lagging ||
			!baseline_equal(shmem_address(other->baseline), shmem_address(query->baseline)))
			continue;
		into->stale |= from->stale;
		shared_list_foreach(pointer, &from->members)
		{
			member_leave(shmem_address(pointer));
			member_join(shmem_address(pointer), into);
		}
		query_schedule(from);
		query_schedule(into);
		return;
	}
}

/* Make a query stale, because of a change that has been offered to its log. */
void
query_make_stale(LiveQuery *query)
{
	if (query->stale)
		return;
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	query->stale = true;
	query_schedule(query);
	LWLockRelease(&database->lock);
}

/*
 * Note that the catalog has changed for a query, or that the filter of one of its dependencies has
 * failed.  A run that is under way is then of no use.  The caller goes on to make the query stale.
 */
void
query_note_redefinition(LiveQuery *query, bool has_failed)
{
	query->redefined_at = database->cuts;
	if (query->is_filter)
		behind_note_redefinition(query);
	query->coarse |= has_failed;
	query->uncountable = false;
	if (DsaPointerIsValid(query->dependencies))
		((DependencySet *) shmem_address(query->dependencies))->inputs = 0;
	query_redefinitions += !has_failed;
}

/* Stop routing to the dependencies in a set, if there is one, and free them with the set. */
void
query_release_dependencies(dsa_pointer *pointer)
{
	const DependencySet *set = shmem_address(*pointer);

	HOLD_INTERRUPTS();
	for (int i = 0; set != NULL && i < set->count; i++)
		if (DsaPointerIsValid(set->items[i].sub) &&
			subscription_is_active(shmem_address(set->items[i].sub)))
			compiled_release(shmem_address(set->items[i].sub));
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	registry_remove_set(pointer);
	LWLockRelease(&database->lock);
	RESUME_INTERRUPTS();
}

/* Free the queries that have no members.  This is done between transactions. */
void
query_free_abandoned(void)
{
	foreach_ptr(LiveQuery, query, abandoned)
	{
		query->abandoned = false;
		if (query->members.count > 0 || query->running)
			continue;
		query_log_stop(query);
		query_release_dependencies(&query->dependencies);
		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		live_query_free(query);
		LWLockRelease(&database->lock);
	}
	list_free(abandoned);
	abandoned = NIL;
}

/*
 * Remove the dependencies in a set, or leave them to be inert; see resolve_add_inert().  The set
 * stays, since a worker may be reading it.
 */
static void
disable_set(DependencySet *set, bool as_inert)
{
	for (int i = 0; set != NULL && i < set->count; i++)
	{
		Subscription *dependency = shmem_address(set->items[i].sub);

		if (dependency != NULL && as_inert)
			subscription_transition(dependency, SUBSCRIPTION_PENDING);
		else if (dependency != NULL)
		{
			registry_remove(dependency);
			set->items[i].sub = InvalidDsaPointer;
		}
		set->items[i].digest = set->inputs = 0;
	}
}

/*
 * Have an earlier decoder's batch delivered as if no task had been tried.  If a worker may still be
 * running it, either that worker or the next has to hand it back.
 */
static void
take_batch_back(Batch *batch)
{
	if (batch->state == BATCH_RUNNING)
	{
		(void) request_raise(&database->jobs[lane_job(batch->lane)].request);
		return;
	}
	batch->state = BATCH_DONE;
	for (int i = 0; i < batch->ntasks; i++)
	{
		batch_clear_outcome(&batch->tasks[i]);
		batch->tasks[i].result = RUN_SKIPPED;
	}
}

/* Note what a filter is about to lose.  takeover_begin_routing() makes up for it. */
static void
take_filter_over(LiveQuery *query)
{
	const Subscription *sub = live_query_filter(query);
	const DependencySet *set = shmem_address(query->dependencies);

	if (sub != NULL)
		subscription_member(sub)->needs_run |=
			(set != NULL && set->count > 0) || !TIMESTAMP_IS_NOEND(query->due_at);
	query->due_at = DT_NOEND;
	query->behind = (Behind){0};

	/* The history is built anew, and where an alteration lies in it is not known. */
	if (sub != NULL && subscription_member(sub)->altered_for != 0)
		query->behind.outdating = (Outdating){true, PG_INT64_MAX, PG_INT64_MAX, PG_INT64_MAX};
}

/*
 * Take over the queries of an earlier decoder, before anything is compiled.  Each loses its
 * dependencies and is run once, and no run that began under that decoder is believed.
 */
void
query_start(void)
{
	query_redefinitions = shmem_next_serial() << 32;
	query_inherited_cuts = query_catalog_changed_at = compiled_commit_at = database->cuts;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	for (Lane lane = 0; lane < NUM_LANES; lane++)
	{
		Batch *batch = shmem_address(database->batches[lane]);

		if (batch != NULL)
			take_batch_back(batch);
	}
	shared_map_foreach(entry, &database->queries)
	{
		LiveQuery *query = shmem_address(entry->value);

		if (query->is_filter)
			take_filter_over(query);
		disable_set(shmem_address(query->dependencies), query->is_filter);
		query->stale = !query->is_filter;
		query->abandoned = query->logging = false;
		query->log = NULL;
		query->redefined_at = database->cuts;
		query->wake_at = DT_NOEND;
		query_schedule(query);
	}
	LWLockRelease(&database->lock);
}

/* When query_fire_timers() will next have something to do, or DT_NOEND. */
TimestampTz
query_next_timer(void)
{
	return pairingheap_is_empty(&timers) ? DT_NOEND
										 : timer_query(pairingheap_first(&timers))->wake_at;
}

/*
 * Make stale the queries whose time has come, and list those that have waited long enough.  Returns
 * the LiveQueries of the filters whose time has come, which the caller must make stale.
 */
List *
query_fire_timers(TimestampTz now)
{
	List *filters = NIL;

	while (query_next_timer() <= now)
	{
		LiveQuery *query = timer_query(pairingheap_first(&timers));

		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		if (query->is_filter && query->due_at <= now)
		{
			filters = lappend(filters, query);
			query->due_at = DT_NOEND;
		}
		query->stale |= query->due_at <= now;
		if (query->not_before <= now)
			query->not_before = 0;
		query_schedule(query);
		LWLockRelease(&database->lock);
	}
	return filters;
}
