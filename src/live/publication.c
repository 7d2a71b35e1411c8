/*
 * publication.c
 *	  Keeping a watch and a publication from making a table's UPDATE and DELETE fail.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_publication.h"
#include "miscadmin.h"
#include "storage/lmgr.h"

#include "base/compat.h"
#include "live/publication.h"

/* This asks what the executor does before each UPDATE and DELETE. */
bool
publication_allows_writes(Relation rel)
{
	PublicationDesc desc;

	RelationBuildPublicationDesc(rel, &desc);
	if (!desc.rf_valid_for_update || !desc.rf_valid_for_delete ||
		!compat_publications_allow_writes(rel))
		return false;
	return !(desc.pubactions.pubupdate || desc.pubactions.pubdelete) ||
		   rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ||
		   rel->rd_rel->relreplident == REPLICA_IDENTITY_FULL ||
		   OidIsValid(RelationGetReplicaIndex(rel));
}

/* The two modes conflict with each other, and neither with itself. */
void
publication_lock_for_table(void)
{
	LockDatabaseObject(PublicationRelationId, InvalidOid, 0, ShareLock);
}

void
publication_lock_for_publication(void)
{
	LockDatabaseObject(PublicationRelationId, InvalidOid, 0, RowExclusiveLock);
}

void
publication_check(List *relids)
{
	ListCell *cell;

	foreach(cell, relids)
	{
		Relation rel = try_relation_open(lfirst_oid(cell), AccessShareLock);

		CHECK_FOR_INTERRUPTS();
		if (rel == NULL)
			continue;
		if (rel->rd_rel->relreplident == REPLICA_IDENTITY_FULL && !publication_allows_writes(rel))
			ereport(ERROR,
					(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					 errmsg("a publication leaves out columns of table \"%s\"",
							RelationGetRelationName(rel)),
					 errdetail("A watch gives it REPLICA IDENTITY FULL, and then UPDATE and DELETE "
							   "on it would fail."),
					 errhint("Publish it with no column list and with any generated columns, "
							 "publish only its inserts, or do not watch it.")));
		relation_close(rel, AccessShareLock);
	}
}
