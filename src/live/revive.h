/*
 * revive.h
 *	  Bringing a channel's stored subscriptions back to shared memory.
 */
#ifndef PUSHIDX_REVIVE_H
#define PUSHIDX_REVIVE_H

#include "utils/hsearch.h"

#include "base/job.h"
#include "channel/channel.h"

typedef struct Revival
{
	Channel *channel;
	Outcome outcome; /* other than done, if some had to be left */
	int64 last_id;
	HTAB *dormant; /* see live/dormant.h; NULL if it has none */

	/* Then the channel is in use, and it is the dormant ones that are brought back. */
	bool admitting;
	int64 as_of; /* Database.catalog_changed_at, before the catalog was read */
	bool any_ended;

	HTAB *steps;		/* those that the channel's tail has not passed, by subscription */
	List *transactions; /* the first of those steps in each */
} Revival;

/* Each needs a transaction.  The second returns whether there are more. */
extern void revive_begin(Revival *revival);
extern bool revive_some(Revival *revival);

#endif /* PUSHIDX_REVIVE_H */
