/*
 * refit_copies.c
 *	  Dropping the valid copy that ALTER COLUMN ... TYPE makes of a stand-in that is left over.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "vector/am/refit_copies.h"
#include "vector/am/refit_names.h"

/* The indexes of reserved names that this transaction has built, in its memory. */
static List *suspects;

/* A suspect may be gone again, or may be the only index that does its work. */
static void
drop_copies(XactEvent event, void *arg)
{
	List *noted = suspects;
	ListCell *cell;

	suspects = NIL;
	foreach(cell, event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE ? noted : NIL)
	{
		ObjectAddress copy = {RelationRelationId, lfirst_oid(cell)};

		if (!refit_is_leftover(copy.objectId))
			continue;
		PushActiveSnapshot(GetTransactionSnapshot());
		performDeletion(&copy, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
		PopActiveSnapshot();
	}
}

/* A new table has had no refit.  Under any weaker lock, the drop would have to wait for others. */
void
refit_copies_note(Relation heap, Relation index)
{
	static bool registered;
	MemoryContext caller;

	if (!refit_name_is_reserved(RelationGetRelid(index)) ||
		heap->rd_createSubid != InvalidSubTransactionId ||
		!CheckRelationLockedByMe(heap, AccessExclusiveLock, false))
		return;
	if (!registered)
		RegisterXactCallback(drop_copies, NULL);
	registered = true;
	caller = MemoryContextSwitchTo(TopTransactionContext);
	suspects = lappend_oid(suspects, RelationGetRelid(index));
	MemoryContextSwitchTo(caller);
}
