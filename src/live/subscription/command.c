/*
 * command.c
 *	  What a transaction does to subscriptions, on its way to the decoder.
 *
 * The functions here take Database.lock themselves where they need it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "live/subscription/binding.h"
#include "live/subscription/command.h"

/* The current transaction's commands, oldest first. */
static Command *commands;
static int64 ncommands;
static int64 capacity;
static CommandList *filed; /* their shared copy, which the decoder owns after the commit */

static Size
list_size(int64 count)
{
	return offsetof(CommandList, commands) + count * sizeof(Command);
}

static void
forget_commands(void)
{
	commands = NULL;
	ncommands = capacity = 0;
	filed = NULL;
}

/* Make room for one more command, so that command_list_add() cannot fail under a lock. */
void
command_list_reserve(void)
{
	int64 wanted = Max(capacity * 2, 16);

	if (ncommands < capacity)
		return;
	commands = commands == NULL
				   ? MemoryContextAlloc(TopTransactionContext, wanted * sizeof(Command))
				   : repalloc_huge(commands, wanted * sizeof(Command));
	capacity = wanted;
}

/* Add a command to the current subtransaction.  See struct Command for the arguments. */
void
command_list_add(CommandKind kind, int64 subject, uint64 object)
{
	command_list_reserve();
	commands[ncommands++] = (Command){kind, GetCurrentSubTransactionId(), subject, object};
}

/*
 * Note that the transaction has written rows of durable_steps for a channel.  One such command for
 * each channel is enough, so this function adds no COMMAND_STORE if its previous one is for the
 * same channel and has not been rolled back.  No rollback can remove that command and keep later
 * rows.
 */
void
command_list_add_store(int64 channel, int64 xid)
{
	static int64 last;

	if (last < ncommands && commands[last].kind == COMMAND_STORE &&
		commands[last].subject == channel)
		return;
	last = ncommands;
	command_list_add(COMMAND_STORE, channel, xid);
}

/*
 * Add the command that alters a subscription, and return its Alteration.  "parts" is the set of the
 * source's parts that change, and "expires_at" is NULL if the expiry stays.
 */
dsa_pointer
command_list_add_alteration(int64 subscription, const SelectSource *source, int parts,
							const TimestampTz *expires_at)
{
	SharedMap *waiting = &registry_get()->alterations;
	dsa_pointer pointer;
	Alteration *alteration;

	command_list_reserve();
	pointer = shmem_alloc0(ACCOUNT_QUEUES, sizeof(Alteration));
	command_list_add(COMMAND_ALTER, subscription, pointer);
	alteration = shmem_address(pointer);
	if ((alteration->sets_expiry = expires_at != NULL))
		alteration->expires_at = *expires_at;
	alteration->serial = shmem_next_serial();
	alteration->xid = GetTopTransactionIdIfAny();

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	for (TermsPart part = 0; part < NUM_TERMS_PARTS; part++)
		if (parts & TERMS_BIT(part))
			terms_set(&alteration->terms, part, source);
	if (parts & TERMS_BIT(TERMS_FROZEN))
	{
		shared_map_insert(waiting, subscription, pointer);
		alteration->subscription = subscription;
	}
	LWLockRelease(&database->lock);
	return pointer;
}

/*
 * Return the last alteration of a filter's terms that the decoder has yet to apply, or NULL.  Its
 * transaction may still be running.  The caller holds Database.lock.
 */
const Alteration *
command_find_alteration(int64 subscription)
{
	const SharedMap *waiting = &registry_get()->alterations;
	const Alteration *last = NULL;

	AssertLocked();
	for (SharedMapEntry *entry = shared_map_find(waiting, subscription); entry != NULL;
		 entry = shared_map_find_next(waiting, entry))
	{
		const Alteration *alteration = shmem_address(entry->value);

		if (last == NULL || alteration->serial > last->serial)
			last = alteration;
	}
	return last;
}

static void
alteration_free(dsa_pointer pointer)
{
	Alteration *alteration = shmem_address(pointer);

	if (alteration->subscription != 0)
		shared_map_delete(&registry_get()->alterations, alteration->subscription, pointer);
	terms_clear(&alteration->terms);
	shmem_free(ACCOUNT_QUEUES, pointer, sizeof(Alteration));
}

/*
 * True if the transaction has a command that exists only in memory, which a prepared transaction
 * could not keep.  A watch is in the catalog, and its command only wakes the decoder.  Those on
 * storage only spare subscriptions a reset.
 */
