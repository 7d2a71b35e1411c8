/*
 * splice.h
 *	  The decoder's side of a load; load.c tells the whole story.
 */
#ifndef PUSHIDX_SPLICE_H
#define PUSHIDX_SPLICE_H

#include "channel/event.h"

/* Make the cuts that were asked for up to this ticket, and clean up after failed loads. */
extern void splice_serve(uint64 ticket, Moment moment);

#endif /* PUSHIDX_SPLICE_H */
