/*
 * opened.h
 *	  An index that an SQL function was given, opened for a caller who may read its contents.
 */
#ifndef PUSHIDX_OPENED_H
#define PUSHIDX_OPENED_H

#include "fmgr.h"

#include "side/side.h"

typedef struct Opened
{
	Relation heap;
	Relation index;
	SideIndex *side;
} Opened;

/* The index is the first argument. */
extern Opened opened_begin(FunctionCallInfo fcinfo);
extern void opened_end(Opened opened);

#endif /* PUSHIDX_OPENED_H */
