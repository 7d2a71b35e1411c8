/*
 * coverage.h
 *	  Which tables a watch covers: the watched table, and its partitions at any level.
 *
 * These functions read the present catalogs, and lock no user's table.  A partition counts as one
 * until its concurrent detach has finished.
 */
#ifndef PUSHIDX_WATCH_COVERAGE_H
#define PUSHIDX_WATCH_COVERAGE_H

#include "nodes/pg_list.h"

extern Oid coverage_find_parent(Oid relid);
extern List *coverage_list_partitions(Oid relid);
extern bool coverage_includes(Oid relid);
extern List *coverage_list_tables(Oid relid);

#endif /* PUSHIDX_WATCH_COVERAGE_H */
