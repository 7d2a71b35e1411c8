/*
 * relfile.h
 *	  Reading and extending one particular file of a relation, even if the catalog names another.
 *
 * A refit gives an index a new file without locking its users out, so the file that the relcache
 * names can change whenever invalidations are accepted.  A user of the index therefore notes the
 * file's number once, and passes it to every call.  All files of a relation are in its tablespace.
 *
 * The primary waits for its own users of an old file before it drops the file, but cannot wait for
 * a standby's.  So a user on a standby "retains" the file: it holds a lock on it until its
 * transaction ends.  The primary announces the drop by taking the conflicting lock, whose replay is
 * a recovery conflict for those users alone.
 */
#ifndef PUSHIDX_BASE_RELFILE_H
#define PUSHIDX_BASE_RELFILE_H

#include "storage/buf_internals.h"
#include "utils/rel.h"

extern Oid relfile_current(Relation rel);
extern Oid relfile_as_of(Oid relation, Snapshot snapshot);
extern bool relfile_try_retain(Oid file);
extern void relfile_announce_drop(Oid file);
extern BlockNumber relfile_count_blocks(Relation rel, Oid file);
extern Buffer relfile_read(Relation rel, Oid file, BlockNumber block,
						   BufferAccessStrategy strategy);
extern bool relfile_pin_recent(Relation rel, Oid file, BlockNumber block, Buffer buffer);
extern void relfile_init_tag(Relation rel, Oid file, BufferTag *tag);
extern Buffer relfile_extend(Relation rel, Oid file, ForkNumber fork);

#endif /* PUSHIDX_BASE_RELFILE_H */
