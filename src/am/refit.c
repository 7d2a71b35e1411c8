/*
 * refit.c
 *	  Fitting an index afresh beside its readers and writers, and clearing up after that.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "commands/defrem.h"
#include "commands/progress.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/backend_progress.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "am/am.h"
#include "am/opened.h"
#include "am/refit.h"
#include "base/compat.h"
#include "base/fault.h"

/* Each is followed by a number.  A retired index has the OID of the one that took over. */
#define STAND_IN_PREFIX "pushidx_refit_new_"
#define RETIRED_PREFIX "pushidx_refit_old_"

typedef struct Refit
{
	Oid heap;
	Oid index;
	Oid stand_in;
	uint64 seed;
	bool is_plain; /* it has no expression or predicate, and so reads no other table */
} Refit;

/* While the server has the access method build it. */
static const Refit *building;

static Oid
oid_in_name(const char *name, const char *prefix)
{
	const char *digits = name + strlen(prefix);

	if (strncmp(name, prefix, strlen(prefix)) != 0 || digits[strspn(digits, "0123456789")] != '\0')
		return InvalidOid;
	return atooid(digits);
}

static bool
has_reserved_name(Oid index)
{
	const char *name = get_rel_name(index);

	return name != NULL && (OidIsValid(oid_in_name(name, STAND_IN_PREFIX)) ||
							OidIsValid(oid_in_name(name, RETIRED_PREFIX)));
}

static bool
are_alike(Oid a, Oid b)
{
	bool alike;

	/* An expression may be TOASTed. */
	PushActiveSnapshot(GetTransactionSnapshot());
	alike =
		get_index_column_opclass(a, 1) == get_index_column_opclass(b, 1) &&
		strcmp(pg_get_indexdef_columns(a, false), pg_get_indexdef_columns(b, false)) == 0 &&
		equal(am_stored_tree(a, Anum_pg_index_indpred), am_stored_tree(b, Anum_pg_index_indpred));
	PopActiveSnapshot();
	return alike;
}

/*
 * A dump that ran beside a refit can have the index under its retired name, and no other.  So a
 * valid one counts only if the table has another that does its work.  And CREATE INDEX on a
 * partitioned table attaches any index that fits, even a leftover, which is then the user's.
 */
bool
refit_is_leftover(Oid index)
{
	ListCell *cell;

	if (!has_reserved_name(index) || get_rel_relispartition(index))
		return false;
	if (!get_index_isvalid(index))
		return true;
	foreach(cell, am_list_indexes(IndexGetRelation(index, false)))
	{
		Oid other = lfirst_oid(cell);

		if (!has_reserved_name(other) && get_index_isvalid(other) && are_alike(index, other))
			return true;
	}
	return false;
}

Oid
refit_successor(Oid index)
{
	const char *name = get_rel_name(index);
	Oid successor = name != NULL ? oid_in_name(name, RETIRED_PREFIX) : InvalidOid;

	return IndexGetRelation(successor, true) == IndexGetRelation(index, true) ? successor
																			  : InvalidOid;
}

/* An index that somebody holds exclusively is passed over: it may be any user's. */
static bool
has_replaced(Oid index, Oid gone)
{
	bool replaced = false;

	if (!ConditionalLockRelationOid(index, AccessShareLock))
		return false;
	if (am_owns_index(index) && get_index_isvalid(index) &&
		(!RecoveryInProgress() || get_rel_persistence(index) == RELPERSISTENCE_PERMANENT))
	{
		Relation rel = index_open(index, NoLock);

		replaced = side_open(rel, false)->store.meta.replaces == gone;
		index_close(rel, NoLock);
	}
	UnlockRelationOid(index, AccessShareLock);
	return replaced;
}

