/*
 * scan_open.h
 *	  x
 */
#ifndef PUSHIDX_AM_SCAN_OPEN_H
#define PUSHIDX_AM_SCAN_OPEN_H

#include "vector/index/side_index.h"

extern void scan_open_init(void);
extern SideIndex *scan_open_side(Relation index, Snapshot snapshot);

#endif /* PUSHIDX_AM_SCAN_OPEN_H */
