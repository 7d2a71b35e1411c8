/*
 * refit_mirror.c
 *	  Having an index's writers add their rows to a refit's file too.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/inval.h"

#include "base/relfile.h"
#include "vector/am/am.h"
#include "vector/am/refit_mirror.h"

/* The server takes no such lock on a relation.  Unlike an advisory one, an error releases it. */
static LOCKTAG
mirror_tag(Oid index)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, RelationRelationId, index, 0);
	return tag;
}

/* The stand-in is marked for as long as the index is, so a writer that sees one finds the other. */
void
mirror_begin(Oid index, Oid stand_in)
{
	LOCKTAG tags[] = {mirror_tag(stand_in), mirror_tag(index)};

	for (int i = 0; i < lengthof(tags); i++)
		(void) LockAcquire(&tags[i], ExclusiveLock, true, false);
}

void
mirror_end(Oid index, Oid stand_in)
{
	LOCKTAG tags[] = {mirror_tag(index), mirror_tag(stand_in)};

	for (int i = 0; i < lengthof(tags); i++)
		(void) LockRelease(&tags[i], ExclusiveLock, true);
}

static bool
is_mirrored(Oid index)
{
	LOCKTAG tag = mirror_tag(index);

	if (LockAcquire(&tag, ShareLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return true;
	(void) LockRelease(&tag, ShareLock, false);
	return false;
}

/*
 * The index's stand-in, or InvalidOid if the refit is past needing writers' help.  Our lock on it
 * keeps its file in place should the refit be stopped.
 */
static Oid
lock_stand_in(Relation index)
{
	ListCell *cell;

	AcceptInvalidationMessages();
	foreach(cell, am_list_indexes(index->rd_index->indrelid))
	{
		Oid other = lfirst_oid(cell);

		if (other == RelationGetRelid(index) || !is_mirrored(other))
			continue;
		LockRelationOid(other, RowExclusiveLock);
		return is_mirrored(other) ? other : InvalidOid;
	}
	return InvalidOid;
}

/*
 * The locks are looked at first.  If a refit has let them go, all have been told which file is the
 * index's.  Otherwise the two files may be exchanged at any moment, but the new one is known by its
 * number, which is the stand-in's OID.
 */
IndexFiles
mirror_find_files(Relation index)
{
	Oid stand_in = is_mirrored(RelationGetRelid(index)) ? lock_stand_in(index) : InvalidOid;
	Oid own = relfile_current(index);

	return (IndexFiles){own, own == stand_in ? relfile_as_of(stand_in, NULL) : stand_in};
}
