/*
 * identity.h
 *	  Giving watched tables REPLICA IDENTITY FULL, and putting back what they had.
 *
 * A table is covered if it is watched, or is a partition, at any level, of one that is.  A covered
 * table has a mark that saves its former identity, unless that was the default.
 */
#ifndef PUSHIDX_WATCH_IDENTITY_H
#define PUSHIDX_WATCH_IDENTITY_H

#include "nodes/pg_list.h"

/* Invalid for a table that is no partition. */
extern Oid identity_find_parent(Oid relid);
extern bool identity_is_covered(Oid relid);

/* The OIDs of the covered tables among a table and its partitions.  This locks nothing. */
extern List *identity_list_covered(Oid relid);

/* A table and its partitions are to be covered.  Returns whether any identity has changed. */
extern bool identity_claim(Oid relid, bool was_covered);

/* One of a table's indexes has been renamed, and may be the one to put back. */
extern void identity_rename_index(Oid relid, const char *from, char *to);

/*
 * A table that was covered has lost its watch or its parent.  "dropped" holds the Marks that the
 * same statement has dropped, as DROP EXTENSION does.
 */
extern void identity_release(Oid relid, List *dropped);

#endif /* PUSHIDX_WATCH_IDENTITY_H */
