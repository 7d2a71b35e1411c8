/*
 * repeat.h
 *	  Finding the keys that the journaled transaction has changed more than once.
 *
 * A "touch" is what one entry of the journal does to one key.  An update that changes a row's key
 * makes two: it takes the row from the old key, and puts it under the new one.  Keys are the same
 * if their binary images are, which is also how events tell them apart.
 */
#ifndef PUSHIDX_ROUTE_REPEAT_H
#define PUSHIDX_ROUTE_REPEAT_H

#include "base/pair_sort.h"
#include "live/route/journal.h"

/* An entry's position, with a low bit set for each version of the row that has the key. */
typedef int64 Touch;

#define TOUCH_OLD (1 << VERSION_OLD)
#define TOUCH_NEW (1 << VERSION_NEW)
#define TOUCH_BOTH (TOUCH_OLD | TOUCH_NEW)

/* repeat_find() pairs a touch with this value if a later touch of the same key follows. */
#define TOUCH_SUPERSEDED (-1)

static inline int64
touch_position(Touch touch)
{
	return touch & ~(int64) TOUCH_BOTH;
}

extern int repeat_list_touches(JournalEntry *entry, int64 position, Touch touches[NUM_VERSIONS]);
extern void repeat_find(PairSort *repeats, MemoryContext scratch);

#endif /* PUSHIDX_ROUTE_REPEAT_H */
