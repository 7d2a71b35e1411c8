/*
 * refit.c
 *	  Fitting an index afresh while its readers and writers go on, and dropping leftovers.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "catalog/indexing.h"
#include "catalog/pg_namespace.h"
#include "commands/progress.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/backend_progress.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/fault.h"
#include "base/relfile.h"
#include "vector/am/am.h"
#include "vector/am/opened.h"
#include "vector/am/refit_mirror.h"
#include "vector/am/refit_names.h"
#include "vector/am/refit_shmem.h"
#include "vector/refit/refit.h"

/* One refit.  For a temporary index, the stand-in is the index itself. */
typedef struct Refit
{
	Oid heap;
	Oid index;
	Oid stand_in;
	uint64 seed;
	bool is_plain; /* no expression or predicate, so the build reads no other table */
} Refit;

/* Each step is a transaction with an active snapshot, which end_step() commits. */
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

/*
 * Begin a step that may take long.  If the index has no expression or predicate, set
 * PROC_IN_SAFE_IC, so that concurrent builds on other tables need not wait for our snapshot.
 */
static void
begin_long_step(const Refit *refit)
{
	LWLockAcquire(ProcArrayLock, LW_EXCLUSIVE);
	MyProc->statusFlags |= refit->is_plain ? PROC_IN_SAFE_IC : 0;
	ProcGlobal->statusFlags[MyProc->pgxactoff] = MyProc->statusFlags;
	LWLockRelease(ProcArrayLock);
	begin_step();
}

/* Hold REFIT_LOCK on a relation through our commits, or release it.  An error releases it too. */
static void
keep_locked(Oid relation, bool keep)
{
	LockRelId id = {relation, MyDatabaseId};

	(keep ? LockRelationIdForSession : UnlockRelationIdForSession)(&id, REFIT_LOCK);
}

/*
 * Wait for the transactions whose lock on a relation conflicts with "mode", without taking that
 * lock ourselves.  Then commit.
 */
static void
wait_for_lockers(Oid relation, LOCKMODE mode, int phase)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relation);
	pgstat_progress_update_param(PROGRESS_CREATEIDX_PHASE, phase);
	WaitForLockers(tag, mode, true);
	SPI_commit();
}

/* Wait for the transactions whose snapshots may be older than "limit".  Then commit. */
static void
wait_for_snapshots(TransactionId limit, int phase)
{
	pgstat_progress_update_param(PROGRESS_CREATEIDX_PHASE, phase);
	WaitForOlderSnapshots(limit, true);
	SPI_commit();
}

/* Drop a dead index, once nobody can be using its file. */
static void
drop_index(Oid heap, Oid index)
{
	ObjectAddress address = {RelationRelationId, index};

	fault_point("refit_dead");
	wait_for_lockers(heap, AccessExclusiveLock, PROGRESS_CREATEIDX_PHASE_WAIT_5);
	begin_step();
	relfile_announce_drop(relfile_as_of(index, NULL));
	performDeletion(&address, DROP_RESTRICT,
					PERFORM_DELETION_CONCURRENT_LOCK | PERFORM_DELETION_INTERNAL);
	end_step();
}

/* Take a live index out of use, by the steps of DROP INDEX CONCURRENTLY. */
static void
retire_index(Oid heap, Oid index)
{
	begin_step();
	index_set_state_flags(index, INDEX_DROP_CLEAR_VALID);
	CacheInvalidateRelcacheByRelid(heap);
	end_step();

	wait_for_lockers(heap, AccessExclusiveLock, PROGRESS_CREATEIDX_PHASE_WAIT_4);
	begin_step();
	index_concurrently_set_dead(heap, index);
	end_step();
}

/* Drop an index for which refit_is_leftover() is true, without blocking queries or writes. */
void
refit_drop_leftover(Oid heap, Oid index)
{
	keep_locked(heap, true);
	keep_locked(index, true);
	if (am_index_is_live(index))
		retire_index(heap, index);
	drop_index(heap, index);
	keep_locked(index, false);
	keep_locked(heap, false);
}

/*
 * Build the stand-in, as the table's owner.  The server's index_concurrently_build() would go on to
 * mark it ready for inserts.
 */
static void
build_under_snapshot(const Refit *refit)
{
	Opened opened = {table_open(refit->heap, REFIT_LOCK),
					 index_open(refit->stand_in, RowExclusiveLock)};
	IndexInfo *info;

	opened_become_owner(&opened);
	info = BuildIndexInfo(opened.index);
	info->ii_Concurrent = true;
	index_build(opened.heap, opened.index, info, false, true);
	opened_end(opened);
}

