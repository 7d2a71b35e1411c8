/*
 * renew.c
 *	  Resolving stale subscriptions anew.
 *
 * The decoder routes nothing to a stale subscription, and has told it "reset".  The renewer
 * then resolves its source as its subscriber, and commits a "successor" under the negative of
 * its id.  At that commit the decoder puts the one in the other's place.
 *
 * A subquery's result is good from there on only if no commit that its snapshot missed could
 * have changed it.  That is so if the old version had the same sentinels, and they have been
 * quiet since before the snapshot.  Otherwise the successor is stale too, and with its
 * sentinels in place the next try will do.  A new subscription starts that way.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/fault.h"
#include "live/catalog/premise.h"
#include "live/channel/session.h"
#include "live/filter/claims.h"
#include "live/resolve/renew.h"
#include "live/resolve/resolve.h"
#include "live/subscription/command.h"
#include "live/subscription/enter.h"
#include "live/subscription/failure.h"
#include "live/subscription/renewal.h"

/* A transaction holds its tables' locks, so it is kept short. */
#define TRANSACTION_MS 100

/* Those that are stale after this many tries wait a little, and hold up no sync(). */
#define MAX_PASSES 3

typedef struct Pass
{
	int64 *ids;
	int64 count;
	int64 next;
	List *locked_out; /* the Task.tables that a lock was refused for */
	bool renewed;	  /* any, whose predecessors the decoder may not have freed yet */
	bool spent;
} Pass;

typedef struct Task
{
	Resolving resolving;
	Oid relid;
	Oid subscriber;
	List *premises;	 /* of the stale one */
	uint64 settings; /* that the decoder asks for */
	int tables;		 /* a hash of those that it needs */
} Task;

/* Only counts, if there is nowhere to put the ids. */
static int64
list_stale(int64 **ids)
{
	int64 count = 0;

	LWLockAcquire(&database->lock, LW_SHARED);
	shared_list_foreach(pointer, channel_work_list(WORK_STALE))
		count += ((Channel *) shmem_address(pointer))->stale.count;
	if (ids != NULL)
	{
		int64 *next = *ids = palloc_extended(count * sizeof(int64), MCXT_ALLOC_HUGE);

		shared_list_foreach(channel, channel_work_list(WORK_STALE))
			shared_list_foreach(sub, &((Channel *) shmem_address(channel))->stale)
				*next++ = ((Subscription *) shmem_address(sub))->id;
	}
	LWLockRelease(&database->lock);
	return count;
}

/* False if it needs no successor any more. */
static bool
copy_task(int64 id, Task *task)
{
	Resolving *resolving = &task->resolving;
	Subscription *sub;
	bool needed;
	ListCell *cell;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	sub = registry_find(id);
	needed = sub != NULL && sub->state == SUBSCRIPTION_STALE && registry_find(-id) == NULL &&
			 !subscription_channel(sub)->closed;
	if (needed)
	{
		const Template *template = subscription_template(sub);

		*task = (Task){.relid = template->relid,
					   .subscriber = template->subscriber,
					   .premises = premises_copy(template_premises(template)),
					   .settings = subscription_renewal(sub)->settings,
					   .tables = hash_mix(template->relid)};
		foreach(cell, renewal_dependencies(sub))
			task->tables ^= hash_mix(task->tables ^ subscription_template(lfirst(cell))->relid);
		resolving->request = (SubscriptionRequest){.id = -id,
												   .channel = subscription_channel(sub),
												   .expires_at = sub->expires_at,
												   .admitted = true};
		resolving->options = template_options(template);
		resolving->epoch = subscription_renewal(sub)->epoch;
		if (DsaPointerIsValid(sub->filter))
			resolving->source.filter = pstrdup(intern_data(shmem_address(sub->filter)));
		resolving->source.params = subscription_params(sub);
		source_unpack(&resolving->source, renewal_source(subscription_renewal(sub)));
		resolving->source.former = task->premises;
		session_pin(resolving->request.channel);
	}
	LWLockRelease(&database->lock);
	return needed;
}

/* The decoder may have read a new configuration before the signal has reached this process. */
static void
catch_up_with_settings(Task *task)
{
	if (premises_settings_digest(task->premises) != task->settings)
		ProcessConfigFile(PGC_SIGHUP);
	task->resolving.settings_bias = task->settings - premises_settings_digest(task->premises);
}

static void
make_successor(void *arg)
{
	Task *task = arg;
	Relation rel;
	const TableInfo *table = resolve_open_table(task->relid, &rel);

	PushActiveSnapshot(GetTransactionSnapshot());
	resolve_source(&task->resolving, rel, table);
	registry_check_successor(resolve_register(&task->resolving));
	PopActiveSnapshot();
	relation_close(rel, NoLock);
}

static void
record_failure(int64 id, Failure failure)
{
	const char *message = failure_clip_detail(failure.message);
	Subscription *sub;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((sub = registry_find(id)) != NULL)
	{
		Renewal *renewal = subscription_renewal(sub);

		shmem_free_bytes(&renewal->failure);
		renewal->failure = shmem_copy_bytes(message, strlen(message) + 1);
		renewal->sqlerrcode = failure.sqlerrcode;
	}
	LWLockRelease(&database->lock);
	command_list_add(COMMAND_ABANDON, id, InvalidDsaPointer);
}

/* Returns its tables' hash, if a lock was refused. */
static int
renew(int64 id, Pass *pass)
{
	Task task;
	Failure failure;

	if (!copy_task(id, &task) || list_member_int(pass->locked_out, task.tables))
		return 0;
	catch_up_with_settings(&task);
	if (!claims_suit_process(task.resolving.source.claims))
	{
		if (!pass->spent)
			database->renew_first = id;
		pass->spent = true;
		return 0;
	}
	failure = resolve_as(task.subscriber, task.resolving.source.claims, make_successor, &task);
	if (resolve_was_locked_out(failure))
		return task.tables;
	if (failure.message == NULL)
		pass->renewed = true;
	else if (!shmem_may_find_room(failure.message, pass->renewed))
		record_failure(id, failure);
	return 0;
}

static void
run_transaction(Pass *pass)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext context;

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	context =
		AllocSetContextCreate(CurrentMemoryContext, "pushidx renewal", ALLOCSET_DEFAULT_SIZES);
	while (pass->next < pass->count &&
		   !TimestampDifferenceExceeds(GetCurrentStatementStartTimestamp(), GetCurrentTimestamp(),
									   TRANSACTION_MS))
	{
		int locked_out;

		CHECK_FOR_INTERRUPTS();
		MemoryContextSwitchTo(context);
		locked_out = renew(pass->ids[pass->next++], pass);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
		if (locked_out != 0)
			pass->locked_out = lappend_int(pass->locked_out, locked_out);
	}
	fault_point("renew");
	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);
}

Outcome
renew_round(void)
{
	for (int passes = 0; passes < MAX_PASSES; passes++)
	{
		Pass pass = {0};

		if ((pass.count = list_stale(&pass.ids)) == 0)
			return OUTCOME_DONE;

		/* Else one that is locked out could spoil every process for the rest. */
		for (int64 i = 1; i < pass.count; i++)
		{
			if (pass.ids[i] != database->renew_first)
				continue;
			pass.ids[i] = pass.ids[0];
			pass.ids[0] = database->renew_first;
		}
		while (pass.next < pass.count)
			run_transaction(&pass);
		live_await_own_work();
		if (pass.spent)
			return OUTCOME_NEEDS_NEW_PROCESS;
	}
	return list_stale(NULL) > 0 ? OUTCOME_RETRY : OUTCOME_DONE;
}
