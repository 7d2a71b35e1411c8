/*
 * reap.h
 *	  Freeing closed channels and their subscriptions.
 *
 * That is for the decoder to do, or for the launcher while a database has none.
 */
#ifndef PUSHIDX_SUBSCRIPTION_REAP_H
#define PUSHIDX_SUBSCRIPTION_REAP_H

#include "live/subscription/registry.h"

/* Close the channels that have idled too long; return the subscriptions of closed ones. */
extern List *reap_find_orphans(TimestampTz now);

/* Free the closed channels that nothing refers to any more. */
extern void reap_channels(void);

/* For the launcher: the two together; and all there is, once the database is dropped. */
extern void reap_without_decoder(void);
extern void reap_database(void);

#endif /* PUSHIDX_SUBSCRIPTION_REAP_H */
