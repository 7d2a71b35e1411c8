/*
 * batch.c
 *	  What a transaction does to subscriptions, on its way to the decoder.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "live/batch.h"
#include "live/binding.h"

/* The current transaction's steps, oldest first. */
static Step *steps;
static int64 nsteps;
static int64 capacity;
static Batch *filed; /* ours only until the commit record is written */

static Size
batch_size(int64 count)
{
	return offsetof(Batch, steps) + count * sizeof(Step);
}

static void
forget_steps(void)
{
	steps = NULL;
	nsteps = capacity = 0;
	filed = NULL;
}

void
batch_reserve(void)
{
	int64 wanted = Max(capacity * 2, 16);

	if (nsteps < capacity)
		return;
	steps = steps == NULL ? MemoryContextAlloc(TopTransactionContext, wanted * sizeof(Step))
						  : repalloc_huge(steps, wanted * sizeof(Step));
	capacity = wanted;
}

void
batch_add(StepKind kind, int64 subject, uint64 object)
{
	batch_reserve();
	steps[nsteps++] = (Step){kind, GetCurrentSubTransactionId(), subject, object};
}

/* Once will mostly do.  A step that is still there outlasts all that are added after it. */
void
batch_add_store(int64 channel, int64 xid)
{
	static int64 last;

	if (last < nsteps && steps[last].kind == STEP_STORE && steps[last].subject == channel)
		return;
	last = nsteps;
	batch_add(STEP_STORE, channel, xid);
}

/* A watch is in the catalog, and its step only wakes the decoder.  All else lives in memory. */
bool
batch_forbids_prepare(void)
{
	for (int64 i = 0; i < nsteps; i++)
		if (steps[i].kind != STEP_WATCH)
			return true;
	return false;
}

void
batch_file(void)
{
	TransactionId xid;
	dsa_pointer pointer;

	if (nsteps == 0)
		return;
	xid = GetTopTransactionId();

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	shared_map_reserve(&registry_get()->batches, 1);
	pointer = shmem_alloc(ACCOUNT_QUEUES, batch_size(nsteps));
	filed = shmem_address(pointer);
	*filed = (Batch){pointer, xid, shmem_next_serial(), nsteps};
	memcpy(filed->steps, steps, nsteps * sizeof(Step));
	shared_map_insert(&registry_get()->batches, xid, pointer);
	LWLockRelease(&database->lock);
}

static int
compare_refiled(const ListCell *x, const ListCell *y)
{
	const RefiledStep *a = lfirst(x);
	const RefiledStep *b = lfirst(y);

	if (a->xid != b->xid)
		return a->xid < b->xid ? -1 : 1;
	return a->index - b->index;
}

/* A batch of what is filed under a step's XID, and of it and those after it with that XID. */
static Batch *
extend_batch(List *refiled, int *next)
{
	TransactionId xid = ((RefiledStep *) list_nth(refiled, *next))->xid;
	Batch *old = shmem_address(shared_map_get(&registry_get()->batches, xid));
	int64 count = old != NULL ? old->nsteps : 0;
	int end = *next;
	dsa_pointer pointer;
	Batch *batch;

	while (end < list_length(refiled) && ((RefiledStep *) list_nth(refiled, end))->xid == xid)
		end++;
	pointer = shmem_alloc(ACCOUNT_QUEUES, batch_size(count + end - *next));
	batch = shmem_address(pointer);
	*batch = (Batch){pointer, xid, old != NULL ? old->serial : 0, count};
	if (old != NULL)
		memcpy(batch->steps, old->steps, count * sizeof(Step));
	for (; *next < end; ++*next)
	{
		const RefiledStep *step = list_nth(refiled, *next);

		batch->steps[batch->nsteps++] = step->step;
		batch->serial = Max(batch->serial, step->serial);
	}
	return batch;
}

