/*
 * am.h
 *	  The index access method "pushidx", as the rest of the extension sees it: finding its indexes
 *	  in the catalogs.
 *
 * The access method's routines are in handler.c.  Its own scans are exact.  Approximate search
 * needs to know the LIMIT, which no access method is told, so it is done by a custom scan; see
 * ../plan.
 */
#ifndef PUSHIDX_AM_AM_H
#define PUSHIDX_AM_AM_H

#include "access/attnum.h"
#include "nodes/execnodes.h"

extern bool am_owns_index(Oid relation);
extern bool am_index_is_live(Oid index);

extern List *am_list_indexes(Oid heap);

extern Node *am_stored_tree(Oid index, AttrNumber column);
extern IndexInfo *am_vector_only(IndexInfo *info);

#endif /* PUSHIDX_AM_AM_H */
