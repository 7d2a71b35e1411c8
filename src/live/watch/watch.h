/*
 * watch.h
 *	  Watching and unwatching tables, and asking which tables are watched.
 *
 * These functions read the present catalogs, so the decoder may call them only between the
 * transactions that it decodes.
 */
#ifndef PUSHIDX_WATCH_WATCH_H
#define PUSHIDX_WATCH_WATCH_H

#include "nodes/pg_list.h"

extern bool watch_exists(void);
extern void watch_require(Oid relid);
extern void watch_listen(bool *flag);
extern void watch_restored(void);
extern void watch_removed(Oid relid, List *dropped);
extern void watch_forget_all(void);

#endif /* PUSHIDX_WATCH_WATCH_H */