void
batch_refile(List *refiled)
{
	SharedMap *map = &registry_get()->batches;
	List *batches = NIL;
	ListCell *cell;

	foreach(cell, refiled)
		((RefiledStep *) lfirst(cell))->index = foreach_current_index(cell);
	list_sort(refiled, compare_refiled);

	/* Allocate first: an error undoes the subscriptions that they point to. */
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	for (int next = 0; next < list_length(refiled);)
		batches = lappend(batches, extend_batch(refiled, &next));
	if (batches != NIL)
		shared_map_reserve(map, list_length(batches));
	foreach(cell, batches)
	{
		Batch *batch = lfirst(cell);
		SharedMapEntry *entry = shared_map_find(map, batch->xid);
		Batch *old = entry != NULL ? shmem_address(entry->value) : NULL;

		if (old == NULL)
			shared_map_insert(map, batch->xid, batch->self);
		else
		{
			entry->value = batch->self;
			shmem_free(ACCOUNT_QUEUES, old->self, batch_size(old->nsteps));
		}
	}
	nsteps = 0;
	LWLockRelease(&database->lock);
}

/* Show others the transaction's work, which the decoder may not reach for a while. */
static void
commit_step(const Step *step, Subscription *sub)
{
	if (step->kind == STEP_SUBSCRIBE)
		sub->maker = 0;
	else if (step->kind == STEP_UNSUBSCRIBE)
		sub->remover = REMOVED;
}

static void
undo_step(const Step *step, Subscription *sub)
{
	if (step->kind == STEP_SUBSCRIBE)
		registry_remove(sub);
	else if (step->kind == STEP_UNSUBSCRIBE && sub->remover == MyProcPid)
		sub->remover = 0;
	else if (step->kind == STEP_BIND || step->kind == STEP_UNBIND)
		binding_cancel(sub, shmem_address(step->object), step->kind == STEP_BIND ? 1 : -1);
}

/* Pop the steps of this subtransaction and later ones, and finish each. */
static void
finish_steps(SubTransactionId subid, void (*finish)(const Step *, Subscription *))
{
	while (nsteps > 0 && steps[nsteps - 1].subid >= subid)
	{
		const Step *step = &steps[--nsteps];
		Subscription *sub;

		if (!step_is_on_subscription(step))
			continue;
		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		if ((sub = registry_find(step->subject)) != NULL)
			finish(step, sub);
		LWLockRelease(&database->lock);
	}
}

/* Returns whether there was a batch. */
bool
batch_commit(void)
{
	bool any = nsteps > 0;

	finish_steps(TopSubTransactionId, commit_step);
	forget_steps();
	return any;
}

/* Undo a subtransaction; TopSubTransactionId stands for the whole transaction. */
void
batch_abort(SubTransactionId subid)
{
	if (subid == TopSubTransactionId && filed != NULL)
		batch_free(filed);
	finish_steps(subid, undo_step);
	if (subid == TopSubTransactionId)
		forget_steps();
}

Batch *
batch_find(TransactionId xid)
{
	SharedMap *batches = &registry_get()->batches;
	dsa_pointer pointer;

	/* A batch is filed before its commit record is written, so this cannot miss it. */
	if (batches->count == 0)
		return NULL;
	LWLockAcquire(&database->lock, LW_SHARED);
	pointer = shared_map_get(batches, xid);
	LWLockRelease(&database->lock);
	return shmem_address(pointer);
}

/* The XIDs of all batches, in an OID list.  Some may yet abort. */
List *
batch_list_xids(void)
{
	List *xids = NIL;
	SharedMapEntry *entry;
	uint32 position = 0;

	LWLockAcquire(&database->lock, LW_SHARED);
	while ((entry = shared_map_iterate(&registry_get()->batches, &position)) != NULL)
		xids = lappend_oid(xids, entry->key);
	LWLockRelease(&database->lock);
	return xids;
}

void
batch_free(Batch *batch)
{
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	shared_map_delete(&registry_get()->batches, batch->xid, batch->self);
	shmem_free(ACCOUNT_QUEUES, batch->self, batch_size(batch->nsteps));
	LWLockRelease(&database->lock);
}
