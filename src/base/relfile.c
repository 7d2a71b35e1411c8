/*
 * relfile.c
 *	  Reading one file of a relation, whichever file the catalog gives it meanwhile.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lock.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"

#include "base/relfile.h"

#if PG_VERSION_NUM >= 160000
#define LOCATOR(rel, file) ((RelFileLocator){(rel)->rd_locator.spcOid, MyDatabaseId, file})
#else
#define LOCATOR(rel, file) ((RelFileNode){(rel)->rd_node.spcNode, MyDatabaseId, file})
#endif

/*
 * Only locks on relations reach a standby.  This one is on a shared catalog that cannot exist, as
 * their OIDs are all lower than the number of any user's file.
 */
static bool
lock_file(Oid file, LOCKMODE mode, bool wait)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, InvalidOid, file);
	return LockAcquire(&tag, mode, false, !wait) != LOCKACQUIRE_NOT_AVAIL;
}

bool
relfile_try_retain(Oid file)
{
	return lock_file(file, AccessShareLock, false);
}

void
relfile_announce_drop(Oid file)
{
	(void) lock_file(file, AccessExclusiveLock, true);
}

/* The exchange of files is replayed before the drop, so a file that is still current is safe. */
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

Oid
relfile_as_of(Oid relation, Snapshot snapshot)
{
	Relation catalog = table_open(RelationRelationId, AccessShareLock);
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	Oid file;

	if (snapshot == NULL)
		InvalidateCatalogSnapshot();
	ScanKeyInit(&key, Anum_pg_class_oid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(relation));
	scan = systable_beginscan(catalog, ClassOidIndexId, true, snapshot, 1, &key);
	tuple = systable_getnext(scan);
	file = HeapTupleIsValid(tuple) ? ((Form_pg_class) GETSTRUCT(tuple))->relfilenode : InvalidOid;
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return file;
}

/* A temporary relation has no other file, so any other is in shared buffers. */
static inline bool
is_own(Relation rel, Oid file)
{
	return likely(rel->rd_rel->relfilenode == file);
}

BlockNumber
relfile_count_blocks(Relation rel, Oid file)
{
	if (is_own(rel, file))
		return RelationGetNumberOfBlocks(rel);
	return smgrnblocks(smgropen(LOCATOR(rel, file), rel->rd_backend), MAIN_FORKNUM);
}

Buffer
relfile_read(Relation rel, Oid file, BlockNumber block)
{
	if (is_own(rel, file))
		return ReadBuffer(rel, block);
	return ReadBufferWithoutRelcache(LOCATOR(rel, file), MAIN_FORKNUM, block, RBM_NORMAL, NULL,
									 RelationIsPermanent(rel));
}

bool
relfile_pin_recent(Relation rel, Oid file, BlockNumber block, Buffer buffer)
{
	return ReadRecentBuffer(LOCATOR(rel, file), MAIN_FORKNUM, block, buffer);
}

void
relfile_init_tag(Relation rel, Oid file, BufferTag *tag)
{
#if PG_VERSION_NUM >= 160000
	InitBufferTag(tag, &LOCATOR(rel, file), MAIN_FORKNUM, 0);
#else
	INIT_BUFFERTAG(*tag, LOCATOR(rel, file), MAIN_FORKNUM, 0);
#endif
}

Buffer
relfile_extend(Relation rel, Oid file, ForkNumber fork)
{
	if (is_own(rel, file))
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
