/*
 * registry.h
 *	  A database's subscriptions, in shared memory.
 *
 * A backend adds a subscription, pending and already indexed, and removes it again if
 * its transaction aborts.  From the commit on it is the decoder's: nobody else changes
 * its state or frees it, so the decoder may use it without the lock.  Everyone else
 * finds it by id, under Database.lock, and copies what they need.
 *
 * Unless it says otherwise, a function here needs that lock; exclusively, if it
 * changes anything.
 */
#ifndef PUSHIDX_SUBSCRIPTION_REGISTRY_H
#define PUSHIDX_SUBSCRIPTION_REGISTRY_H

#include "live/channel/channel.h"
#include "live/index/guard_index.h"

typedef struct Registry
{
	SharedMap subscriptions; /* by id */
	SharedMap tables;		 /* LiveTables by OID */
	SharedMap quotas;		 /* how many subscriptions each owner has */
	SharedMap command_lists; /* by XID */
	int64 next_id;
	int64 id_limit; /* the end of the block taken from the sequence */
} Registry;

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

	struct CompiledTable *routed; /* in the decoder's memory, and for it alone */
} LiveTable;

/* Its interned bytes are a Template, then pointers to the shapes of its guards. */
typedef struct SharedTemplate
{
	Interned interned;
	dsa_pointer table;
	SharedList subscriptions;
	struct CompiledTemplate *routed; /* in the decoder's memory, and for it alone */
} SharedTemplate;

typedef enum SubscriptionState
{
	SUBSCRIPTION_PENDING, /* its commit has not been decoded */
	SUBSCRIPTION_SHELVED, /* like the next, but is loading or stale once woken */
	SUBSCRIPTION_DORMANT, /* restored, and yet to be woken with its channel */
	SUBSCRIPTION_LOADING, /* gets nothing until the next cut */
	SUBSCRIPTION_STALE,	  /* gets nothing until it has been renewed */
	SUBSCRIPTION_LIVE,
	SUBSCRIPTION_SKIPPING, /* gets nothing until this transaction's reset is sent */
	SUBSCRIPTION_ENDING	   /* is freed once this transaction's events are published */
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

typedef struct SubscriptionRequest
{
	int64 id;
	Channel *channel;
	Template *template;
	Guard *guard;
	StringInfo constants;
	const char *filter; /* may be NULL */
	List *params;
	TimestampTz expires_at;
	bool admitted; /* earlier, so that no quota applies */
} SubscriptionRequest;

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

static inline const char *
subscription_constants(const Subscription *sub)
{
	return (const char *) &sub->members[sub->nmembers];
}

/* These take the lock themselves.  The last three are for whoever may free subscriptions. */
extern void registry_attach(void);
extern void registry_check_successor(const Subscription *successor);
extern Subscription *registry_find_locking(int64 id);
extern List *registry_append_active(List *subs, const SharedList *list);
extern List *registry_channel_subscriptions(const Channel *channel);

/* ids.c; these take the lock too. */
extern int64 registry_take_id(void);
extern void registry_drop_id_block(void);

extern Registry *registry_get(void);
extern LiveTable *registry_find_table(Oid relid);
extern OrderMaps *registry_find_order_maps(Oid relid);
extern Subscription *registry_find(int64 id);
extern Size registry_table_bytes(const LiveTable *table);
extern void registry_forget_routing(void);
extern void registry_free(void);

extern Subscription *registry_add(const SubscriptionRequest *request);
extern void registry_remove(Subscription *sub);
extern void registry_replace(Subscription *sub, Subscription *successor);
extern void registry_require_growth(const Subscription *sub, Size size);
extern void registry_count_bytes(const Subscription *sub, Size size, int delta);
extern void subscription_move(Subscription *sub, Place place);
extern bool subscription_is_visible(const Subscription *sub);
extern List *subscription_params(const Subscription *sub);
extern char *subscription_guard_text(const Subscription *sub);

#endif /* PUSHIDX_SUBSCRIPTION_REGISTRY_H */
