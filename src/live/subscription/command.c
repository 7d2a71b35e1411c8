/*
 * command.c
 *	  What a transaction does to subscriptions, on its way to the decoder.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "live/subscription/binding.h"
#include "live/subscription/command.h"

/* The current transaction's steps, oldest first. */
static Command *commands;
static int64 ncommands;
static int64 capacity;
static CommandList *filed; /* ours only until the commit record is written */

static Size
batch_size(int64 count)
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

void
command_list_add(CommandKind kind, int64 subject, uint64 object)
{
	command_list_reserve();
	commands[ncommands++] = (Command){kind, GetCurrentSubTransactionId(), subject, object};
}

/* Once will mostly do.  A step that is still there outlasts all that are added after it. */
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

/* A watch is in the catalog, and its step only wakes the decoder.  All else lives in memory. */
bool
command_list_forbids_prepare(void)
{
	for (int64 i = 0; i < ncommands; i++)
		if (commands[i].kind != COMMAND_WATCH)
			return true;
	return false;
}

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
	pointer = shmem_alloc(ACCOUNT_QUEUES, batch_size(ncommands));
	filed = shmem_address(pointer);
	*filed = (CommandList){pointer, xid, shmem_next_serial(), ncommands};
	memcpy(filed->commands, commands, ncommands * sizeof(Command));
	shared_map_insert(&registry_get()->command_lists, xid, pointer);
	LWLockRelease(&database->lock);
}

static int
compare_refiled(const ListCell *x, const ListCell *y)
{
	const RefiledCommand *a = lfirst(x);
	const RefiledCommand *b = lfirst(y);

	if (a->xid != b->xid)
		return a->xid < b->xid ? -1 : 1;
	return a->index - b->index;
}

/* A batch of what is filed under a step's XID, and of it and those after it with that XID. */
static CommandList *
extend_batch(List *refiled, int *next)
{
	TransactionId xid = ((RefiledCommand *) list_nth(refiled, *next))->xid;
	CommandList *old = shmem_address(shared_map_get(&registry_get()->command_lists, xid));
	int64 count = old != NULL ? old->ncommands : 0;
	int end = *next;
	dsa_pointer pointer;
	CommandList *command_list;

	while (end < list_length(refiled) && ((RefiledCommand *) list_nth(refiled, end))->xid == xid)
		end++;
	pointer = shmem_alloc(ACCOUNT_QUEUES, batch_size(count + end - *next));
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

void
command_list_refile(List *refiled)
{
	SharedMap *map = &registry_get()->command_lists;
	List *command_lists = NIL;
	ListCell *cell;

	foreach(cell, refiled)
		((RefiledCommand *) lfirst(cell))->index = foreach_current_index(cell);
	list_sort(refiled, compare_refiled);

	/* Allocate first: an error undoes the subscriptions that they point to. */
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	for (int next = 0; next < list_length(refiled);)
		command_lists = lappend(command_lists, extend_batch(refiled, &next));
	if (command_lists != NIL)
		shared_map_reserve(map, list_length(command_lists));
	foreach(cell, command_lists)
	{
		CommandList *command_list = lfirst(cell);
		SharedMapEntry *entry = shared_map_find(map, command_list->xid);
		CommandList *old = entry != NULL ? shmem_address(entry->value) : NULL;

		if (old == NULL)
			shared_map_insert(map, command_list->xid, command_list->self);
		else
		{
			entry->value = command_list->self;
			shmem_free(ACCOUNT_QUEUES, old->self, batch_size(old->ncommands));
		}
	}
	ncommands = 0;
	LWLockRelease(&database->lock);
}

/* Show others the transaction's work, which the decoder may not reach for a while. */
static void
commit_command(const Command *command, Subscription *sub)
{
	if (command->kind == COMMAND_SUBSCRIBE)
		sub->maker = 0;
	else if (command->kind == COMMAND_UNSUBSCRIBE)
		sub->remover = REMOVED;
}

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

/* Pop the steps of this subtransaction and later ones, and finish each. */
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

/* Returns whether there was a batch. */
bool
command_list_commit(void)
{
	bool any = ncommands > 0;

	finish_commands(TopSubTransactionId, commit_command);
	forget_commands();
	return any;
}

/* Undo a subtransaction; TopSubTransactionId stands for the whole transaction. */
void
command_list_abort(SubTransactionId subid)
{
	if (subid == TopSubTransactionId && filed != NULL)
		command_list_free(filed);
	finish_commands(subid, undo_command);
	if (subid == TopSubTransactionId)
		forget_commands();
}

CommandList *
command_list_find(TransactionId xid)
{
	SharedMap *command_lists = &registry_get()->command_lists;
	dsa_pointer pointer;

	/* A batch is filed before its commit record is written, so this cannot miss it. */
	if (command_lists->count == 0)
		return NULL;
	LWLockAcquire(&database->lock, LW_SHARED);
	pointer = shared_map_get(command_lists, xid);
	LWLockRelease(&database->lock);
	return shmem_address(pointer);
}

/* The XIDs of all batches, in an OID list.  Some may yet abort. */
List *
command_list_xids(void)
{
	List *xids = NIL;
	SharedMapEntry *entry;
	uint32 position = 0;

	LWLockAcquire(&database->lock, LW_SHARED);
	while ((entry = shared_map_iterate(&registry_get()->command_lists, &position)) != NULL)
		xids = lappend_oid(xids, entry->key);
	LWLockRelease(&database->lock);
	return xids;
}

void
command_list_free(CommandList *command_list)
{
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	shared_map_delete(&registry_get()->command_lists, command_list->xid, command_list->self);
	shmem_free(ACCOUNT_QUEUES, command_list->self, batch_size(command_list->ncommands));
	LWLockRelease(&database->lock);
}
