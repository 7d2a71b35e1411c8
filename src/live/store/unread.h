/*
 * unread.h
 *	  Tracking which subscriptions of a durable channel have unread events in its tables.
 *
 * When the decoder discards those events it must reset their subscriptions, and it cannot read the
 * tables.  So whoever stores events notes in Channel.unread where each subscription's last one
 * lies, and readers note there how far they have consumed once they commit.  Positions are
 * DurablePosition.bytes.  The notes may name too many subscriptions, but never too few.
 *
 * A recovered channel has events that were never noted.  The channel writer reads them again in the
 * background, which is called recalling.  Until it has finished, every subscription counts as
 * having unread events.
 *
 * The functions take Database.lock themselves, except for unread_start_recall().
 */
#ifndef PUSHIDX_STORE_UNREAD_H
#define PUSHIDX_STORE_UNREAD_H

#include "live/store/durable.h"

/* A local map from subscription id to the position of the last event that has been counted. */
typedef struct positions_hash UnreadTally;

extern UnreadTally *unread_begin(void);
extern void unread_count(UnreadTally *tally, const Event *event, int64 position);
extern void unread_finish(UnreadTally *tally, int64 channel_id, int64 tail);
extern void unread_start_recall(Channel *channel, const DurableState *state);
extern int64 unread_recall(int64 channel_id, int64 limit);
extern bool unread_list_ids(const Channel *channel, StringInfo ids);

#endif /* PUSHIDX_STORE_UNREAD_H */
