/*
 * depend.h
 *	  Turning what a run has read into the dependencies that will tell when to run it again.
 */
#ifndef PUSHIDX_QUERY_DEPEND_H
#define PUSHIDX_QUERY_DEPEND_H

#include "live/query/batch.h"
#include "live/query/statement.h"

extern List *depend_list_new_reads(const LiveQuery *query, List *reads);
extern void depend_register(Task *task, const SelectSource *source, const Statement *statement,
							Recording *recording);

extern void depend_register_filter(Task *task, List *reads, uint64 inputs);

#endif /* PUSHIDX_QUERY_DEPEND_H */
