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

#include "live/guard/guard.h"
#include "live/subscription/subscription.h"

typedef struct Registry
{
	SharedMap subscriptions; /* by id */
	SharedMap tables;		 /* LiveTables by OID */
	SharedMap quotas;		 /* how many subscriptions each owner has */
	SharedMap command_lists; /* by XID */
	int64 next_id;
	int64 id_limit; /* the end of the block taken from the sequence */
} Registry;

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

#endif /* PUSHIDX_SUBSCRIPTION_REGISTRY_H */
