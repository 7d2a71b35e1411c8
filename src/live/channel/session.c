/*
 * session.c
 *	  A transaction's use of channels: finding them, checking privileges, and committing or
 *	  aborting.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/ipc.h"
#include "utils/acl.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/local.h"
#include "base/lock.h"
#include "live/channel/room.h"
#include "live/channel/session.h"

/* How far a subtransaction has read a queue.  These form a stack, so that an abort can go back. */
typedef struct SavedCursor
{
	SubTransactionId subid;
	QueueCursor cursor;
	struct SavedCursor *outer;
} SavedCursor;

/*
 * What this transaction has done to a channel that it has pinned, and in which subtransaction.
 * Subtransaction ids only rise, so an abort undoes each action whose id is at least its own.
 */
typedef struct ChannelUse
{
	Channel *channel; /* hash key */
	SubTransactionId made_in;
	SubTransactionId dropped_in;
	SubTransactionId reading_in;
	SavedCursor *saved; /* how far the commit will consume; NULL for nothing */
	bool awaited;		/* see session_await_commit() */
} ChannelUse;

/* How far a subtransaction has consumed a durable channel, which needs no pin. */
typedef struct Consumption
{
	SubTransactionId subid;
	int64 channel_id;
	int64 position;
} Consumption;

/* These two live in TopTransactionContext. */
static HTAB *uses;
static List *consumptions; /* oldest first */

/* The connection's own channel, which is made on first use. */
static Channel *own_channel;
static List *own_subscribers; /* roles whose rows may be in the own channel */

static ChannelUse *
find_use(const Channel *channel)
{
	return uses != NULL ? hash_search(uses, &channel, HASH_FIND, NULL) : NULL;
}

/*
 * Keep the channel allocated until the transaction ends.  The caller holds Database.lock
 * exclusively.
 */
void
session_pin(Channel *channel)
{
	ChannelUse *use;
	bool found;

	AssertLockedExclusively();
	if (uses == NULL)
		uses = HASH_CREATE("pushidx channels", 4, Channel *, ChannelUse, TopTransactionContext);
	use = hash_search(uses, &channel, HASH_ENTER, &found);
	if (!found)
	{
		*use = (ChannelUse){.channel = channel};
		channel->pins++;
	}
}

/*
 * True if the channel exists for this transaction: it is open, its creation is committed or our
 * own, and we have not dropped it.  The caller holds Database.lock.
 */
bool
session_sees(const Channel *channel)
{
	ChannelUse *use = find_use(channel);

	AssertLocked();
	return !channel->closed && (channel->maker == 0 || channel->maker == MyProcPid) &&
		   (use == NULL || use->dropped_in == InvalidSubTransactionId);
}

/* Returns the channel of this name that the transaction sees, or NULL.  Needs Database.lock. */
static Channel *
look_up(const char *name)
{
	foreach_ptr(Channel, channel, channel_find(name))
		if (session_sees(channel))
			return channel;
	return NULL;
}

/* Like look_up(), but takes the lock itself and pins the channel. */
static Channel *
find_named(const char *name)
{
	Channel *found;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if ((found = look_up(name)) != NULL)
		session_pin(found);
	LWLockRelease(&database->lock);
	return found;
}

/*
 * True if the transaction sees a channel of this name in memory.  Sets durable_id to its id if it
 * is durable, and otherwise to zero.  This pins nothing and checks no privileges.
 */
bool
session_knows(const char *name, int64 *durable_id)
{
	Channel *found;

	LWLockAcquire(&database->lock, LW_SHARED);
	found = look_up(name);
	*durable_id = found != NULL ? found->options.durable_id : 0;
	LWLockRelease(&database->lock);
	return found != NULL;
}

/* Close the connection's own channel, if it has one, and ask the decoder to free it. */
void
session_close_own_channel(void)
{
	if (own_channel == NULL)
		return;
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	channel_close(own_channel);
	LWLockRelease(&database->lock);
	own_channel = NULL;
	(void) database_request_round(database);
}

/* A before_shmem_exit callback.  It aborts first, so that the transaction's pins are released. */
static void
close_at_exit(int code, Datum arg)
{
	AbortOutOfAnyTransaction();
	session_close_own_channel();
}

/* Returns the connection's own channel, pinned, and makes it if need be. */
static Channel *
open_own(void)
{
	static bool will_close;

	if (!will_close)
		before_shmem_exit(close_at_exit, 0);
	will_close = true;

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if (own_channel == NULL)
	{
		room_require(GetSessionUserId(), sizeof(Channel), ROOM_NEW);
		own_channel = channel_make(NULL, GetSessionUserId(), &(ChannelOptions){0});
	}
	session_pin(own_channel);

	/* Once the channel is empty, it no longer matters which roles have subscribed on it. */
	if (channel_subscriptions(own_channel) == 0 && own_channel->queue.backlog == 0)
	{
		list_free(own_subscribers);
		own_subscribers = NIL;
	}
	LWLockRelease(&database->lock);
	return own_channel;
}

