/*
 * staging.h
 *	  Staging the events that no limit may refuse, and keeping the list of channels to publish.
 *
 * Only the decoder stages events.  Readers see them once publish_all() has published them.  Rows
 * are staged through backlog.h, which applies the limits.
 */
#ifndef PUSHIDX_DECODER_STAGING_H
#define PUSHIDX_DECODER_STAGING_H

#include "live/channel/channel.h"

extern void staging_add_control(Channel *channel, const Event *event);
extern void staging_add_record(Channel *channel, EventOp op, int64 subject,
							   CommitPosition commit_pos);
extern void staging_add_state(Channel *channel, int64 subscription, const FilterState *state,
							  CommitPosition commit_pos);
extern bool staging_lacks_boundary(Channel *channel);
extern void staging_add_boundary(Channel *channel, CommitPosition commit_pos);
extern void staging_touch(Channel *channel);
extern List *staging_channels(void);
extern void staging_forget_published(void);

#endif /* PUSHIDX_DECODER_STAGING_H */
