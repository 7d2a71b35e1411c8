/*
 * load_cut.h
 *	  The decoder's side of a load: making cuts, and cleaning up after loads that fail.
 */
#ifndef PUSHIDX_DECODER_LOAD_CUT_H
#define PUSHIDX_DECODER_LOAD_CUT_H

#include "live/channel/event.h"

extern void load_cut_serve(uint64 request, CommitPosition commit_pos);

#endif /* PUSHIDX_DECODER_LOAD_CUT_H */