bool
command_list_forbids_prepare(void)
{
	for (int64 i = 0; i < ncommands; i++)
		if (commands[i].kind != COMMAND_WATCH && !command_is_on_storage(&commands[i]))
			return true;
	return false;
}

/* Copy the transaction's commands to shared memory under its XID, just before it commits. */
void
command_list_file(void)
{
	TransactionId xid;
	dsa_pointer pointer;

	if (ncommands == 0)
		return;
	xid = GetTopTransactionId();

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	shared_map_reserve(&registry_get()->command_lists, 1);
	pointer = shmem_alloc(ACCOUNT_QUEUES, list_size(ncommands));
	filed = shmem_address(pointer);
	*filed = (CommandList){pointer, xid, shmem_next_serial(), ncommands};
	memcpy(filed->commands, commands, ncommands * sizeof(Command));
	shared_map_insert(&registry_get()->command_lists, xid, pointer);
	LWLockRelease(&database->lock);
}

/* Order commands by XID, and keep the original order within each. */
static int
compare_refiled(const ListCell *x, const ListCell *y)
{
	const RefiledCommand *a = lfirst(x);
	const RefiledCommand *b = lfirst(y);

	if (a->xid != b->xid)
		return a->xid < b->xid ? -1 : 1;
	return a->index - b->index;
}

/* True for a mark that an earlier round of recovery has filed.  The caller holds the lock. */
static bool
is_filed_mark(const RefiledCommand *refiled)
{
	const CommandList *old;

	if (refiled->command.kind != COMMAND_MARK)
		return false;
	old = shmem_address(shared_map_get(&registry_get()->command_lists, refiled->xid));
	for (int64 i = 0; old != NULL && i < old->ncommands; i++)
		if (old->commands[i].kind == COMMAND_MARK &&
			old->commands[i].subject == refiled->command.subject)
			return true;
	return false;
}

/*
 * Allocate a command list for the XID of the command at "*next".  It holds the commands that are
 * already filed under that XID, and then the commands in "refiled" that have the same XID.
 * Advances "*next" past those.  The caller holds the lock, and links the new list in.
 */
static CommandList *
extend_list(List *refiled, int *next)
{
	TransactionId xid = ((RefiledCommand *) list_nth(refiled, *next))->xid;
	CommandList *old = shmem_address(shared_map_get(&registry_get()->command_lists, xid));
	int64 count = old != NULL ? old->ncommands : 0;
	int end = *next;
	dsa_pointer pointer;
	CommandList *command_list;

	while (end < list_length(refiled) && ((RefiledCommand *) list_nth(refiled, end))->xid == xid)
		end++;
	pointer = shmem_alloc(ACCOUNT_QUEUES, list_size(count + end - *next));
	command_list = shmem_address(pointer);
	*command_list = (CommandList){pointer, xid, old != NULL ? old->serial : 0, count};
	if (old != NULL)
		memcpy(command_list->commands, old->commands, count * sizeof(Command));
	for (; *next < end; ++*next)
	{
		const RefiledCommand *command = list_nth(refiled, *next);

		command_list->commands[command_list->ncommands++] = command->command;
		command_list->serial = Max(command_list->serial, command->serial);
	}
	return command_list;
}

/*
 * File commands that were read from durable_steps under their original XIDs, so that the decoder
 * meets each at its commit when it replays the WAL.  "refiled" is a list of RefiledCommands.
 *
 * This also forgets the recovery worker's own commands, so that the subscriptions which it has just
 * added stay in place, and no subscribe is filed for them.
 */
void
command_list_refile(List *refiled)
{
	SharedMap *map = &registry_get()->command_lists;
	List *command_lists = NIL;

	AssertWorker(JOB_RECOVER);
	foreach_ptr(RefiledCommand, entry, refiled)
		entry->index = foreach_current_index(entry);
	list_sort(refiled, compare_refiled);

	/* Allocate before linking any list, since an error removes the subscriptions they refer to. */
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	foreach_ptr(RefiledCommand, entry, refiled)
		if (is_filed_mark(entry))
			entry->command = (Command){COMMAND_NONE};
	for (int next = 0; next < list_length(refiled);)
		command_lists = lappend(command_lists, extend_list(refiled, &next));
	if (command_lists != NIL)
		shared_map_reserve(map, list_length(command_lists));
	foreach_ptr(CommandList, command_list, command_lists)
	{
		SharedMapEntry *entry = shared_map_find(map, command_list->xid);
		CommandList *old = entry != NULL ? shmem_address(entry->value) : NULL;

		if (old == NULL)
			shared_map_insert(map, command_list->xid, command_list->self);
		else
		{
			entry->value = command_list->self;
			shmem_free(ACCOUNT_QUEUES, old->self, list_size(old->ncommands));
		}
	}
	foreach_ptr(const RefiledCommand, entry, refiled)
		if (entry->command.kind == COMMAND_MARK)
			((Channel *) shmem_address(entry->command.object))->pins++;
	ncommands = 0;
	LWLockRelease(&database->lock);
}

