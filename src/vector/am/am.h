/*
 * am.h
 *	  The index access method "pushidx".
 *
 * Its own scans are exact.  Approximate search needs to know the LIMIT, which no access method
 * is told, so that is a custom scan; see plan.c.
 */
#ifndef PUSHIDX_AM_AM_H
#define PUSHIDX_AM_AM_H

#include "vector/am/options.h"

extern void am_init(void);

extern bool am_owns_index(Oid relation);
extern bool am_index_is_live(Oid index);

/* The lasting pushidx indexes of a table, or given InvalidOid of all; valid or not, by OID. */
extern List *am_list_indexes(Oid heap);

/*
 * Its expressions or predicate, from that column of pg_index.  The relcache would fold their
 * constants, and so run the owner's code as the caller.
 */
extern Node *am_stored_tree(Oid index, AttrNumber column);

#endif /* PUSHIDX_AM_AM_H */
