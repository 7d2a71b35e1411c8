/*
 * refit_mirror.h
 *	  Having an index's writers add their rows to a refit's file too.
 *
 * The sign for that is a lock that the refit holds, so it lapses however the refit ends.
 */
#ifndef PUSHIDX_REFIT_MIRROR_H
#define PUSHIDX_REFIT_MIRROR_H

#include "utils/relcache.h"

/* These last through commits.  An insert that is under way may not notice either. */
extern void mirror_begin(Oid index);
extern void mirror_end(Oid index);

/* Returns the index's own file, and sets the second one that a row must go to, or InvalidOid. */
extern Oid mirror_find_files(Relation index, Oid *second);

#endif /* PUSHIDX_REFIT_MIRROR_H */
