/*
 * combine.h
 *	  Finding a cover for a whole filter, from the covers of its clauses.
 */
#ifndef PUSHIDX_GUARD_COMBINE_H
#define PUSHIDX_GUARD_COMBINE_H

#include "live/guard/cover.h"

/* What the cover may consist of. */
typedef struct CoverOptions
{
	const TableInfo *table;
	bool basic_only;	  /* must each term be on one basic part, to need no quota? */
	bool only_equalities; /* ignore the other kinds of guard? */
} CoverOptions;

extern Cover *combine_clauses(Node *clause, const CoverOptions *options);

#endif /* PUSHIDX_GUARD_COMBINE_H */
