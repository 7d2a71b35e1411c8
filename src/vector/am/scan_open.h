/*
 * scan_open.h
 *	  Opening an index for a search, so that the search misses no row that its snapshot sees.
 */
#ifndef PUSHIDX_AM_SCAN_OPEN_H
#define PUSHIDX_AM_SCAN_OPEN_H

#include "vector/index/side_index.h"

extern void scan_open_init(void);
extern SideIndex *scan_open_side(Relation index, Snapshot snapshot);

#endif /* PUSHIDX_AM_SCAN_OPEN_H */
