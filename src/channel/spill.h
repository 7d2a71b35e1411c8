/*
 * spill.h
 *	  Keeping a durable channel's events on disk while the applier is behind.
 */
#ifndef PUSHIDX_SPILL_H
#define PUSHIDX_SPILL_H

#include "channel/queue.h"

/* For the writer: move the staged events to a spool, and stage that in their place. */
extern void spill_staged(Queue *queue);

/* events_strike(), also within the spools of a list that has been taken back. */
extern List *spill_strike(List *events, const Strike *strike);

/* Delete those spools. */
extern void spill_discard(List *events);

#endif /* PUSHIDX_SPILL_H */
