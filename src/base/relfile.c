/*
 * relfile.c
 *	  Reading and extending one particular file of a relation, even if the catalog names another.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lock.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"

#include "base/relfile.h"
#include "base/sysscan.h"

#if PG_VERSION_NUM >= 160000
#define LOCATOR(rel, file) ((RelFileLocator){(rel)->rd_locator.spcOid, MyDatabaseId, file})
#else
#define LOCATOR(rel, file) ((RelFileNode){(rel)->rd_node.spcNode, MyDatabaseId, file})
#endif

/*
 * Lock a file until the transaction ends, and return whether that succeeded.  Only locks on
 * relations are replayed on a standby, so this locks a shared catalog whose OID is the file's
 * number.  No such catalog exists, since their OIDs are all lower than the number of any user's
 * file.
 */
static bool
lock_file(Oid file, LOCKMODE mode, bool wait)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, InvalidOid, file);
	return LockAcquire(&tag, mode, false, !wait) != LOCKACQUIRE_NOT_AVAIL;
}

/*
 * On a standby, retain a file (see relfile.h) without waiting.  Returns false if its drop is being
 * replayed.
 */
bool
relfile_try_retain(Oid file)
{
	return lock_file(file, AccessShareLock, false);
}

/* On the primary, announce that the current transaction is about to drop a file. */
void
relfile_announce_drop(Oid file)
{
	(void) lock_file(file, AccessExclusiveLock, true);
}

/*
 * Returns the file that the relation has now.  On a standby, the file is retained.  The change to a
 * new file is replayed before the drop of the old one, so a file that is still current after it has
 * been locked is safe.
 */
Oid
relfile_current(Relation rel)
{
	Oid retained = InvalidOid;

	AcceptInvalidationMessages();
	while (RecoveryInProgress() && retained != rel->rd_rel->relfilenode)
	{
		retained = rel->rd_rel->relfilenode;
		(void) lock_file(retained, AccessShareLock, true);
		AcceptInvalidationMessages();
	}
	return rel->rd_rel->relfilenode;
}

/*
 * Returns the file that pg_class gives a relation under a snapshot, or InvalidOid if the snapshot
 * does not see the relation.  NULL stands for a new snapshot.
 */
Oid
relfile_as_of(Oid relation, Snapshot snapshot)
{
	Oid file = InvalidOid;

	if (snapshot == NULL)
		InvalidateCatalogSnapshot();
	foreach_catalog_row(scan, sysscan_by_oid(RelationRelationId, ClassOidIndexId, Anum_pg_class_oid,
											 relation, snapshot))
		file = ((Form_pg_class) GETSTRUCT(scan.tuple))->relfilenode;
	return file;
}

/*
 * Does the relcache name this file?  For a temporary relation the answer is always yes, so callers
 * can assume that any other file uses shared buffers.
 */
static inline bool
is_current(Relation rel, Oid file)
{
	return likely(rel->rd_rel->relfilenode == file);
}

/* Returns the length of the file's main fork. */
BlockNumber
relfile_count_blocks(Relation rel, Oid file)
{
	if (is_current(rel, file))
		return RelationGetNumberOfBlocks(rel);
	return smgrnblocks(smgropen(LOCATOR(rel, file), rel->rd_backend), MAIN_FORKNUM);
}

/* Returns a pinned buffer with a block of the file's main fork.  "strategy" may be NULL. */
Buffer
relfile_read(Relation rel, Oid file, BlockNumber block, BufferAccessStrategy strategy)
{
	if (is_current(rel, file))
		return ReadBufferExtended(rel, MAIN_FORKNUM, block, RBM_NORMAL, strategy);
	return ReadBufferWithoutRelcache(LOCATOR(rel, file), MAIN_FORKNUM, block, RBM_NORMAL, strategy,
									 RelationIsPermanent(rel));
}

/* Pin the buffer if it still holds this block, and return whether it does. */
bool
relfile_pin_recent(Relation rel, Oid file, BlockNumber block, Buffer buffer)
{
	return ReadRecentBuffer(LOCATOR(rel, file), MAIN_FORKNUM, block, buffer);
}

/* Set *tag to the buffer tag of the file's first block. */
void
relfile_init_tag(Relation rel, Oid file, BufferTag *tag)
{
#if PG_VERSION_NUM >= 160000
	InitBufferTag(tag, &LOCATOR(rel, file), MAIN_FORKNUM, 0);
#else
	INIT_BUFFERTAG(*tag, LOCATOR(rel, file), MAIN_FORKNUM, 0);
#endif
}

/*
 * Add a zeroed page to the file, and return its buffer, exclusively locked.  The caller must keep
 * others from extending the file.
 */
Buffer
relfile_extend(Relation rel, Oid file, ForkNumber fork)
{
	if (is_current(rel, file))
		return ReadBufferExtended(rel, fork, P_NEW, RBM_ZERO_AND_LOCK, NULL);
#if PG_VERSION_NUM >= 160000
	return ExtendBufferedRel(
		BMR_SMGR(smgropen(LOCATOR(rel, file), rel->rd_backend), rel->rd_rel->relpersistence), fork,
		NULL, EB_SKIP_EXTENSION_LOCK | EB_LOCK_FIRST);
#else
	return ReadBufferWithoutRelcache(LOCATOR(rel, file), fork, P_NEW, RBM_ZERO_AND_LOCK, NULL,
									 RelationIsPermanent(rel));
#endif
}
