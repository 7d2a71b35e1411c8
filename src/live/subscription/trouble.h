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
typedef struct WorkersNeeded
{
	bool jobs[JOB_RULES];
	bool sandbox; /* a sandbox worker, for a load */
} WorkersNeeded;

extern WorkersNeeded trouble_needs(const Channel *channel);
extern long trouble_delay(void);
extern void trouble_raise(WorkersNeeded needs);
extern void trouble_await_decoder(uint64 request, TimestampTz deadline);

#endif /* PUSHIDX_SUBSCRIPTION_TROUBLE_H */
