/*
 * live_query.c
 *	  A query that is being kept current, and the subscriptions that are its members.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/pack.h"
#include "live/channel/room.h"
#include "live/subscription/live_query.h"
#include "shmem/database.h"

StaticAssertDecl(offsetof(LiveQuery, in_list) == CHANNEL_LINK_OFFSET,
				 "channels must find their link in a query");

static Channel *
member_channel(const QueryMember *member)
{
	return subscription_channel(shmem_address(member->sub));
}

static QueryMember *
make_member(Subscription *sub, const SelectSource *source)
{
	QueryMember *member;

	sub->member = shmem_alloc0(ACCOUNT_SUBSCRIPTIONS, sizeof(QueryMember));
	member = subscription_member(sub);
	member->sub = sub->self;
	for (TermsPart part = 0; part < NUM_TERMS_PARTS; part++)
		terms_set(&member->terms, part, source);
	member_weigh(member);
	return member;
}

/*
 * Give a new subscription its QueryMember.  Raises an error if the channel's owner has no room for
 * it, and the abort then removes the subscription.
 */
void
member_attach(Subscription *sub, const SelectSource *source)
{
	(void) make_member(sub, source);
	subscription_require_growth(sub, sizeof(LiveQuery));
}

/*
 * Return a copy of a subscription's terms.  A shared lock is enough.
 *
 * A filter whose source was not saved has no names, and cannot be resolved again.
 */
SelectSource
member_read_source(const Subscription *sub)
{
	SelectSource source = {.text = "", .role = subscription_template(sub)->subscriber};
	const char *next;

	if (subscription_member(sub) != NULL)
		return terms_read(&subscription_member(sub)->terms);
	if (!DsaPointerIsValid(sub->filter))
		return source;

	next = intern_data(shmem_address(sub->filter));
	source.text = pstrdup(next);
	source.params = subscription_params(sub);
	next += strlen(next) + 1;
	source.frozen = pack_next_strings(&next);
	if (!DsaPointerIsValid(subscription_claims(sub)))
		return source;

	next = intern_data(shmem_address(subscription_claims(sub)));
	source.names = pack_next_strings(&next);
	source.claims = pack_next_strings(&next);
	return source;
}

/* Give a plain filter a QueryMember, which it needs only until a worker has caught it up. */
void
member_lend(Subscription *sub)
{
	SelectSource source = member_read_source(sub);
	QueryMember *member = make_member(sub, &source);

	member->is_lent = true;
	member_set_state(member, true, false);
}

/* Bring a member's share of its channel's weight up to date with its terms. */
void
member_weigh(QueryMember *member)
{
	int64 weight = (int64) (sizeof(QueryMember) + sizeof(LiveQuery) + terms_size(&member->terms));

	member_channel(member)->weight += weight - member->weight;
	member->weight = weight;
}

/* Add a member's state to the counts of its query and channel, or take it out if "delta" is -1. */
static void
count_member(QueryMember *member, int delta)
{
	LiveQuery *query = shmem_address(member->query);

	AssertLockedExclusively();
	member_channel(member)->refresh.unready += member->owes_ready ? delta : 0;
	if (query == NULL || !member->holds_rows)
		return;
	query->nholders += delta;
	member->totals.runs -= delta * query->totals.runs;
	member->totals.time -= delta * query->totals.time;
}

/* Set QueryMember.holds_rows and QueryMember.owes_ready. */
void
member_set_state(QueryMember *member, bool holds_rows, bool owes_ready)
{
	count_member(member, -1);
	member->holds_rows = holds_rows;
	member->owes_ready = owes_ready;
	count_member(member, 1);
}

/* The runs that a member has had since it was first ready.  A shared lock is enough. */
RunTotals
member_totals(const QueryMember *member)
{
	const LiveQuery *query = shmem_address(member->query);

	if (query == NULL || !member->holds_rows)
		return member->totals;
	return (RunTotals){member->totals.runs + query->totals.runs,
					   member->totals.time + query->totals.time};
}

/* Add a member to a query.  If it holds rows, the query has the same, or has no holders yet. */
void
member_join(QueryMember *member, LiveQuery *query)
{
	count_member(member, -1);
	if (member->holds_rows && query->nholders == 0)
		live_query_set_baseline(query, member->baseline);
	baseline_assign(&member->baseline, InvalidDsaPointer);
	member->query = query->self;
	member->joined_at = database->cuts;
	shared_list_push_tail(&query->members, ((Subscription *) shmem_address(member->sub))->member);
	count_member(member, 1);
}

/* Take a member out of its query.  It keeps the baseline if it holds it. */
void
member_leave(QueryMember *member)
{
	LiveQuery *query = shmem_address(member->query);

	count_member(member, -1);
	if (member->holds_rows)
		baseline_assign(&member->baseline, query->baseline);
	shared_list_delete(&query->members, ((Subscription *) shmem_address(member->sub))->member);
	member->query = InvalidDsaPointer;
	count_member(member, 1);
}

/* Free the QueryMember, if there is one, of a subscription that needs it no more. */
void
member_free(Subscription *sub)
{
	QueryMember *member = subscription_member(sub);

	if (member == NULL)
		return;
	if (DsaPointerIsValid(member->query))
		member_leave(member);
	count_member(member, -1);
	baseline_assign(&member->baseline, InvalidDsaPointer);
	terms_clear(&member->terms);
	subscription_channel(sub)->weight -= member->weight;
	shmem_free(ACCOUNT_SUBSCRIPTIONS, sub->member, sizeof(QueryMember));
	sub->member = InvalidDsaPointer;
}

