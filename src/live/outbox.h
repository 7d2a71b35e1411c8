/*
 * outbox.h
 *	  The decoder's staging of one transaction's events, within the limits on memory.
 *
 * A channel that is too far behind overflows: its events are discarded, and the
 * subscriptions that lose some are reset.  For a durable channel the applier may be
 * behind, and then its events are spilled to disk.
 */
#ifndef PUSHIDX_OUTBOX_H
#define PUSHIDX_OUTBOX_H

#include "channel/channel.h"

extern void outbox_stage_row(Channel *channel, const Event *event);
extern void outbox_stage_notice(Channel *channel, const Event *event);

/* One of the records that are never delivered, if the channel is durable. */
extern void outbox_stage_record(Channel *channel, EventOp op, int64 subject, Moment moment);
extern void outbox_stage_digest(Channel *channel, int64 subscription, uint64 digest, Moment moment);

extern void outbox_touch(Channel *channel);

/* Overflow the channels that the limits on memory and disk, or a pile of notices, call for. */
extern void outbox_shed(void);
extern void outbox_limit_notices(Channel *channel);

/* The channels that are to be published.  The list is good until then. */
extern List *outbox_channels(void);
extern void outbox_publish(Moment moment);

#endif /* PUSHIDX_OUTBOX_H */
