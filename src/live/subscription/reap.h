/*
 * reap.h
 *	  Freeing closed channels and their subscriptions.
 *
 * That is the decoder's job, or the launcher's while it stands in for one.  These functions take
 * Database.lock themselves.
 */
#ifndef PUSHIDX_SUBSCRIPTION_REAP_H
#define PUSHIDX_SUBSCRIPTION_REAP_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

extern List *reap_find_orphans(TimestampTz now);
extern void reap_channels(void);
extern void reap_without_decoder(void);
extern void reap_database(void);

#endif /* PUSHIDX_SUBSCRIPTION_REAP_H */
