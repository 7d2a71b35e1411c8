/*
 * renew.c
 *	  Replacing stale subscriptions with newly resolved ones.
 *
 * Everything here runs in the renewer, and takes Database.lock itself.
 *
 * A subscription is stale when its policies or subqueries may no longer give the results that it
 * holds.  The decoder has sent it "reset", and routes nothing to it.  The renewer resolves its
 * source again, as its subscriber, and commits the result as a "successor", whose id is the
 * negative of the subscription's.  When the decoder reads that commit, it puts the successor in the
 * subscription's place.
 *
 * The successor's subquery results are valid only if no commit that their snapshot missed could
 * have changed them.  The decoder knows that to be so if the stale subscription has the same
 * dependencies, and none of those has matched a change since before the snapshot.  Renewal.epoch
 * counts such matches, and the renewer copies it before it takes the snapshot.  If the test fails,
 * the successor is stale too, but its dependencies are now in place for the next try.  A new
 * subscription with dependencies starts out stale for the same reason.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/fault.h"
#include "base/local.h"
#include "live/catalog/premise.h"
#include "live/channel/session.h"
#include "live/filter/claims.h"
#include "live/resolve/renew.h"
#include "live/resolve/resolve.h"
#include "live/subscription/command.h"
#include "live/subscription/enter.h"
#include "live/subscription/failure.h"
#include "live/subscription/renewal.h"

/* A transaction keeps the locks on all the tables that it has read, so it is kept short. */
#define TRANSACTION_MS 100

/*
 * Subscriptions that are still stale after this many passes wait for a later round, so that they do
 * not hold up sync().
 */
#define MAX_PASSES 3

/* One attempt at each subscription that was stale when the pass began. */
typedef struct Pass
{
	int64 *ids;
	int64 count;
	int64 next;				/* an index into ids */
	List *locked_out;		/* the Task.tables of the tasks that were refused a lock */
	bool renewed;			/* has a successor been made?  Its predecessor will be freed */
	bool needs_new_process; /* was a subscription skipped for this process's settings? */
} Pass;

/* What the renewer copies from one stale subscription. */
typedef struct Task
{
	Resolving resolving; /* the successor */
	Oid relid;
	Oid subscriber;
	uint64 settings; /* the digest of settings that the decoder expects */
	int tables;		 /* a hash of the OIDs of its table and of its dependencies' tables */
} Task;

/* Begin a pass over the subscriptions that are stale now. */
static Pass
begin_pass(void)
{
	Pass pass = {0};
	int64 *next;

	LWLockAcquire(&database->lock, LW_SHARED);
	shared_list_foreach(pointer, channel_work_list(WORK_STALE))
		pass.count += ((Channel *) shmem_address(pointer))->stale.count;
	next = pass.ids = palloc_extended(pass.count * sizeof(int64), MCXT_ALLOC_HUGE);
	shared_list_foreach(channel, channel_work_list(WORK_STALE))
		shared_list_foreach(sub, &((Channel *) shmem_address(channel))->stale)
			*next++ = ((Subscription *) shmem_address(sub))->id;
	LWLockRelease(&database->lock);

	/*
	 * Begin with the subscription that the last process had to skip.  A custom setting cannot be
	 * undefined, so a process that has defined it is unfit for subscribers who lack it.  If the
	 * order never changed, an earlier subscription that stays stale, because its table is locked,
	 * could define its custom settings in every new process, and the skipped subscription would
	 * never be renewed.
	 */
	for (int64 i = 1; i < pass.count; i++)
	{
		if (pass.ids[i] != database->renew_first)
			continue;
		pass.ids[i] = pass.ids[0];
		pass.ids[0] = database->renew_first;
	}
	return pass;
}

/*
 * Fill in the task from the subscription with this id, and pin its channel.  Returns false if no
 * successor is needed: the subscription is gone or no longer stale, it has a successor already, or
 * its channel is closed.
 */
