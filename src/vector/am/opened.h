/*
 * opened.h
 *	  Opening the index that an SQL function was given, for a caller who may read its contents.
 *
 * An index's expression and predicate are its owner's code.  To run them, call
 * opened_become_owner() and then opened_describe().
 */
#ifndef PUSHIDX_AM_OPENED_H
#define PUSHIDX_AM_OPENED_H

#include "fmgr.h"

#include "vector/index/side_index.h"

/* An open index, with its table. */
typedef struct Opened
{
	Relation heap;
	Relation index;
	SideIndex *side;

	/* What opened_end() restores.  The level is zero if the role is still the caller's. */
	Oid caller;
	int restrictions;
	int settings_level;
} Opened;

extern void opened_refuse(Oid oid, const char *hint);
extern void opened_require_owner(Oid index);

extern Oid opened_lock(Oid index, LOCKMODE mode);

extern Opened opened_begin(FunctionCallInfo fcinfo);
extern void opened_end(Opened opened);

extern void opened_become_owner(Opened *opened);
extern void opened_become_caller(Opened *opened);
extern struct IndexInfo *opened_describe(Relation index);

#endif /* PUSHIDX_AM_OPENED_H */
