/*
 * spill.h
 *	  Keeping a durable channel's events on disk while the applier is behind.
 */
#ifndef PUSHIDX_CHANNEL_SPILL_H
#define PUSHIDX_CHANNEL_SPILL_H

#include "live/channel/queue.h"

/*
 * For the writer: move the staged events to a spool, with the next one unless that is NULL, and
 * stage the spool in their place.  If the disk refuses, returns false and has changed nothing.
 */
extern bool spill_staged(Queue *queue, const Event *next);

/* events_remove(), also within the spools of a list that has been taken back. */
extern List *spill_remove(List *events, const Removal *strike);

/* Delete those spools. */
extern void spill_discard(List *events);

#endif /* PUSHIDX_CHANNEL_SPILL_H */
