/*
 * history.h
 *	  The changes that the decoder routes while the common lane runs a batch.
 *
 * A run's new dependencies have not seen the commits since its cut.  Replaying those changes
 * against them tells whether the query must run again, which it otherwise would after any change
 * to their tables.  A change that is not kept sets CompiledTable.unkept_at.
 */
#ifndef PUSHIDX_ROUTE_HISTORY_H
#define PUSHIDX_ROUTE_HISTORY_H

#include "live/route/route.h"

extern void history_keep(const Change *change);
extern void history_replay(void);
extern void history_restart(void);

#endif /* PUSHIDX_ROUTE_HISTORY_H */
