/*
 * query_cut.h
 *	  Choosing the queries that are run next, and making their cut.
 */
#ifndef PUSHIDX_DECODER_QUERY_CUT_H
#define PUSHIDX_DECODER_QUERY_CUT_H

#include "live/channel/event.h"
#include "shmem/database.h"

extern bool query_cut_is_wanted(Lane lane);
extern void query_cut(Lane lane, CommitPosition commit_pos);

#endif /* PUSHIDX_DECODER_QUERY_CUT_H */
