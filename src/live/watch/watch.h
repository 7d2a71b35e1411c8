/*
 * watch.h
 *	  Which tables are watched.
 */
#ifndef PUSHIDX_WATCH_WATCH_H
#define PUSHIDX_WATCH_WATCH_H

#include "nodes/pg_list.h"

/* These read the present catalogs, so the decoder may call them only between its transactions. */
extern bool watch_exists(void);
extern bool watch_has(Oid relid);
extern void watch_require(Oid relid);

/* Have this flag set whenever the process hears of a commit that has removed a watch. */
extern void watch_listen(bool *flag);

/* A restore has given a table its watch's mark. */
extern void watch_restored(void);

/* A table has lost that mark, or has been dropped with it.  For "dropped", see identity.h. */
extern void watch_removed(Oid relid, List *dropped);

/* The extension is being dropped: end every subscription, and drop named channels. */
extern void watch_forget_all(void);

#endif /* PUSHIDX_WATCH_WATCH_H */
