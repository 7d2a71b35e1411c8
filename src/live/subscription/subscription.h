/*
 * subscription.h
 *	  One subscription in shared memory, with the template and the table that it shares with others.
 *
 * registry.h adds, finds and removes subscriptions, and says who may use one when.
 */
#ifndef PUSHIDX_SUBSCRIPTION_SUBSCRIPTION_H
#define PUSHIDX_SUBSCRIPTION_SUBSCRIPTION_H

#include "live/channel/channel.h"
#include "live/filter/template.h"
#include "live/index/guard_index.h"

/* A table that has subscriptions. */
typedef struct LiveTable
{
	Oid relid;
	GuardIndex guards;
	InternTable templates;
	InternTable filters; /* their text and their guards', for the view */
	SharedMap bindings;	 /* by a hash of subscription and key */
	int64 subscriptions;
	int64 dependencies; /* among them */
	int64 size;			/* as guard_stats counts it */
	int64 scans;		/* subscriptions in the scan set */
	Size bytes;			/* of subscriptions and bindings */

	struct CompiledTable *compiled; /* in the decoder's memory, and for it alone */
} LiveTable;

/* Its interned bytes are a Template, then pointers to the shapes of its guards. */
typedef struct SharedTemplate
{
	Interned interned;
	dsa_pointer table;
	SharedList subscriptions;
	struct CompiledTemplate *compiled; /* in the decoder's memory, and for it alone */
} SharedTemplate;

/* lifecycle.c has the moves between these. */
typedef enum SubscriptionState
{
	SUBSCRIPTION_PENDING,  /* the decoder has not read the commit that made it */
	SUBSCRIPTION_DORMANT,  /* live, once the decoder reaches its channel's position in the WAL */
	SUBSCRIPTION_SHELVED,  /* like the last, but it will be loading or stale, as its place says */
	SUBSCRIPTION_LOADING,  /* gets no rows until the next cut */
	SUBSCRIPTION_STALE,	   /* gets no rows until it has been renewed */
	SUBSCRIPTION_LIVE,	   /* changes are routed to it */
	SUBSCRIPTION_SKIPPING, /* gets no more rows of the current transaction */
	SUBSCRIPTION_ENDING	   /* is freed once the current transaction's events are published */
} SubscriptionState;

/* Which of its channel's lists a subscription is in. */
typedef enum Place
{
	PLACE_SETTLED,
	PLACE_DUE,
	PLACE_STALE
} Place;

/* In Subscription.remover: an unsubscribe has committed. */
#define REMOVED (-1)

typedef struct Subscription
{
	SharedLink in_channel; /* must be at CHANNEL_LINK_OFFSET */
	SharedLink in_template;
	dsa_pointer self;
	dsa_pointer filter;
	dsa_pointer label;	 /* its guard's text, abridged */
	dsa_pointer renewal; /* unless its template is fixed */
	TimestampTz expires_at;
	SharedList bindings; /* those that have changed come first */
	uint64 bound_base;	 /* see Guard */
	int maker;			 /* PID, until it commits */
	int remover;		 /* PID of a transaction that has unsubscribed, or REMOVED */

	/* Routing reads only from here on. */
	int64 id; /* negative for a successor, and zero for a sentinel */
	dsa_pointer template;
	dsa_pointer channel;
	uint32 nmembers;
	uint32 constants_size;
	uint32 size;
	uint8 state;
	uint8 place;
	bool scan;
	bool reset_owed; /* its reset has been decided on, but not published */
	GuardMember members[FLEXIBLE_ARRAY_MEMBER];

	/* Then its packed constants, and its parameters' texts. */
} Subscription;

static inline const Template *
shared_template_spec(const SharedTemplate *shared)
{
	return intern_data(&shared->interned);
}

static inline const dsa_pointer *
shared_template_shapes(const SharedTemplate *shared, int *count)
{
	const Template *template = shared_template_spec(shared);

	*count = (shared->interned.data_size - template->size) / sizeof(dsa_pointer);
	return (const dsa_pointer *) ((const char *) template + template->size);
}

static inline SharedTemplate *
subscription_shared_template(const Subscription *sub)
{
	return shmem_address(sub->template);
}

static inline const Template *
subscription_template(const Subscription *sub)
{
	return shared_template_spec(subscription_shared_template(sub));
}

static inline LiveTable *
subscription_table(const Subscription *sub)
{
	return shmem_address(subscription_shared_template(sub)->table);
}

static inline Channel *
subscription_channel(const Subscription *sub)
{
	return shmem_address(sub->channel);
}

static inline bool
subscription_is_dormant(const Subscription *sub)
{
	return sub->state == SUBSCRIPTION_DORMANT || sub->state == SUBSCRIPTION_SHELVED;
}

/* True if the decoder has compiled the subscription's template and answers for its state. */
static inline bool
subscription_is_active(const Subscription *sub)
{
	return sub->state != SUBSCRIPTION_PENDING && !subscription_is_dormant(sub);
}

static inline const char *
subscription_constants(const Subscription *sub)
{
	return (const char *) &sub->members[sub->nmembers];
}

extern void registry_require_growth(const Subscription *sub, Size size);
extern void registry_count_bytes(const Subscription *sub, Size size, int delta);
extern void subscription_move(Subscription *sub, Place place);
extern bool subscription_is_visible(const Subscription *sub);
extern List *subscription_params(const Subscription *sub);
extern char *subscription_guard_text(const Subscription *sub);
extern void subscription_unlink(Subscription *sub);

#endif /* PUSHIDX_SUBSCRIPTION_SUBSCRIPTION_H */
