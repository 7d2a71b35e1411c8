/*
 * renewal.h
 *	  Telling whether an inserted vector is that of the row's previous version.
 */
#ifndef PUSHIDX_AM_RENEWAL_H
#define PUSHIDX_AM_RENEWAL_H

#include "nodes/execnodes.h"

#include "vector/index/side_index.h"

extern void renewal_init(void);
extern bool renewal_test(SideIndex *side, Relation heap, IndexInfo *info, ItemPointer tid,
						 Datum vector, bool unchanged);

#endif /* PUSHIDX_AM_RENEWAL_H */
