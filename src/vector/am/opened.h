/*
 * opened.h
 *	  An index that an SQL function was given, opened for a caller who may read its contents.
 */
#ifndef PUSHIDX_AM_OPENED_H
#define PUSHIDX_AM_OPENED_H

#include "fmgr.h"

#include "vector/index/side_index.h"

typedef struct Opened
{
	Relation heap;
	Relation index;
	SideIndex *side;

	/* To go back to; the level is zero if the role is still the caller's. */
	Oid caller;
	int restrictions;
	int settings_level;
} Opened;

extern void opened_refuse(Oid oid, const char *hint);
extern void opened_require_owner(Oid index);

/* Lock an index and its table, and return the table; or InvalidOid if there is no such index. */
extern Oid opened_lock(Oid index, LOCKMODE mode);

/* The index is the first argument. */
extern Opened opened_begin(FunctionCallInfo fcinfo);
extern void opened_end(Opened opened);

/* An index's expression and predicate are its owner's code.  Call these two, in turn, to run them.
 */
extern void opened_become_owner(Opened *opened);
extern struct IndexInfo *opened_describe(Relation index);

#endif /* PUSHIDX_AM_OPENED_H */
