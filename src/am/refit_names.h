/*
 * refit_names.h
 *	  Telling a refit's indexes from a user's, and finding the one that has taken over.
 */
#ifndef PUSHIDX_REFIT_NAMES_H
#define PUSHIDX_REFIT_NAMES_H

#include "utils/relcache.h"

extern char *refit_name_stand_in(Relation index);
extern char *refit_name_retired(Oid successor);

/* The caller has locked the table. */
extern bool refit_is_leftover(Oid index);

/* The index that has taken over from a retired one; or InvalidOid. */
extern Oid refit_successor(Oid index);

/*
 * A name becomes an OID without a lock, and perhaps from a stale cache.  Lock that index and its
 * table; or if a refit has dropped it since, the one that took over.  Any other OID is returned.
 */
extern Oid refit_follow(Oid index);

#endif /* PUSHIDX_REFIT_NAMES_H */