Oid
refit_follow(Oid index)
{
	Oid heap;
	ListCell *cell;

	AcceptInvalidationMessages();
	heap = IndexGetRelation(index, true);
	if (OidIsValid(heap))
	{
		LockRelationOid(heap, AccessShareLock);
		LockRelationOid(index, AccessShareLock);
	}
	if (!OidIsValid(index) || get_rel_name(index) != NULL)
		return index;
	foreach(cell, am_list_indexes(heap))
		if (has_replaced(lfirst_oid(cell), index))
			return refit_follow(lfirst_oid(cell));
	return index;
}

bool
refit_is_building(Relation index, uint64 *seed, Oid *replaces)
{
	if (building == NULL || building->stand_in != RelationGetRelid(index))
		return false;
	*seed = building->seed;
	*replaces = building->index;
	return true;
}

static void
begin_step(void)
{
	PushActiveSnapshot(GetTransactionSnapshot());
}

static void
end_step(void)
{
	PopActiveSnapshot();
	SPI_commit();
}

/* Spare concurrent builds on other tables from waiting for this step's snapshot. */
static void
begin_long_step(const Refit *refit)
{
	LWLockAcquire(ProcArrayLock, LW_EXCLUSIVE);
	MyProc->statusFlags |= refit->is_plain ? PROC_IN_SAFE_IC : 0;
	ProcGlobal->statusFlags[MyProc->pgxactoff] = MyProc->statusFlags;
	LWLockRelease(ProcArrayLock);
	begin_step();
}

/* Hold a lock through our commits, or let it go.  An error lets it go too. */
static void
keep_locked(Oid relation, bool keep)
{
	LockRelId id = {relation, MyDatabaseId};

	(keep ? LockRelationIdForSession : UnlockRelationIdForSession)(&id, REFIT_LOCK);
}

/* Wait for the transactions whose lock on the table conflicts with one that we never take. */
static void
outwait_lockers(Oid heap, LOCKMODE mode, int phase)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, heap);
	pgstat_progress_update_param(PROGRESS_CREATEIDX_PHASE, phase);
	WaitForLockers(tag, mode, true);
	SPI_commit();
}

static void
outwait_snapshots(TransactionId limit, int phase)
{
	pgstat_progress_update_param(PROGRESS_CREATEIDX_PHASE, phase);
	WaitForOlderSnapshots(limit, true);
	SPI_commit();
}

/* Nobody may have it open when its flags fall, or when it goes. */
static void
drop_index(Oid heap, Oid index)
{
	ObjectAddress address = {RelationRelationId, index};

	outwait_lockers(heap, AccessExclusiveLock, PROGRESS_CREATEIDX_PHASE_WAIT_4);
	begin_step();
	index_concurrently_set_dead(heap, index);
	end_step();
	fault_point("refit_dead");

	outwait_lockers(heap, AccessExclusiveLock, PROGRESS_CREATEIDX_PHASE_WAIT_5);
	begin_step();
	performDeletion(&address, DROP_RESTRICT,
					PERFORM_DELETION_CONCURRENT_LOCK | PERFORM_DELETION_INTERNAL);
	end_step();
}

void
refit_drop_leftover(Oid heap, Oid index)
{
	keep_locked(heap, true);
	keep_locked(index, true);
	begin_step();
	index_set_state_flags(index, INDEX_DROP_CLEAR_VALID);
	CacheInvalidateRelcacheByRelid(heap);
	end_step();
	drop_index(heap, index);
	keep_locked(index, false);
	keep_locked(heap, false);
}

static void
build_stand_in(const Refit *refit)
{
	building = refit;
	PG_TRY();
	{
		if (refit->stand_in == refit->index)
			compat_reindex(refit->index);
		else
			index_concurrently_build(refit->heap, refit->stand_in);
	}
	PG_FINALLY();
	{
		building = NULL;
	}
	PG_END_TRY();
}

/* An earlier stand-in may have become the user's, name and all. */
static char *
name_stand_in(Relation index)
{
	for (Oid number = RelationGetRelid(index);; number++)
	{
		char *name = psprintf(STAND_IN_PREFIX "%u", number);

		if (!OidIsValid(get_relname_relid(name, RelationGetNamespace(index))))
			return name;
	}
}

