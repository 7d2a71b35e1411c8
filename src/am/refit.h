/*
 * refit.h
 *	  Fitting an index afresh beside its readers and writers.
 *
 * A refit takes the steps of REINDEX CONCURRENTLY: it builds a stand-in, which then takes the
 * index's name, and drops the retired one.  That command itself would not do.  It cannot run inside
 * a procedure that is called by another, and what it leaves behind when it is stopped cannot be
 * told from a user's own index, least of all once a TRUNCATE has made it valid.  Ours have reserved
 * names, so any that is found while no refit holds the table's lock is a leftover.
 */
#ifndef PUSHIDX_REFIT_H
#define PUSHIDX_REFIT_H

#include "am/refit_names.h"

#define REFIT_LOCK ShareUpdateExclusiveLock

/*
 * These two commit several times.  The caller has REFIT_LOCK on the table and the
 * index, has no snapshot, and is connected to SPI non-atomically.
 */
extern void refit_index(Oid heap, Oid index);
extern void refit_drop_leftover(Oid heap, Oid index);

/* In place, as no other session can be using it. */
extern void refit_temporary(Oid heap, Oid index);

/* Is this build a refit?  If so, tell the seed and the OID that the index had. */
extern bool refit_is_building(Relation index, uint64 *seed, Oid *replaces);

#endif /* PUSHIDX_REFIT_H */