/* Show a committed command to other backends, since the decoder may not reach it for a while. */
static void
commit_command(const Command *command, Subscription *sub)
{
	if (command->kind == COMMAND_SUBSCRIBE)
		sub->maker = 0;
	else if (command->kind == COMMAND_UNSUBSCRIBE)
		sub->remover = REMOVER_COMMITTED;
}

/* Undo what the backend did in shared memory when it added the command. */
static void
undo_command(const Command *command, Subscription *sub)
{
	if (command->kind == COMMAND_SUBSCRIBE)
		registry_remove(sub);
	else if (command->kind == COMMAND_UNSUBSCRIBE && sub->remover == MyProcPid)
		sub->remover = 0;
	else if (command->kind == COMMAND_BIND || command->kind == COMMAND_UNBIND)
		binding_cancel(sub, shmem_address(command->object), command->kind == COMMAND_BIND ? 1 : -1);
}

/*
 * Pop the commands of this subtransaction and of later ones, newest first.  Call "finish", under
 * the lock, for each whose subscription still exists.
 */
static void
finish_commands(SubTransactionId subid, void (*finish)(const Command *, Subscription *))
{
	while (ncommands > 0 && commands[ncommands - 1].subid >= subid)
	{
		const Command *command = &commands[--ncommands];
		Subscription *sub;

		if (!command_is_on_subscription(command))
			continue;
		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		if ((sub = registry_find(command->subject)) != NULL)
			finish(command, sub);
		LWLockRelease(&database->lock);
	}
}

/* Finish the commands of a transaction that has committed.  Returns whether it had any. */
bool
command_list_commit(void)
{
	bool any = ncommands > 0;

	finish_commands(TopSubTransactionId, commit_command);
	forget_commands();
	return any;
}

/*
 * Let go of what a command owns, and turn it into one that does nothing.  This is done once for
 * each command: when it is rolled back, or when the decoder has applied it.
 */
void
command_release(Command *command)
{
	if (command->kind == COMMAND_ALTER || command->kind == COMMAND_MARK)
	{
		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		if (command->kind == COMMAND_ALTER)
			alteration_free(command->object);
		else
			((Channel *) shmem_address(command->object))->pins--;
		LWLockRelease(&database->lock);
	}
	*command = (Command){COMMAND_NONE, command->subid};
}

/* Undo a subtransaction's commands.  TopSubTransactionId stands for the whole transaction. */
void
command_list_abort(SubTransactionId subid)
{
	int64 count = ncommands;

	if (subid == TopSubTransactionId && filed != NULL)
		command_list_free(filed);
	finish_commands(subid, undo_command);
	for (int64 i = ncommands; i < count; i++)
		command_release(&commands[i]);
	if (subid == TopSubTransactionId)
		forget_commands();
}

/* Return the command list that is filed under an XID, or NULL. */
CommandList *
command_list_find(TransactionId xid)
{
	SharedMap *command_lists = &registry_get()->command_lists;
	dsa_pointer pointer;

	AssertDecoder();
	/* A list is filed before its commit record is written, so this unlocked test cannot miss it. */
	if (command_lists->count == 0)
		return NULL;
	LWLockAcquire(&database->lock, LW_SHARED);
	pointer = shared_map_get(command_lists, xid);
	LWLockRelease(&database->lock);
	return shmem_address(pointer);
}

/* Return the XIDs of all filed command lists, in an OID list.  Some of them may yet abort. */
List *
command_list_xids(void)
{
	List *xids = NIL;

	LWLockAcquire(&database->lock, LW_SHARED);
	shared_map_foreach(entry, &registry_get()->command_lists)
		xids = lappend_oid(xids, entry->key);
	LWLockRelease(&database->lock);
	return xids;
}

/* Unlink and free a filed command list. */
void
command_list_free(CommandList *command_list)
{
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	shared_map_delete(&registry_get()->command_lists, command_list->xid, command_list->self);
	shmem_free(ACCOUNT_QUEUES, command_list->self, list_size(command_list->ncommands));
	LWLockRelease(&database->lock);
}
