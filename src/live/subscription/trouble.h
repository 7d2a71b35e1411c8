/*
 * trouble.h
 *	  Telling users that their events are held up, and what to do about it.
 *
 * A reader cannot tell a quiet table from a dead decoder.  So once the work that a channel depends
 * on has stood still for 30 seconds and cannot go on, reading it while it is empty is an error.
 */
#ifndef PUSHIDX_SUBSCRIPTION_TROUBLE_H
#define PUSHIDX_SUBSCRIPTION_TROUBLE_H

#include "live/channel/channel.h"

/* The workers besides the decoder that a channel is waiting for. */
typedef struct Needs
{
	bool jobs[JOB_RULES];
	bool sandbox;
} Needs;

/* With Database.lock held.  The channel is NULL for a durable one that is not in memory. */
extern Needs trouble_needs(const Channel *channel);

/* How many milliseconds a reader may sleep before trouble_raise() could have something to say. */
extern long trouble_delay(void);

/* Raise an error if the decoder, or one of these workers, has stood still for too long. */
extern void trouble_raise(Needs needs);

/* Like database_await(), but it gives up once the decoder has stood still for too long. */
extern void trouble_await_decoder(uint64 request, TimestampTz deadline);

#endif /* PUSHIDX_SUBSCRIPTION_TROUBLE_H */
