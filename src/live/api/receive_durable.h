/*
 * receive_durable.h
 *	  The part of the SQL function receive() that serves durable channels.
 */
#ifndef PUSHIDX_API_RECEIVE_DURABLE_H
#define PUSHIDX_API_RECEIVE_DURABLE_H

#include "live/store/durable.h"

extern DurableChannel *receive_durable_find(const char *name);
extern void receive_durable(const DurableChannel *channel, int limit, TimestampTz deadline,
							const int64 *after, RowSink sink, void *arg);

#endif /* PUSHIDX_API_RECEIVE_DURABLE_H */
