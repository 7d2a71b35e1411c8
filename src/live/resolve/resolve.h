/*
 * resolve.h
 *	  From a subscription's source to its place in the guard index.
 *
 * Subscribing, renewing and restoring all come this way, as the subscriber.
 */
#ifndef PUSHIDX_RESOLVE_RESOLVE_H
#define PUSHIDX_RESOLVE_RESOLVE_H

#include "live/filter/source.h"
#include "live/subscription/registry.h"

typedef struct Resolving
{
	/* The caller sets these, and in the request the id, the channel and the expiry. */
	SubscriptionRequest request;
	Source source;
	TemplateOptions options;
	uint64 epoch;
	uint64 settings_bias; /* see Renewal.settings */

	Resolution resolution;

	/*
	 * Equal on one server only if the source resolved to the same.  Durable subscriptions store
	 * it, so how it is computed is a stored format; see Template.stored_digest.
	 */
	uint64 digest;

	const TableInfo *table;
	Node *guarded; /* what the guard may be chosen from */
	uint64 template_digest;
	List *dependencies;
	uint64 dependencies_digest;
} Resolving;

/* Lock a watched table until the transaction ends, and describe it. */
extern const TableInfo *resolve_open_table(Oid relid, Relation *rel);

/* Resolve and check the source.  This runs the subscriber's code, and changes nothing. */
extern void resolve_source(Resolving *resolving, Relation rel, const TableInfo *table);

/*
 * A shortcut for one that has been prepared, and whose source now has other parameters.  It
 * works if putting those in place of the old gives the digest that is expected.
 */
extern bool resolve_repeat(Resolving *resolving, uint64 digest);

/* Add it as pending, with a step that removes it again if the transaction aborts. */
extern Subscription *resolve_register(Resolving *resolving);

/* For a worker: run the body as the subscriber, in a subtransaction that contains its errors. */
extern Failure resolve_as(Oid subscriber, List *claims, SandboxBody body, void *arg);

/* A failure that says nothing about the subscription, and calls for another try. */
static inline bool
resolve_was_locked_out(Failure failure)
{
	return failure.sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
		   failure.sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED;
}

#endif /* PUSHIDX_RESOLVE_RESOLVE_H */
