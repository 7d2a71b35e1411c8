/*
 * refit_mirror.c
 *	  Having an index's writers add their rows to a refit's file too.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lock.h"

#include "am/refit_mirror.h"
#include "am/refit_names.h"
#include "base/relfile.h"

/* The server takes no such lock on a relation.  Unlike an advisory one, an error releases it. */
static LOCKTAG
mirror_tag(Oid index)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, MyDatabaseId, RelationRelationId, index, 0);
	return tag;
}

void
mirror_begin(Oid index)
{
	LOCKTAG tag = mirror_tag(index);

	(void) LockAcquire(&tag, ExclusiveLock, true, false);
}

void
mirror_end(Oid index)
{
	LOCKTAG tag = mirror_tag(index);

	(void) LockRelease(&tag, ExclusiveLock, true);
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
 * The lock is looked at first.  If a refit has let it go, all have been told which file is the
 * index's.  Otherwise the two files may be exchanged at any moment, but the new one is known by its
 * number, which is the stand-in's OID.  Neither is dropped while we have our lock on the table.
 */
Oid
mirror_find_files(Relation index, Oid *second)
{
	bool mirrored = is_mirrored(RelationGetRelid(index));
	Oid own = relfile_current(index);
	Oid stand_in = mirrored ? refit_find_stand_in(index->rd_index->indrelid) : InvalidOid;

	*second = own == stand_in ? relfile_as_of(stand_in, NULL) : stand_in;
	return own;
}
