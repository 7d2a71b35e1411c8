/*
 * staging.h
 *	  The decoder's staging of one transaction's events, within the limits on memory.
 *
 * A channel that is too far behind overflows: its events are discarded, and the
 * subscriptions that lose some are reset.  For a durable channel the applier may be
 * behind, and then its events are spilled to disk.
 */
#ifndef PUSHIDX_DECODER_STAGING_H
#define PUSHIDX_DECODER_STAGING_H

#include "live/channel/channel.h"

extern void staging_add_row(Channel *channel, const Event *event);
extern void staging_add_control(Channel *channel, const Event *event);

/* One of the records that are never delivered, if the channel is durable. */
extern void staging_add_record(Channel *channel, EventOp op, int64 subject,
							   CommitPosition commit_pos);
extern void staging_add_digest(Channel *channel, int64 subscription, uint64 digest,
							   CommitPosition commit_pos);

extern void staging_touch(Channel *channel);

/* Overflow the channels that the limits on memory and disk, or a pile of notices, call for. */
extern void staging_shed(void);
extern void staging_limit_controls(Channel *channel);

/* The channels that are to be published.  The list is good until then. */
extern List *staging_channels(void);
extern void staging_publish(CommitPosition commit_pos);

#endif /* PUSHIDX_DECODER_STAGING_H */
