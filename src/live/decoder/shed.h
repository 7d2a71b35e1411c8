/*
 * shed.h
 *	  The decoder's choice of whose events are discarded when the memory or the disk is full.
 *
 * It chooses the events of the owner who holds the most, in all databases together.  A decoder
 * discards only in its own database, and leaves the rest to the other decoders.  Durable channels
 * are never chosen.  These functions are called without Database.lock.
 */
#ifndef PUSHIDX_DECODER_SHED_H
#define PUSHIDX_DECODER_SHED_H

#include "live/channel/channel.h"

extern void shed_memory(Channel *channel, int64 size);
extern bool shed_for_system(Channel *channel, int64 size);
extern void shed_spools(int64 size);

#endif /* PUSHIDX_DECODER_SHED_H */