/* Have the access method build the new file, knowing that it is for a refit. */
static void
build_stand_in(const Refit *refit)
{
	refit_set_building(refit->stand_in, refit->seed);
	PG_TRY();
	{
		if (refit->stand_in == refit->index)
			compat_reindex(refit->index);
		else
			build_under_snapshot(refit);
	}
	PG_FINALLY();
	{
		refit_set_building(InvalidOid, 0);
	}
	PG_END_TRY();
}

/*
 * Mark the stand-in dead.  A dead index stays behind when its table moves to another schema, so
 * record a dependency that drops the stand-in along with its own schema.
 */
static void
mark_dead(Oid index, Oid schema)
{
	ObjectAddress depender = {RelationRelationId, index};
	ObjectAddress referenced = {NamespaceRelationId, schema};

	CommandCounterIncrement();
	index_set_state_flags(index, INDEX_DROP_SET_DEAD);
	recordDependencyOn(&depender, &referenced, DEPENDENCY_AUTO);
}

/*
 * Make the stand-in's catalog entries and empty file, note the seed, and begin to report progress.
 */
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
													 refit_name_stand_in(opened.index));
	mark_dead(refit->stand_in, RelationGetNamespace(opened.index));
	opened_end(opened);
}

/*
 * Add the rows that came during the build.  Returns the XID that every snapshot must be newer than
 * before the new file is used.
 */
static TransactionId
catch_up(const Refit *refit)
{
	Snapshot snapshot = RegisterSnapshot(GetActiveSnapshot());
	TransactionId limit = snapshot->xmin;

	validate_index(refit->heap, refit->stand_in, snapshot);
	UnregisterSnapshot(snapshot);
	return limit;
}

/* Give a relation the file that a row of pg_class describes. */
static void
assign_file(Relation catalog, Oid relation, HeapTuple source)
{
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(relation));
	Form_pg_class from = (Form_pg_class) GETSTRUCT(source);
	Form_pg_class to = (Form_pg_class) GETSTRUCT(tuple);

	to->relfilenode = from->relfilenode;
	to->relpages = from->relpages;
	to->reltuples = from->reltuples;
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
}

/*
 * Exchange the files of the index and its stand-in.  Our locks keep anyone else from changing or
 * deleting their rows of pg_class.
 */
static void
exchange_files(const Refit *refit)
{
	Relation catalog = table_open(RelationRelationId, RowExclusiveLock);
	HeapTuple index = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(refit->index));
	HeapTuple stand_in = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(refit->stand_in));

	if (!HeapTupleIsValid(index) || !HeapTupleIsValid(stand_in))
		elog(ERROR, "cache lookup failed for index %u or %u", refit->index, refit->stand_in);
	assign_file(catalog, refit->index, stand_in);
	assign_file(catalog, refit->stand_in, index);
	table_close(catalog, RowExclusiveLock);
}

/* Drop what earlier refits of this table have left. */
static void
drop_leftovers(Oid heap)
{
	foreach_oid(index, am_list_indexes(heap))
		if (refit_is_leftover(index))
			refit_drop_leftover(heap, index);
}

/* Refit an index, by the steps in refit.h. */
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

	begin_long_step(&refit);
	build_stand_in(&refit);
	end_step();
	mirror_begin(index, refit.stand_in);
	fault_point("refit_built");

	wait_for_lockers(heap, ShareLock, PROGRESS_CREATEIDX_PHASE_WAIT_2);
	begin_long_step(&refit);
	limit = catch_up(&refit);
	end_step();
	wait_for_snapshots(limit, PROGRESS_CREATEIDX_PHASE_WAIT_3);
	fault_point("refit_validated");

	begin_step();
	exchange_files(&refit);
	end_step();
	fault_point("refit_swapped");
	mirror_end(index, refit.stand_in);
	if (refit_shmem_exists())
		refit_note_outcome(index, false);

	/* Some functions, such as pg_prewarm(), lock an index and not its table. */
	wait_for_lockers(index, AccessExclusiveLock, PROGRESS_CREATEIDX_PHASE_WAIT_4);
	drop_index(heap, refit.stand_in);

	keep_locked(refit.stand_in, false);
	keep_locked(index, false);
	keep_locked(heap, false);
	pgstat_progress_end_command();
}

/* Refit a temporary index in place and without committing, as no other session can be using it. */
void
refit_temporary(Oid heap, Oid index)
{
	Refit refit = {heap, index, index};
	Relation rel = index_open(index, AccessExclusiveLock);

	refit.seed = side_open(rel, false)->space.seed;
	index_close(rel, NoLock);
	build_stand_in(&refit);
}
