/*
 * watch.h
 *	  Which tables are watched.
 */
#ifndef PUSHIDX_WATCH_H
#define PUSHIDX_WATCH_H

#include "utils/relcache.h"

/* Is this the table that lists them? */
extern bool watch_is_list(Relation rel);

/* These read a table, so the decoder may call them only between its transactions. */
extern bool watch_exists(void);
extern bool watch_has(Oid relid);
extern void watch_require(Oid relid);

/* The extension is being dropped: end every subscription, and drop named channels. */
extern void watch_forget_all(void);

#endif /* PUSHIDX_WATCH_H */
