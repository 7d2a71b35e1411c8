/*
 * publish.h
 *	  Publishing a transaction's events, so that readers see all of them or none.
 */
#ifndef PUSHIDX_DECODER_PUBLISH_H
#define PUSHIDX_DECODER_PUBLISH_H

#include "live/channel/event.h"

extern void publish_all(CommitPosition commit_pos);

#endif /* PUSHIDX_DECODER_PUBLISH_H */