void
session_report_missing(const char *name)
{
	ereport(ERROR,
			(errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("channel \"%s\" does not exist", name),
			 errhint("Make it with pushidx.create_channel().  Unless it is durable, a channel "
					 "also goes when it is left unread, and when the server stops.")));
}

/* Returns the named channel, or the connection's own if the name is NULL, or raises an error. */
static Channel *
open_channel(const char *name)
{
	Channel *channel = name != NULL ? find_named(name) : open_own();

	if (channel == NULL)
		session_report_missing(name);
	return channel;
}

void
session_refuse_access(const char *name)
{
	ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
					name != NULL ? errmsg("permission denied for channel \"%s\"", name)
								 : errmsg("permission denied for this connection's channel"),
					errhint("Use it as a role with the privileges of its owner.")));
}

/*
 * True if the current user may read and manage the channel that has this address and owner.  That
 * requires the owner's privileges.  For the connection's own channel it is enough to have the
 * privileges of all roles that have subscribed on it, since such a user could see all its rows
 * anyway.
 */
bool
session_may_manage(dsa_pointer channel, Oid owner)
{
	if (has_privs_of_role(GetUserId(), owner))
		return true;
	if (own_channel == NULL || channel != own_channel->self)
		return false;
	foreach_oid(subscriber, own_subscribers)
		if (!has_privs_of_role(GetUserId(), subscriber))
			return false;
	return true;
}

/*
 * Open a channel that the current user may read and manage, or raise an error.  A NULL name stands
 * for the connection's own channel.
 */
Channel *
session_open_to_read(const char *name)
{
	Channel *channel = open_channel(name);

	if (!session_may_manage(channel->self, channel->owner))
		session_refuse_access(name);
	return channel;
}

/*
 * True if the current user may subscribe on a channel.  Any role may on the connection's own.  Any
 * other channel requires its owner's privileges, which either the current user or the session user
 * must have.  The session user does not count in code that runs on another's behalf, as in
 * maintenance.
 */
bool
session_may_subscribe(const Channel *channel)
{
	return channel == own_channel || has_privs_of_role(GetUserId(), channel->owner) ||
		   (!InSecurityRestrictedOperation() &&
			has_privs_of_role(GetSessionUserId(), channel->owner));
}

/* Open a channel to subscribe on it, or raise an error.  NULL stands for the connection's own. */
Channel *
session_open_to_subscribe(const char *name)
{
	Channel *channel = open_channel(name);

	if (channel == own_channel)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		own_subscribers = list_append_unique_oid(own_subscribers, GetUserId());
		MemoryContextSwitchTo(caller);
	}

	if (!session_may_subscribe(channel))
		session_refuse_access(name);
	return channel;
}

/*
 * Create a named channel, which other sessions will see once the transaction commits.  If it exists
 * and if_not_exists is set, checks the user's privileges on it and returns NULL.
 */
Channel *
session_create_channel(const char *name, const ChannelOptions *options, bool if_not_exists)
{
	Channel *channel;

	lock_acquire(LOCK_CHANNEL_NAME, channel_name_hash(name));
	if ((channel = find_named(name)) != NULL)
	{
		if (!if_not_exists)
			ereport(ERROR, (errcode(ERRCODE_DUPLICATE_OBJECT),
							errmsg("channel \"%s\" already exists", name),
							errhint("Pass if_not_exists => true, or drop it first.")));
		if (!session_may_manage(channel->self, channel->owner))
			session_refuse_access(name);
		return NULL;
	}

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	room_require(GetUserId(), sizeof(Channel), ROOM_NEW);
	channel = channel_make(name, GetUserId(), options);
	session_pin(channel);
	channel->maker = MyProcPid;
	find_use(channel)->made_in = GetCurrentSubTransactionId();
	LWLockRelease(&database->lock);
	return channel;
}

/* Close the channel when the transaction commits.  The transaction stops seeing it at once. */
void
session_drop(Channel *channel)
{
	find_use(channel)->dropped_in = GetCurrentSubTransactionId();
}

/* Drop all named channels, for DROP EXTENSION, including those that are still being recovered. */
void
session_drop_named_channels(void)
{
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	shared_list_foreach(pointer, channel_list(database))
	{
		Channel *channel = shmem_address(pointer);

		if (!channel_is_named(channel) ||
			!(session_sees(channel) || channel->maker == MAKER_RECOVERY))
			continue;
		session_pin(channel);
		session_drop(channel);
	}
	LWLockRelease(&database->lock);
}

/*
 * Note that the transaction has a command for this channel, such as a subscribe.  After the commit,
 * readers will wait for the decoder to apply it.
 */
void
session_await_commit(Channel *channel)
{
	find_use(channel)->awaited = true;
}

bool
session_awaits_commit(const Channel *channel)
{
	return find_use(channel)->awaited;
}

/*
 * Become the reader of the channel's queue until the transaction ends, unless another process is.
 * Returns whether this transaction is the reader.
 */
