/*
 * load_cut.h
 *	  The decoder's side of a load; load.c tells the whole story.
 */
#ifndef PUSHIDX_DECODER_LOAD_CUT_H
#define PUSHIDX_DECODER_LOAD_CUT_H

#include "live/channel/event.h"

/* Make the cuts that were asked for up to this ticket, and clean up after failed loads. */
extern void load_cut_serve(uint64 request, CommitPosition commit_pos);

#endif /* PUSHIDX_DECODER_LOAD_CUT_H */
