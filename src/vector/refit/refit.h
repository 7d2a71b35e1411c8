/*
 * refit.h
 *	  Fitting an index afresh while its readers and writers go on.
 *
 * The index stays valid throughout, and keeps its OID and name.  Only its file is replaced:
 *
 * 1.  A second index, the stand-in, is made to own the new file.  It is marked dead (not indislive)
 * from the start, so that no dump, plan, write or command that goes by the table's indexes takes
 * any notice of it.
 *
 * 2.  The stand-in is built under a snapshot.  Then the index's writers add their rows to both
 * files, and the rows that came between the snapshot and that moment are added as in CREATE INDEX
 * CONCURRENTLY.
 *
 * 3.  Once no older snapshot is left, the two indexes exchange their files in pg_class.  That needs
 * no exclusive lock, as both files are complete and each user keeps to the file that it began with.
 *
 * 4.  Every later search reads the new file.  When the earlier searches are done, the stand-in is
 * dropped with the old file.
 *
 * Wherever this is stopped, the index has a complete file.  Stand-ins have reserved names, so any
 * that is found while no refit holds the table's lock is a leftover.
 *
 * refit_index() and refit_drop_leftover() run in the refit worker or in CALL refit(), and commit
 * several times.  The caller has REFIT_LOCK on the table and the index, has no snapshot, and is
 * connected to SPI non-atomically.
 */
#ifndef PUSHIDX_REFIT_REFIT_H
#define PUSHIDX_REFIT_REFIT_H

/* This keeps out VACUUM, DDL and other refits, but neither queries nor writes. */
#define REFIT_LOCK ShareUpdateExclusiveLock

extern void refit_index(Oid heap, Oid index);
extern void refit_drop_leftover(Oid heap, Oid index);

extern void refit_temporary(Oid heap, Oid index);

#endif /* PUSHIDX_REFIT_REFIT_H */
