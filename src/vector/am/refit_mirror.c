/*
 * refit_mirror.c
 *	  Having an index's writers add their rows to a refit's new file too.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/inval.h"

#include "base/compat.h"
#include "base/relfile.h"
#include "vector/am/am.h"
#include "vector/am/refit_mirror.h"

/*
 * Return the tag of an index's "mark", the lock that a refit holds while writers must insert into
 * both files.  It is an object lock, which is free for this use as the server takes none on a
 * relation.  A session-level advisory lock would not do, as an error does not release it.
 */
static LOCKTAG
mirror_tag(Oid index)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, RelationRelationId, index, 0);
	return tag;
}

/*
 * Make writers use both files, until mirror_end() or an error; the marks are held across commits.
 * A statement that is under way may not notice.  The stand-in is marked for as long as the index
 * is, so a writer that sees the index's mark finds the stand-in.
 */
void
mirror_begin(Oid index, Oid stand_in)
{
	LOCKTAG tags[] = {mirror_tag(stand_in), mirror_tag(index)};

	for (int i = 0; i < lengthof(tags); i++)
		(void) LockAcquire(&tags[i], ExclusiveLock, true, false);
}

/* Let writers go back to one file.  A statement that is under way may not notice. */
void
mirror_end(Oid index, Oid stand_in)
{
	LOCKTAG tags[] = {mirror_tag(index), mirror_tag(stand_in)};

	for (int i = 0; i < lengthof(tags); i++)
		(void) LockRelease(&tags[i], ExclusiveLock, true);
}

/* Does another process hold this index's mark?  This never waits. */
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
 * Lock and return the index's stand-in, or return InvalidOid if the refit no longer needs writers
 * to use it.  Our lock keeps the stand-in's file in place should the refit be stopped.
 */
static Oid
lock_stand_in(Relation index)
{
	AcceptInvalidationMessages();
	foreach_oid(other, am_list_indexes(index->rd_index->indrelid))
	{
		if (other == RelationGetRelid(index) || !is_mirrored(other))
			continue;
		LockRelationOid(other, RowExclusiveLock);
		return is_mirrored(other) ? other : InvalidOid;
	}
	return InvalidOid;
}

/*
 * Return the files that a row must go to.  The answer holds while the caller has the index open for
 * writing, as a refit waits for the table's writers before it relies on a file or drops one.
 *
 * The marks are looked at first.  If a refit has released them, its invalidations have been sent,
 * and relfile_current() gives the right file.  Otherwise the two files may be exchanged at any
 * moment, but the new file is known by its number, which is the stand-in's OID.
 */
IndexFiles
mirror_find_files(Relation index)
{
	Oid stand_in = is_mirrored(RelationGetRelid(index)) ? lock_stand_in(index) : InvalidOid;
	Oid own = relfile_current(index);

	return (IndexFiles){own, own == stand_in ? relfile_as_of(stand_in, NULL) : stand_in};
}
