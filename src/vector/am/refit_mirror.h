/*
 * refit_mirror.h
 *	  Having an index's writers add their rows to a refit's new file too.
 *
 * The signal to writers is a lock that the refit holds, so it lapses however the refit ends.
 * refit/refit.h gives the steps of a refit, and says what its stand-in is.
 */
#ifndef PUSHIDX_AM_REFIT_MIRROR_H
#define PUSHIDX_AM_REFIT_MIRROR_H

#include "utils/relcache.h"

/* The files that a writer must keep up to date. */
typedef struct IndexFiles
{
	Oid own;
	Oid second; /* or InvalidOid */
} IndexFiles;

extern void mirror_begin(Oid index, Oid stand_in);
extern void mirror_end(Oid index, Oid stand_in);

extern IndexFiles mirror_find_files(Relation index);

#endif /* PUSHIDX_AM_REFIT_MIRROR_H */