static void
create_stand_in(Refit *refit)
{
	Opened opened = {table_open(refit->heap, REFIT_LOCK), index_open(refit->index, REFIT_LOCK)};
	const int which[] = {PROGRESS_CREATEIDX_COMMAND, PROGRESS_CREATEIDX_INDEX_OID,
						 PROGRESS_CREATEIDX_ACCESS_METHOD_OID};
	const int64 values[] = {PROGRESS_CREATEIDX_COMMAND_REINDEX_CONCURRENTLY, refit->index,
							opened.index->rd_rel->relam};

	pgstat_progress_start_command(PROGRESS_COMMAND_CREATE_INDEX, refit->heap);
	pgstat_progress_update_multi_param(lengthof(which), which, values);
	refit->seed = side_open(opened.index, false)->space.seed;
	refit->is_plain = heap_attisnull(opened.index->rd_indextuple, Anum_pg_index_indexprs, NULL) &&
					  heap_attisnull(opened.index->rd_indextuple, Anum_pg_index_indpred, NULL);

	opened_become_owner(&opened);
	refit->stand_in = index_concurrently_create_copy(opened.heap, refit->index,
													 opened.index->rd_rel->reltablespace,
													 name_stand_in(opened.index));
	opened_end(opened);
}

/* Add the rows that came during the build.  Returns what every snapshot must be newer than. */
static TransactionId
catch_up(const Refit *refit)
{
	Snapshot snapshot = RegisterSnapshot(GetActiveSnapshot());
	TransactionId limit = snapshot->xmin;

	validate_index(refit->heap, refit->stand_in, snapshot);
	UnregisterSnapshot(snapshot);
	return limit;
}

static void
drop_leftovers(Oid heap)
{
	ListCell *cell;

	foreach(cell, am_list_indexes(heap))
		if (refit_is_leftover(lfirst_oid(cell)))
			refit_drop_leftover(heap, lfirst_oid(cell));
}

void
refit_index(Oid heap, Oid index)
{
	Refit refit = {heap, index};
	TransactionId limit;

	keep_locked(heap, true);
	keep_locked(index, true);
	drop_leftovers(heap);

	begin_step();
	create_stand_in(&refit);
	keep_locked(refit.stand_in, true);
	end_step();
	fault_point("refit_created");

	outwait_lockers(heap, ShareLock, PROGRESS_CREATEIDX_PHASE_WAIT_1);
	begin_long_step(&refit);
	build_stand_in(&refit);
	end_step();
	fault_point("refit_built");

	outwait_lockers(heap, ShareLock, PROGRESS_CREATEIDX_PHASE_WAIT_2);
	begin_long_step(&refit);
	limit = catch_up(&refit);
	end_step();
	outwait_snapshots(limit, PROGRESS_CREATEIDX_PHASE_WAIT_3);

	begin_step();
	index_concurrently_swap(refit.stand_in, index, psprintf(RETIRED_PREFIX "%u", refit.stand_in));
	CacheInvalidateRelcacheByRelid(heap);
	end_step();
	fault_point("refit_swapped");

	/* An OID is followed through one refit only, so no statement may span two. */
	outwait_snapshots(ReadNextTransactionId(), PROGRESS_CREATEIDX_PHASE_WAIT_4);
	drop_index(heap, index);

	keep_locked(refit.stand_in, false);
	keep_locked(index, false);
	keep_locked(heap, false);
	pgstat_progress_end_command();
}

void
refit_temporary(Oid heap, Oid index)
{
	Refit refit = {heap, index, index};
	Relation rel = index_open(index, AccessExclusiveLock);

	refit.seed = side_open(rel, false)->space.seed;
	index_close(rel, NoLock);
	build_stand_in(&refit);
}