/* The key of a query in Database.queries. */
static uint64
hash_query(dsa_pointer channel, const QueryTerms *terms)
{
	return hash_bytes_extended((const unsigned char *) terms, sizeof(QueryTerms), channel);
}

/*
 * Likewise for a query that exists.  A filter's is never looked up, and many can have one's terms.
 */
static uint64
key_of(const LiveQuery *query)
{
	return query->is_filter ? hash_mix(query->self) : hash_query(query->channel, &query->terms);
}

/* List a channel's LiveQueries that have these terms.  They differ in their baselines. */
List *
live_query_find(dsa_pointer channel, const QueryTerms *terms)
{
	List *found = NIL;

	for (SharedMapEntry *entry = shared_map_find(&database->queries, hash_query(channel, terms));
		 entry != NULL; entry = shared_map_find_next(&database->queries, entry))
	{
		LiveQuery *query = shmem_address(entry->value);

		if (!query->is_filter && query->channel == channel &&
			memcmp(&query->terms, terms, sizeof(QueryTerms)) == 0)
			found = lappend(found, query);
	}
	return found;
}

/* Make a query that has no members yet. */
LiveQuery *
live_query_make(dsa_pointer channel, const QueryTerms *terms, bool is_filter)
{
	dsa_pointer pointer;
	LiveQuery *query;

	shared_map_reserve(&database->queries, 1);
	pointer = shmem_alloc(ACCOUNT_SUBSCRIPTIONS, sizeof(LiveQuery));
	query = shmem_address(pointer);
	*query = (LiveQuery){.self = pointer,
						 .channel = channel,
						 .is_filter = is_filter,
						 .pace = terms_pace(terms),
						 .list = RUN_NOWHERE,
						 .due_at = DT_NOEND,
						 .wake_at = DT_NOEND};
	shared_list_init(&query->members, offsetof(QueryMember, link));
	terms_update(&query->terms, terms);
	shared_map_insert(&database->queries, key_of(query), pointer);
	return query;
}

/* Change some parts of the terms, in a query and in all its members. */
void
live_query_update_terms(LiveQuery *query, const QueryTerms *changes)
{
	uint64 before = key_of(query);

	if (memcmp(changes, &(QueryTerms){0}, sizeof(QueryTerms)) == 0)
		return;
	shared_map_reserve(&database->queries, 1);
	terms_update(&query->terms, changes);
	shared_map_insert(&database->queries, key_of(query), query->self);
	shared_map_delete(&database->queries, before, query->self);
	shared_list_foreach(pointer, &query->members)
		terms_update(&((QueryMember *) shmem_address(pointer))->terms, changes);
}

static int64
baseline_weight(dsa_pointer baseline)
{
	return DsaPointerIsValid(baseline) ? (int64) ((Baseline *) shmem_address(baseline))->size : 0;
}

/* Replace a query's baseline.  The new one may be invalid. */
void
live_query_set_baseline(LiveQuery *query, dsa_pointer baseline)
{
	live_query_channel(query)->weight +=
		baseline_weight(baseline) - baseline_weight(query->baseline);
	baseline_assign(&query->baseline, baseline);
}

/* The size of a Tally, or zero if the pointer is invalid. */
static int64
tally_size(dsa_pointer tally)
{
	return DsaPointerIsValid(tally) ? (int64) ((Tally *) shmem_address(tally))->size : 0;
}

/* Free a Tally, if there is one, and make the pointer invalid. */
void
tally_free(dsa_pointer *tally)
{
	if (DsaPointerIsValid(*tally))
		shmem_free(ACCOUNT_SUBSCRIPTIONS, *tally, tally_size(*tally));
	*tally = InvalidDsaPointer;
}

/* Replace a query's tally with one that it then owns, or with none. */
void
live_query_set_tally(LiveQuery *query, dsa_pointer tally)
{
	live_query_channel(query)->weight += tally_size(tally) - tally_size(query->tally);
	tally_free(&query->tally);
	query->tally = tally;
}

/* Move a query to one of its channel's lists, and say whether it holds the boundary back. */
void
live_query_set_list(LiveQuery *query, RunList list, bool holds)
{
	ChannelRefresh *refresh = &live_query_channel(query)->refresh;

	AssertLockedExclusively();
	refresh->holding += holds - query->holds;
	query->holds = holds;
	if (query->list == list)
		return;
	if (query->list != RUN_NOWHERE)
		shared_list_delete(&refresh->lists[query->list], query->self);
	if (list != RUN_NOWHERE)
		shared_list_push_tail(&refresh->lists[list], query->self);
	query->list = list;
}

/* Free a query that has neither members nor dependencies left. */
void
live_query_free(LiveQuery *query)
{
	Assert(query->members.count == 0 && !DsaPointerIsValid(query->dependencies));
	live_query_set_list(query, RUN_NOWHERE, false);
	live_query_set_baseline(query, InvalidDsaPointer);
	live_query_set_tally(query, InvalidDsaPointer);
	shared_map_delete(&database->queries, key_of(query), query->self);
	terms_clear(&query->terms);
	shmem_free(ACCOUNT_SUBSCRIPTIONS, query->self, sizeof(LiveQuery));
}
