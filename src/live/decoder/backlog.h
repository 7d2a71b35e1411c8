/*
 * backlog.h
 *	  Staging rows within the limits on a channel's unread events.
 *
 * A channel that is too far behind overflows: its events are discarded, and the subscriptions that
 * lose some are reset.  A durable channel's events are first spilled to disk.  The decoder calls
 * these functions without Database.lock.
 */
#ifndef PUSHIDX_DECODER_BACKLOG_H
#define PUSHIDX_DECODER_BACKLOG_H

#include "live/channel/channel.h"

extern void backlog_stage_row(Channel *channel, const Event *event);
extern void backlog_shed(void);
extern void backlog_limit_controls(Channel *channel);
extern void backlog_limit_rows(Channel *channel, int64 loaded, CommitPosition commit_pos);
extern bool backlog_admits_load(Channel *channel);
extern bool backlog_release(Channel *channel, CommitPosition commit_pos);

#endif /* PUSHIDX_DECODER_BACKLOG_H */