static bool
copy_task(int64 id, Task *task)
{
	Resolving *resolving = &task->resolving;
	Subscription *sub;
	bool needed;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	sub = registry_find(id);
	needed = sub != NULL && sub->state == SUBSCRIPTION_STALE && registry_find(-id) == NULL &&
			 !subscription_channel(sub)->closed;
	if (needed)
	{
		const Template *template = subscription_template(sub);

		*task = (Task){.relid = template->relid,
					   .subscriber = template->subscriber,
					   .settings = subscription_renewal(sub)->settings,
					   .tables = hash_mix(template->relid)};
		foreach_ptr(Subscription, dependency, renewal_dependencies(sub))
			task->tables ^= hash_mix(task->tables ^ subscription_template(dependency)->relid);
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
		resolving->source.former = premises_copy(template_premises(template));
		session_pin(resolving->request.channel);
	}
	LWLockRelease(&database->lock);
	return needed;
}

/*
 * Read the server's configuration again if the settings that the subscription depends on differ
 * from the decoder's, which may have reloaded before the signal reached this process.  Any
 * difference that remains is kept in Resolving.settings_bias; see Renewal.settings.
 */
static void
catch_up_with_settings(Task *task)
{
	List *premises = task->resolving.source.former;

	if (premises_settings_digest(premises) != task->settings)
		ProcessConfigFile(PGC_SIGHUP);
	task->resolving.settings_bias = task->settings - premises_settings_digest(premises);
}

/* Resolve and register the task's successor, under a new snapshot.  This runs as the subscriber. */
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

/*
 * Keep the reason why a subscription could not be renewed, and add the command on which the decoder
 * ends the subscription with that reason.
 */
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

/*
 * Try to make a successor for one subscription.  Returns its Task.tables if a lock was refused, and
 * otherwise zero.
 *
 * The subscription stays stale after a refused lock, after a lack of memory that is likely to pass,
 * and if this process is unfit for its settings.  Any other failure ends it.  A pass does not wait
 * twice for the locks on one set of tables.
 */
static int
renew_subscription(int64 id, Pass *pass)
{
	Task task;
	Failure failure;

	if (!copy_task(id, &task) || list_member_int(pass->locked_out, task.tables))
		return 0;
	catch_up_with_settings(&task);
	if (!claims_suit_process(task.resolving.source.claims))
	{
		if (!pass->needs_new_process)
			database->renew_first = id;
		pass->needs_new_process = true;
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

/* Renew the pass's next subscriptions in one transaction, for about TRANSACTION_MS, and commit. */
static void
run_transaction(Pass *pass)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext context;

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	context = CHILD_CONTEXT("pushidx renewal");
	while (pass->next < pass->count &&
		   !TimestampDifferenceExceeds(GetCurrentStatementStartTimestamp(), GetCurrentTimestamp(),
									   TRANSACTION_MS))
	{
		int locked_out;

		CHECK_FOR_INTERRUPTS();
		MemoryContextSwitchTo(context);
		locked_out = renew_subscription(pass->ids[pass->next++], pass);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
		if (locked_out != 0)
			pass->locked_out = lappend_int(pass->locked_out, locked_out);
	}
	fault_point("renew");
	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);
}

/*
 * One round of the renewer's job: make passes until no subscription is stale, or MAX_PASSES have
 * been made.  After each pass, wait for the decoder to judge the successors, which may be stale in
 * turn.
 */
Outcome
renew_round(void)
{
	AssertWorker(JOB_RENEW);
	for (int passes = 0;; passes++)
	{
		Pass pass = begin_pass();

		if (pass.count == 0)
			return OUTCOME_DONE;
		if (passes == MAX_PASSES)
			return OUTCOME_RETRY;
		while (pass.next < pass.count)
			run_transaction(&pass);
		live_await_own_commands();
		if (pass.needs_new_process)
			return OUTCOME_NEEDS_NEW_PROCESS;
	}
}
