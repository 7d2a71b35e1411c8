/*
 * subscription.h
 *	  One subscription in shared memory, with the template and the table that it shares with others.
 *
 * registry.h adds, finds and removes subscriptions, and says who may use one when.
 */
#ifndef PUSHIDX_SUBSCRIPTION_SUBSCRIPTION_H
#define PUSHIDX_SUBSCRIPTION_SUBSCRIPTION_H

#include "live/channel/channel.h"
#include "live/index/guard_index.h"

/* A table that has subscriptions. */
typedef struct LiveTable
{
	Oid relid;
	GuardIndex guards;
	InternTable templates; /* SharedTemplates */
	InternTable filters;   /* texts of filters and of guards, for the view */
	SharedMap bindings;	   /* Bindings, by a hash of subscription and key */
	int64 subscriptions;   /* how many, dependencies included */
	int64 dependencies;	   /* how many of those are dependencies */
	int64 size;			   /* as guard_stats counts it */
	int64 scans;		   /* subscriptions that have no guard */
	Size bytes;			   /* of subscriptions and bindings */

	struct CompiledTable *compiled; /* in the decoder's memory, and for it alone */
} LiveTable;

/*
 * What the subscriptions of one form share.  Its interned bytes are a Template, followed by
 * pointers to the shapes of its guards.
 */
typedef struct SharedTemplate
{
	Interned interned;
	dsa_pointer table; /* the LiveTable */
	SharedList subscriptions;
	struct CompiledTemplate *compiled; /* in the decoder's memory, and for it alone */
} SharedTemplate;

/* lifecycle.c has the moves between these. */
typedef enum SubscriptionState
{
	SUBSCRIPTION_PENDING,		 /* the decoder has not applied the command that made it */
	SUBSCRIPTION_PARKED,		 /* will be LIVE when the decoder takes its channel over */
	SUBSCRIPTION_PARKED_UNREADY, /* likewise, but will be LOADING */
	SUBSCRIPTION_LOADING,		 /* gets no rows until the next cut */
	SUBSCRIPTION_STALE,			 /* gets no rows until it has caught up; see live/catchup/README */
	SUBSCRIPTION_LIVE,			 /* changes are routed to it */
	SUBSCRIPTION_SKIPPING,		 /* gets no more rows of the current transaction */
	SUBSCRIPTION_ENDING			 /* is freed once the current transaction's events are published */
} SubscriptionState;

/* Which of its channel's lists a subscription is in. */
typedef enum SubscriptionPlace
{
	PLACE_SETTLED, /* it waits for no load */
	PLACE_DUE	   /* it waits for a load: of all its rows, or if LIVE, of changed bindings */
} SubscriptionPlace;

/* In Subscription.remover: an unsubscribe has committed. */
#define REMOVER_COMMITTED (-1)

/* One subscription or dependency.  It is a single allocation, of variable size. */
typedef struct Subscription
{
	SharedLink in_channel; /* must be at CHANNEL_LINK_OFFSET */
	SharedLink in_template;
	dsa_pointer self;
	dsa_pointer filter; /* interned: its text, frozen values and subscription_claims(), if any */
	dsa_pointer label;	/* its guard's interned text, abridged */
	dsa_pointer member; /* its QueryMember, unless it is a plain filter or a dependency */
	TimestampTz expires_at;
	SharedList bindings; /* Bindings; those that have changed come first */
	union
	{
		uint64 bound_base; /* for a filter: see Guard.bound_base */
		dsa_pointer query; /* for a dependency: the LiveQuery */
	};
	int maker;	 /* PID of the transaction that made it, until that commits */
	int remover; /* PID of a transaction that has unsubscribed, or REMOVER_COMMITTED */

	/* Routing reads only the fields from here on; see candidate_prefetch(). */
	int64 id;			  /* negative for a successor, and zero for a dependency */
	dsa_pointer template; /* the SharedTemplate */
	dsa_pointer channel;
	uint32 nmembers; /* zero if it has bind_on */
	uint32 constants_size;
	uint32 size;	 /* of the whole allocation */
	uint8 state;	 /* a SubscriptionState */
	uint8 place;	 /* a SubscriptionPlace */
	bool scan;		 /* it has no guard */
	bool reset_owed; /* its reset has been decided on, but not published */
	GuardMember members[FLEXIBLE_ARRAY_MEMBER]; /* its entries in the guard index */

	/* Its packed constants follow, and then its parameters' texts. */
} Subscription;

static inline const Template *
shared_template_spec(const SharedTemplate *shared)
{
	return intern_data(&shared->interned);
}

/* Return the pointers to a template's shapes, and set "*count" to their number. */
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

/* True for a subscription to a query, as opposed to a filter or a dependency. */
static inline bool
subscription_is_query(const Subscription *sub)
{
	return subscription_template(sub)->kind == TEMPLATE_QUERY;
}

/* True for a hidden subscription, which tells a LiveQuery of changes to what it has read. */
static inline bool
subscription_is_dependency(const Subscription *sub)
{
	return subscription_template(sub)->kind == TEMPLATE_DEPENDENCY;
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
subscription_is_parked(const Subscription *sub)
{
	return sub->state == SUBSCRIPTION_PARKED || sub->state == SUBSCRIPTION_PARKED_UNREADY;
}

/*
 * True if the subscription is "active": a decoder has started it or taken it over, so that it is
 * neither pending nor parked.  A new decoder compiles the templates of all such subscriptions
 * before it routes anything.
 */
static inline bool
subscription_is_active(const Subscription *sub)
{
	return sub->state != SUBSCRIPTION_PENDING && !subscription_is_parked(sub);
}

static inline const char *
subscription_constants(const Subscription *sub)
{
	return (const char *) &sub->members[sub->nmembers];
}

extern void subscription_require_growth(const Subscription *sub, Size size);
extern void subscription_count_bytes(const Subscription *sub, Size size, int delta);
extern void subscription_move(Subscription *sub, SubscriptionPlace place);
extern bool subscription_is_visible(const Subscription *sub);
extern List *subscription_params(const Subscription *sub);
extern dsa_pointer subscription_claims(const Subscription *sub);
extern char *subscription_guard_text(const Subscription *sub);
extern void subscription_unlink(Subscription *sub);

#endif /* PUSHIDX_SUBSCRIPTION_SUBSCRIPTION_H */
