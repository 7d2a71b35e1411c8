/*
 * dormant.h
 *	  Subscriptions that have been restored from a dump, and that wait for the rest of the restore.
 *
 * A restore adds keys, policies and grants after the rows.  A subscription that started before then
 * would fail, or would see rows that a policy hides.  So a dump has a digest of those objects for
 * each subscription, and the subscription stays dormant until the catalog gives the same digest.
 * Meanwhile it has a row in durable_dormant, shows in pushidx.dormant_subscriptions, and is not in
 * shared memory at all.  Its channel is usable at once, and the recovery worker admits each
 * subscription to it later; see admit.c.  Whoever changes a channel's rows in durable_dormant holds
 * LOCK_DORMANT for that channel.
 */
#ifndef PUSHIDX_DURABLE_DORMANT_H
#define PUSHIDX_DURABLE_DORMANT_H

#include "utils/hsearch.h"

#include "live/sandbox/sandbox.h"

/* The values of durable_dormant.state. */
#define DORMANT_WAITING 'w'	  /* for its digest to match */
#define DORMANT_RESENT 'r'	  /* its owner has called resend(), so it does not wait */
#define DORMANT_NO_TABLE 's'  /* it is to be ended, and "detail" says why */
#define DORMANT_NO_ACCESS 'a' /* likewise, but for lack of a privilege */

/* A row of pushidx.durable_dormant. */
typedef struct Dormant
{
	int64 id; /* of the subscription; hash key */
	int64 channel;
	Oid restored_by; /* the role that ran the restore */
	char state;
	bool tried;	  /* has it failed to resolve since the catalog last changed? */
	char *digest; /* the dumped digest, which dormant_digest() must match */
	char *detail; /* why it last failed, or NULL */
} Dormant;

extern HTAB *dormant_read(int64 channel, int64 as_of);
extern char *dormant_digest(int64 channel, Oid relid, Oid subscriber);
extern List *dormant_tables_lacking_policies(Oid restored_by, Oid subscriber);
extern Failure dormant_obstacle(const Dormant *dormant, Oid relid, Oid subscriber);
extern bool dormant_may_retry(Failure failure);
extern void dormant_note_failure(const Dormant *dormant, const char *message, int64 as_of);
extern void dormant_forget(const Dormant *dormant);
extern bool dormant_take_command(int64 id, char kind);

#endif /* PUSHIDX_DURABLE_DORMANT_H */
