/*
 * resolve.h
 *	  Making a subscription from its source: its template, constants, guard and terms.
 *
 * subscribe() and the recovery worker make subscriptions in the same three steps:
 * resolve_open_table(), resolve_source() and resolve_register().  The caller is in a transaction,
 * does not hold Database.lock, and has the subscriber as its current user.  A worker becomes the
 * subscriber with resolve_as().
 */
#ifndef PUSHIDX_RESOLVE_RESOLVE_H
#define PUSHIDX_RESOLVE_RESOLVE_H

#include "live/filter/reads.h"
#include "live/filter/source.h"
#include "live/subscription/registry.h"

/* A subscription, or one of its dependencies, on its way from source to shared memory. */
typedef struct Resolving
{
	/* The caller sets these fields.  Of the request, it sets the id, channel and expiry. */
	SubscriptionRequest request;
	Source source;
	TemplateOptions options;

	/* resolve_source() sets the rest, and completes the request and the options. */
	Resolution resolution;

	/*
	 * On one server, two digests are equal only if their sources resolved to the same thing.
	 * Durable subscriptions store the digest, so the way that it is computed is a stored format;
	 * see Template.stored_digest.
	 */
	uint64 digest;

	const TableInfo *table;
	Node *guarded;			/* the condition that the guard is chosen from */
	uint64 template_digest; /* the digest without the constants */
	uint64 reads_digest; /* what version 0.1.0 added to the digest for the tables that were read */
} Resolving;

extern const TableInfo *resolve_open_table(Oid relid, Relation *rel);
extern void resolve_source(Resolving *resolving, Relation rel, const TableInfo *table);
extern bool resolve_has_digest(const Resolving *resolving, uint64 digest);
extern bool resolve_repeat(Resolving *resolving, uint64 digest);
extern Resolving *resolve_dependency(const Read *read, Channel *channel, int uses);
extern void resolve_guard_and_lock(Resolving *resolving);
extern Subscription *resolve_register(Resolving *resolving);
extern void resolve_add_inert(Subscription *sub, const Resolving *resolving);
extern bool resolve_error_is_mimicked(const ErrorData *error);
extern Failure resolve_as(Oid subscriber, List *claims, SandboxBody body, void *arg);

/* True if a lock was refused.  That is not the subscription's fault, so the caller tries again. */
static inline bool
resolve_was_locked_out(Failure failure)
{
	return failure.sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
		   failure.sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED;
}

#endif /* PUSHIDX_RESOLVE_RESOLVE_H */
