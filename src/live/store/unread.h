/*
 * unread.h
 *	  Which subscriptions of a durable channel have unread events in its tables.
 *
 * The decoder must know that when it discards those events, and it cannot read the tables.  So
 * whoever stores events notes in shared memory where each subscription's last one lies, and
 * readers note how far they have consumed once they commit.  Positions are DurablePosition.bytes.
 * The notes may name too many subscriptions, but never too few.
 *
 * A restored channel has events that were never noted.  The applier recalls those in the
 * background, and until it has finished, every subscription counts as having some.
 */
#ifndef PUSHIDX_STORE_UNREAD_H
#define PUSHIDX_STORE_UNREAD_H

#include "live/store/durable.h"

/* What one transaction has stored for a channel. */
typedef struct positions_hash UnreadTally;

extern UnreadTally *unread_begin(void);
extern void unread_count(UnreadTally *tally, const Event *event, int64 position);

/* Make the notes, and free the tally.  That must precede the commit, which empties the queue. */
extern void unread_finish(UnreadTally *tally, int64 channel_id, int64 tail);

/* With Database.lock held exclusively: the channel has been restored, with its tables so. */
extern void unread_start_recall(Channel *channel, const DurableState *state);

/* Note up to so many of the events that it was restored with.  Returns how many it has read. */
extern int64 unread_recall(int64 channel_id, int64 limit);

/* Append their ids to the buffer.  Returns false if any subscription may be among them. */
extern bool unread_list_ids(const Channel *channel, StringInfo ids);

#endif /* PUSHIDX_STORE_UNREAD_H */
