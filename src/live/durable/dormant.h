/*
 * dormant.h
 *	  Subscriptions that a restore has brought, and that are not in memory yet.
 *
 * A restore adds keys, policies and grants after the rows.  So a dump has a digest of those for
 * each subscription, which stays dormant until the catalog gives the same.  Its channel comes to
 * life at once, and the restorer admits each subscription to it when its time has come.
 */
#ifndef PUSHIDX_DURABLE_DORMANT_H
#define PUSHIDX_DURABLE_DORMANT_H

#include "utils/hsearch.h"

#include "live/sandbox/sandbox.h"

/* The values of durable_dormant.state. */
#define DORMANT_WAITING 'w'
#define DORMANT_RESENT 'r'	 /* its owner does not want to wait */
#define DORMANT_NO_TABLE 's' /* these two are to be ended, and "detail" says why */
#define DORMANT_NO_ACCESS 'a'

typedef struct Dormant
{
	int64 id; /* hash key */
	int64 channel;
	Oid restored_by;
	char state;
	bool tried; /* has it failed to resolve under the catalog as it is? */
	char *digest;
	char *detail;
} Dormant;

/* The ids of the channels that have any, as pointers to int64. */
extern List *dormant_list_channels(void);

/* A channel's Dormants by id; NULL if it has none.  "as_of" is Database.catalog_changed_at. */
extern HTAB *dormant_read(int64 channel, int64 as_of);

/* Whoever changes a channel's holds this lock.  False if another does. */
extern bool dormant_try_lock(int64 channel);

/* These ask the catalog.  The second lists the tables that no subquery may read yet. */
extern char *dormant_digest(int64 channel, Oid relid, Oid subscriber);
extern List *dormant_tables_lacking_policies(Oid restored_by);

/* Why it can never be admitted.  The message is NULL if there is no such reason. */
extern Failure dormant_obstacle(const Dormant *dormant, Oid relid, Oid subscriber);

/* Is this a failure that the rest of a restore may mend? */
extern bool dormant_outlasts(Failure failure);
extern void dormant_note_failure(const Dormant *dormant, const char *message, int64 as_of);
extern void dormant_forget(const Dormant *dormant);

/*
 * For unsubscribe() and resend(), which pass their step, and others, which get an error.  Returns
 * false if no such subscription is dormant.
 */
extern bool dormant_take_command(int64 id, char kind);

#endif /* PUSHIDX_DURABLE_DORMANT_H */
