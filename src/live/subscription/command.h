/*
 * command.h
 *	  What a transaction does to subscriptions, on its way to the decoder.
 *
 * A backend collects its commands locally, and just before it commits, files them in shared memory
 * under its XID.  The decoder finds them there when it reads the commit record.  So they take
 * effect at exactly that point of the WAL, and there is no WAL message that anyone could forge.
 */
#ifndef PUSHIDX_SUBSCRIPTION_COMMAND_H
#define PUSHIDX_SUBSCRIPTION_COMMAND_H

#include "live/store/stored.h"
#include "live/subscription/registry.h"
#include "live/subscription/terms.h"

typedef enum CommandKind
{
	COMMAND_NONE,	 /* in place of one that has been released, or was filed twice */
	COMMAND_STORE,	 /* the subject is a durable channel that has rows in durable_steps */
	COMMAND_WATCH,	 /* the subject is a table */
	COMMAND_UNWATCH, /* of every table, if the OID is invalid */

	/* The subject of these is a table that holds rows; see live/decoder/continuity.h. */
	COMMAND_COPIED,		/* to a new file; the object is from command_pack_files() */
	COMMAND_RECOMPUTED, /* the object is a column that may have other values in that file */
	COMMAND_MOVED, /* to or from a parent; the object is its file if it is empty, or else zero */

	/* The subject of these is a subscription.  The STEP_ values are stored codes. */
	COMMAND_ALTER = STEP_ALTER,
	COMMAND_SUBSCRIBE = STEP_SUBSCRIBE,
	COMMAND_UNSUBSCRIBE = STEP_UNSUBSCRIBE,
	COMMAND_BIND = STEP_BIND,
	COMMAND_UNBIND = STEP_UNBIND,
	COMMAND_RESEND = STEP_RESEND,

	COMMAND_MARK = STEP_MARK /* the subject is the mark's number */
} CommandKind;

/* One thing that a transaction has done. */
typedef struct Command
{
	CommandKind kind;
	SubTransactionId subid; /* the subtransaction that added it */
	int64 subject;			/* a subscription's or a durable channel's id, or a table's OID */

	/*
	 * For a bind or unbind, the Binding, which is valid while the subscription exists; for
	 * COMMAND_STORE, the XID of the rows in durable_steps.  For COMMAND_ALTER it is an Alteration,
	 * and for COMMAND_MARK a pinned Channel, until command_release() has let go of them.
	 */
	uint64 object;
} Command;

/* True for the kinds that durable_steps has rows for, if the channel is durable. */
static inline bool
command_kind_is_stored(CommandKind kind)
{
	return kind == COMMAND_SUBSCRIBE || kind == COMMAND_UNSUBSCRIBE || kind == COMMAND_BIND ||
		   kind == COMMAND_UNBIND || kind == COMMAND_RESEND || kind == COMMAND_ALTER ||
		   kind == COMMAND_MARK;
}

static inline bool
command_is_on_storage(const Command *command)
{
	return command->kind >= COMMAND_COPIED && command->kind <= COMMAND_MOVED;
}

static inline uint64
command_pack_files(Oid old_file, Oid new_file)
{
	return (uint64) old_file << 32 | new_file;
}

static inline Oid
command_old_file(const Command *command)
{
	return (Oid) (command->object >> 32);
}

static inline Oid
command_new_file(const Command *command)
{
	return (Oid) command->object;
}

static inline bool
command_is_on_subscription(const Command *command)
{
	return command_kind_is_stored(command->kind) && command->kind != COMMAND_MARK;
}

/* The commands of one transaction, in shared memory. */
typedef struct CommandList
{
	dsa_pointer self;
	TransactionId xid;
	uint64 serial; /* rises in the order in which lists are filed */
	int64 ncommands;
	int64 applied;			/* how many the decoder has applied; it may be stopped half way */
	TimestampTz adopted_at; /* start time of the last decoder that adopted the list */
	Command commands[FLEXIBLE_ARRAY_MEMBER];
} CommandList;

/* A command that was read from durable_steps; see command_list_refile(). */
typedef struct RefiledCommand
{
	TransactionId xid;
	uint64 serial;
	Command command;
	int index; /* set by command_list_refile(), to keep its sort stable */
} RefiledCommand;

/* For the transaction that adds the commands. */
extern void command_list_reserve(void);
extern void command_list_add(CommandKind kind, int64 subject, uint64 object);
extern void command_list_add_store(int64 channel, int64 xid);
extern dsa_pointer command_list_add_alteration(int64 subscription, const SelectSource *source,
											   int parts, const TimestampTz *expires_at);
extern const Alteration *command_find_alteration(int64 subscription);
extern bool command_list_forbids_prepare(void);
extern void command_list_file(void);
extern bool command_list_commit(void);
extern void command_list_abort(SubTransactionId subid);

/* For the recovery worker. */
extern void command_list_refile(List *refiled);

/* For the decoder, or for the launcher when it cleans up after a database. */
extern CommandList *command_list_find(TransactionId xid);
extern List *command_list_xids(void);
extern void command_release(Command *command);
extern void command_list_free(CommandList *command_list);

#endif /* PUSHIDX_SUBSCRIPTION_COMMAND_H */
