/*
 * relfile.h
 *	  Reading one file of a relation, whichever file the catalog gives it meanwhile.
 *
 * A refit gives an index another file without locking its users out, so the relcache's idea of the
 * file can change whenever invalidations are accepted.  A user therefore notes the file's number
 * once, and names it in every call.  All such files of a relation are in its tablespace.
 */
#ifndef PUSHIDX_BASE_RELFILE_H
#define PUSHIDX_BASE_RELFILE_H

#include "storage/buf_internals.h"
#include "utils/rel.h"

/* The file that the relation has now.  On a standby, it is retained. */
extern Oid relfile_current(Relation rel);

/* The file that pg_class gives it under a snapshot (NULL takes a new one), or InvalidOid. */
extern Oid relfile_as_of(Oid relation, Snapshot snapshot);

/*
 * The primary waits for the users of a file before it drops it, but cannot wait for a standby's.
 * Those retain the file until their transaction ends.  The primary announces the drop, in the
 * transaction that does it, and that is a recovery conflict for them alone.
 */
extern bool relfile_try_retain(Oid file);
extern void relfile_announce_drop(Oid file);

extern BlockNumber relfile_count_blocks(Relation rel, Oid file);
extern Buffer relfile_read(Relation rel, Oid file, BlockNumber block);
extern bool relfile_pin_recent(Relation rel, Oid file, BlockNumber block, Buffer buffer);
extern void relfile_init_tag(Relation rel, Oid file, BufferTag *tag);

/* Add a zeroed page, and return it locked.  The caller keeps others from extending the file. */
extern Buffer relfile_extend(Relation rel, Oid file, ForkNumber fork);

#endif /* PUSHIDX_BASE_RELFILE_H */
