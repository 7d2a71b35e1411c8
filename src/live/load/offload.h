/*
 * offload.h
 *	  Deciding which process runs a load's query, and having a sandbox worker run it.
 */
#ifndef PUSHIDX_LOAD_OFFLOAD_H
#define PUSHIDX_LOAD_OFFLOAD_H

#include "live/load/fetch.h"

extern List *offload_prepare(Channel *channel, List *relids);
extern Failure offload_item(const LoadItem *item, const TableInfo *table, const FetchTarget *target,
							bool *interrupted);
extern void offload_serve(StringInfo request, StringInfo result);

#endif /* PUSHIDX_LOAD_OFFLOAD_H */
