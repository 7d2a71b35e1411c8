/*
 * batch.c
 *	  The queries that are to be run at one cut, and the outcomes of their runs.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/wal.h"
#include "live/query/batch.h"
#include "live/subscription/registry.h"

/*
 * Take the lane's batch, if one is waiting to be run, and otherwise return NULL.  A batch that an
 * earlier worker had begun is handed to the decoder with the runs that it has.
 */
Batch *
batch_begin(Lane lane)
{
	Batch *batch;
	BatchState found = BATCH_DONE;

	AssertWorker(lane_job(lane));
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((batch = shmem_address(database->batches[lane])) != NULL &&
		(found = batch->state) == BATCH_CUT)
		batch->state = BATCH_RUNNING;
	LWLockRelease(&database->lock);
	if (found == BATCH_RUNNING)
	{
		/* Those runs may have seen any change to the catalog up to now. */
		batch->ran_until = wal_end();
		batch_finish(batch);
	}
	return found == BATCH_CUT ? batch : NULL;
}

/* Hand a batch to the decoder.  The caller must not use it afterwards. */
void
batch_finish(Batch *batch)
{
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	batch->state = BATCH_DONE;
	LWLockRelease(&database->lock);
	database_wake_decoder();
}

/* Return the lane's batch if it waits to be delivered.  Only the decoder may follow the pointer. */
Batch *
batch_if_done(Lane lane)
{
	Batch *batch;

	if (!DsaPointerIsValid(database->batches[lane]))
		return NULL;
	LWLockAcquire(&database->lock, LW_SHARED);
	if ((batch = shmem_address(database->batches[lane])) != NULL && batch->state != BATCH_DONE)
		batch = NULL;
	LWLockRelease(&database->lock);
	return batch;
}

/* Free what a run has left in its task, and the decoder has not taken. */
void
batch_clear_outcome(Task *task)
{
	if (DsaPointerIsValid(task->filter.successor))
		registry_remove(shmem_address(task->filter.successor));
	task->filter.successor = InvalidDsaPointer;
	task->filter.has_rebound = false;
	terms_clear(&task->changes);
	registry_remove_set(&task->dependencies);
	baseline_assign(&task->baseline, InvalidDsaPointer);
	tally_free(&task->tally);
	shmem_free_bytes(&task->records);
	shmem_free_bytes(&task->detail);
	spool_delete(&task->spool);
}

/*
 * Free a lane's batch, if it has one.  Tasks that the decoder has not finished with are left only
 * in a database that has been dropped.
 */
void
batch_free(Lane lane)
{
	Batch *batch = shmem_address(database->batches[lane]);

	AssertLockedExclusively();
	if (batch == NULL)
		return;
	for (Task *task = batch->tasks; task < batch->tasks + batch->ntasks; task++)
	{
		LiveQuery *query = shmem_address(task->query);

		batch_clear_outcome(task);
		shmem_free_bytes(&task->ids);
		shmem_free_bytes(&task->filter.plan);
		shmem_free_bytes(&task->filter.kept);
		for (int version = 0; version < NUM_VERSIONS; version++)
			shmem_free_bytes(&task->rows[version]);
		if (query == NULL)
			continue;
		query->running = false;
		if (query->members.count > 0)
			continue;
		registry_remove_set(&query->dependencies);
		live_query_free(query);
	}
	shmem_free(ACCOUNT_QUEUES, database->batches[lane], batch_size(batch->ntasks));
	database->batches[lane] = InvalidDsaPointer;
}
