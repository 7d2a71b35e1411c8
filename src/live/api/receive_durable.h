/*
 * receive_durable.h
 *	  receive() on a durable channel.
 */
#ifndef PUSHIDX_API_RECEIVE_DURABLE_H
#define PUSHIDX_API_RECEIVE_DURABLE_H

#include "live/store/durable.h"

/* NULL if the name is not a durable channel's.  Checks the caller's privileges. */
extern DurableChannel *receive_durable_find(const char *name);

/* "after" is NULL if it was not given. */
extern void receive_durable(const DurableChannel *channel, int limit, TimestampTz deadline,
							const int64 *after, RowSink sink, void *arg);

#endif /* PUSHIDX_API_RECEIVE_DURABLE_H */
