/*
 * collect.h
 *	  receive() on a durable channel.
 */
#ifndef PUSHIDX_COLLECT_H
#define PUSHIDX_COLLECT_H

#include "channel/durable.h"

/* NULL if the name is not a durable channel's.  Checks the caller's privileges. */
extern DurableChannel *collect_find(const char *name);

/* "after" is NULL if it was not given. */
extern void collect_events(const DurableChannel *channel, int limit, TimestampTz deadline,
						   const int64 *after, RowSink sink, void *arg);

#endif /* PUSHIDX_COLLECT_H */
