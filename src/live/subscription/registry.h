/*
 * registry.h
 *	  A database's subscriptions, in shared memory.
 *
 * A backend adds a subscription, pending and already indexed, and removes it again if its
 * transaction aborts.  From the commit on, the subscription is the decoder's.  No other process
 * changes its state or frees it, so the decoder may use it without the lock.  Other processes find
 * it by id, under Database.lock, and copy what they need.
 */
#ifndef PUSHIDX_SUBSCRIPTION_REGISTRY_H
#define PUSHIDX_SUBSCRIPTION_REGISTRY_H

#include "live/guard/guard.h"
#include "live/subscription/subscription.h"

/* The root of a database's subscriptions. */
typedef struct Registry
{
	SharedMap subscriptions; /* Subscriptions by id */
	SharedMap tables;		 /* LiveTables by OID */
	SharedMap quotas;		 /* how many subscriptions each owner has */
	SharedMap command_lists; /* CommandLists by XID */
	SharedMap alterations;	 /* Alterations of filters' terms that have yet to be applied, by id */
	int64 next_id;			 /* the next id to hand out */
	int64 id_limit;			 /* the end of the block taken from the sequence */
} Registry;

/* What registry_add() makes a subscription from. */
typedef struct SubscriptionRequest
{
	int64 id;
	Channel *channel;
	Template *template;
	Guard *guard;
	StringInfo constants; /* packed, for the template's parameters */
	const char *filter;	  /* its text; may be NULL */
	List *params;		  /* the texts that the subscriber gave */
	List *names;		  /* of its Source, if it needs them and has no QueryMember */
	List *claims;		  /* likewise */
	List *frozen;		  /* likewise */
	TimestampTz expires_at;
	bool admitted; /* no quota applies, as for a successor, a recovery or a dependency */
} SubscriptionRequest;

/* These take Database.lock themselves.  The last two are for the decoder. */
extern void registry_attach(void);
extern bool registry_has_several_owners(void);
extern Subscription *registry_find_locking(int64 id);
extern List *registry_append_active(List *subs, const SharedList *list);
extern List *registry_channel_subscriptions(const Channel *channel);

/* These are in registry_ids.c, and take the lock too. */
extern int64 registry_take_id(void);
extern void registry_drop_id_block(void);

/* This needs no lock, but the registry's contents do. */
extern Registry *registry_get(void);

/* These need Database.lock, in any mode. */
extern LiveTable *registry_find_table(Oid relid);
extern OrderMaps *registry_find_order_maps(Oid relid);
extern Subscription *registry_find(int64 id);
extern void registry_check_scan_quota(Oid owner);
extern Size registry_table_bytes(const LiveTable *table);

/* These need Database.lock exclusively. */
extern void registry_forget_compiled(void);
extern void registry_free(void);
extern Subscription *registry_add(const SubscriptionRequest *request);
extern void registry_remove(Subscription *sub);
extern void registry_remove_set(dsa_pointer *pointer);
extern void registry_replace(Subscription *sub, Subscription *successor);

#endif /* PUSHIDX_SUBSCRIPTION_REGISTRY_H */
