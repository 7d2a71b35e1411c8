/*
 * spill.h
 *	  Moving a durable channel's staged events to disk while the channel writer is behind.
 *
 * A spill is a spool that holds such events, and that a placeholder stands for in the queue.  Only
 * the decoder calls these functions.
 */
#ifndef PUSHIDX_CHANNEL_SPILL_H
#define PUSHIDX_CHANNEL_SPILL_H

#include "live/channel/queue.h"

extern bool spill_staged(Queue *queue, const Event *next);
extern List *spill_remove(List *events, const Removal *removal);
extern void spill_discard(List *events);

#endif /* PUSHIDX_CHANNEL_SPILL_H */
