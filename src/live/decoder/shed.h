/*
 * shed.h
 *	  The decoder's choice of whose events are discarded when the memory or the disk is full.
 *
 * They are those of the owner who holds the most, in all databases together.  A decoder discards
 * only in its own database, and leaves the rest to the others.  Durable channels are never chosen.
 */
#ifndef PUSHIDX_DECODER_SHED_H
#define PUSHIDX_DECODER_SHED_H

#include "live/channel/channel.h"

/*
 * Bring the memory within its limit, with room for an event of this size on the claimant's
 * channel, which may itself be chosen.  The claimant may be NULL.
 */
extern void shed_memory(Channel *claimant, int64 size);

/* The system has refused memory for that event.  Returns whether anything was discarded. */
extern bool shed_for_system(Channel *claimant, int64 size);

/* Bring the spools within their limit, with room for this much more. */
extern void shed_spools(int64 size);

#endif /* PUSHIDX_DECODER_SHED_H */
