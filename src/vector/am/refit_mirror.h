/*
 * refit_mirror.h
 *	  Having an index's writers add their rows to a refit's file too.
 *
 * The sign for that is a lock that the refit holds, so it lapses however the refit ends.
 */
#ifndef PUSHIDX_AM_REFIT_MIRROR_H
#define PUSHIDX_AM_REFIT_MIRROR_H

#include "utils/relcache.h"

typedef struct IndexFiles
{
	Oid own;
	Oid second; /* or InvalidOid */
} IndexFiles;

/* These last through commits.  A statement that is under way may not notice either. */
extern void mirror_begin(Oid index, Oid stand_in);
extern void mirror_end(Oid index, Oid stand_in);

/*
 * The files that a row must go to.  The answer holds while the caller has the index open for
 * writing, as a refit waits for the table's writers before it relies on a file or drops one.
 */
extern IndexFiles mirror_find_files(Relation index);

#endif /* PUSHIDX_AM_REFIT_MIRROR_H */