bool
session_try_read(Channel *channel)
{
	ChannelUse *use = find_use(channel);

	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if (channel->reader == 0)
	{
		channel->reader = MyProcPid;
		use->reading_in = GetCurrentSubTransactionId();
	}
	LWLockRelease(&database->lock);
	return use->reading_in != InvalidSubTransactionId;
}

/* Returns how far this transaction has read the channel, or an invalid cursor if not at all. */
QueueCursor
session_cursor(Channel *channel)
{
	SavedCursor *saved = find_use(channel)->saved;

	return saved != NULL ? saved->cursor : (QueueCursor){0};
}

/* Have the commit consume the channel's queue up to the cursor.  A move backwards is ignored. */
void
session_set_cursor(Channel *channel, const QueueCursor *cursor)
{
	ChannelUse *use = find_use(channel);
	SubTransactionId subid = GetCurrentSubTransactionId();

	if (cursor->seq <= session_cursor(channel).seq)
		return;

	/* A higher id belongs to a child that has committed, so its entry can be overwritten. */
	if (use->saved == NULL || use->saved->subid < subid)
	{
		SavedCursor *saved = MemoryContextAlloc(TopTransactionContext, sizeof(SavedCursor));

		*saved = (SavedCursor){.subid = subid, .outer = use->saved};
		use->saved = saved;
	}
	use->saved->cursor = *cursor;
}

/*
 * Note that the transaction, if it commits, has consumed a durable channel's stored events up to
 * this position; see live/store/unread.h.
 */
void
session_note_consumed(int64 channel_id, int64 position)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Consumption *consumption = palloc(sizeof(Consumption));

	*consumption = (Consumption){GetCurrentSubTransactionId(), channel_id, position};
	consumptions = lappend(consumptions, consumption);
	MemoryContextSwitchTo(caller);
}

/* Tell shared memory what session_note_consumed() has collected. */
static void
commit_consumptions(void)
{
	foreach_ptr(const Consumption, consumption, consumptions)
	{
		Channel *channel;

		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		if ((channel = channel_find_durable(consumption->channel_id)) != NULL)
			channel_note_consumed(channel, consumption->position);
		LWLockRelease(&database->lock);
	}
	consumptions = NIL;
}

/* True if the transaction has pinned any channel. */
bool
session_uses_channels(void)
{
	return uses != NULL;
}

/*
 * Give up being the reader, and wake the processes that wait to read.  Needs Database.lock
 * exclusively.
 */
static void
stop_reading(ChannelUse *use)
{
	use->reading_in = InvalidSubTransactionId;
	use->channel->reader = 0;
	use->channel->last_read = GetCurrentTimestamp();
	ConditionVariableBroadcast(&use->channel->queue.changed);
}

/* Release a pin, and if that was a closed channel's last pin, ask the decoder to free it. */
static void
unpin(Channel *channel)
{
	if (--channel->pins == 0 && channel->closed)
		(void) database_request_round(database);
}

/*
 * Carry out what the transaction has done to channels, and release its pins.  This runs after the
 * commit, and so must raise no error.  Readers of the channels that were passed to
 * session_await_commit() will wait for the decoder until awaited_until at most.
 */
void
session_commit(TimestampTz awaited_until)
{
	commit_consumptions();
	if (uses == NULL)
		return;
	foreach_hash_entry(ChannelUse, use, uses)
	{
		Channel *channel = use->channel;

		if (use->saved != NULL)
			queue_consume(&channel->queue, &use->saved->cursor);

		LWLockAcquire(&database->lock, LW_EXCLUSIVE);
		if (use->made_in != InvalidSubTransactionId)
		{
			channel->maker = 0;
			channel->last_read = channel->durable.last_read = GetCurrentTimestamp();
		}
		if (use->awaited)
			channel->awaited_until = awaited_until;
		if (use->reading_in != InvalidSubTransactionId)
			stop_reading(use);
		if (use->dropped_in != InvalidSubTransactionId)
			channel_close(channel);
		unpin(channel);
		LWLockRelease(&database->lock);
	}
	uses = NULL;
}

/*
 * Undo what a subtransaction and its children have done to channels.  TopSubTransactionId stands
 * for the whole transaction, and only then are the pins released.
 */
void
session_abort(SubTransactionId subid)
{
	while (consumptions != NIL && ((Consumption *) llast(consumptions))->subid >= subid)
		consumptions = list_delete_last(consumptions);
	if (uses == NULL)
		return;
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	foreach_hash_entry(ChannelUse, use, uses)
	{
		while (use->saved != NULL && use->saved->subid >= subid)
			use->saved = use->saved->outer;
		if (use->reading_in >= subid)
			stop_reading(use);
		if (use->dropped_in >= subid)
			use->dropped_in = InvalidSubTransactionId;
		if (use->made_in >= subid)
			channel_close(use->channel);
		if (subid == TopSubTransactionId)
			unpin(use->channel);
	}
	LWLockRelease(&database->lock);
	if (subid == TopSubTransactionId)
		uses = NULL;
}
