/*
 * staging.h
 *	  The channels that the decoder has staged events on, and staging those that no limit refuses.
 *
 * Readers see staged events once publish.c has published them.  Rows go through backlog.h.
 */
#ifndef PUSHIDX_DECODER_STAGING_H
#define PUSHIDX_DECODER_STAGING_H

#include "live/channel/channel.h"

extern void staging_add_control(Channel *channel, const Event *event);

/* One of the records that are never delivered, if the channel is durable. */
extern void staging_add_record(Channel *channel, EventOp op, int64 subject,
							   CommitPosition commit_pos);
extern void staging_add_digest(Channel *channel, int64 subscription, uint64 digest,
							   CommitPosition commit_pos);

extern void staging_touch(Channel *channel);

/* The channels that are to be published.  The list is good until then. */
extern List *staging_channels(void);
extern void staging_forget_published(void);

#endif /* PUSHIDX_DECODER_STAGING_H */
