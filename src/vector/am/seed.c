/*
 * seed.c
 *	  The seed that an index has by default: the hash of the name that it will go by.
 *
 * REINDEX CONCURRENTLY builds a copy under another name, which may have lost the end of the
 * original's, and tells the access method nothing.  But it keeps each original and each copy
 * locked, and makes the copies in the order of the originals.
 */
#include "postgres.h"

#include "storage/lmgr.h"

#include "vector/am/am.h"
#include "vector/math/hash.h"

/* The names of the table's pushidx indexes that we have locked: the valid ones, or the others. */
static List *
list_locked(Relation heap, bool valid)
{
	List *indexes = NIL;
	ListCell *cell;

	foreach(cell, am_list_indexes(RelationGetRelid(heap)))
	{
		Relation index = RelationIdGetRelation(lfirst_oid(cell));

		if (!RelationIsValid(index))
			continue;
		if (index->rd_index->indisvalid == valid &&
			CheckRelationLockedByMe(index, ShareUpdateExclusiveLock, false))
			indexes = lappend(indexes, pstrdup(RelationGetRelationName(index)));
		RelationClose(index);
	}
	return indexes;
}

static const char *
lasting_name(Relation heap, const char *name)
{
	List *originals = list_locked(heap, true);
	List *copies = list_locked(heap, false);
	ListCell *original;
	ListCell *copy;

	/* An invalid index is rebuilt only if it is asked for by name, and so alone. */
	if (originals == NIL && list_length(copies) == 2)
		return strcmp(linitial(copies), name) == 0 ? lsecond(copies) : linitial(copies);
	forboth(original, originals, copy, copies)
		if (strcmp(lfirst(copy), name) == 0)
			return lfirst(original);
	return name;
}

uint64
seed_of_index(Relation heap, Relation index, bool concurrent)
{
	const char *name = RelationGetRelationName(index);

	return seed_from_text(concurrent ? lasting_name(heap, name) : name);
}
