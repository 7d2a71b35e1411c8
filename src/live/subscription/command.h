/*
 * command.h
 *	  What a transaction does to subscriptions, on its way to the decoder.
 *
 * Just before it commits, a backend files its steps in shared memory under its XID.
 * The decoder finds them there when it reads the commit record, so they take effect
 * at exactly that point of the WAL, and there is no message that anyone could forge.
 */
#ifndef PUSHIDX_SUBSCRIPTION_COMMAND_H
#define PUSHIDX_SUBSCRIPTION_COMMAND_H

#include "live/store/stored.h"
#include "live/subscription/registry.h"

typedef enum CommandKind
{
	COMMAND_STORE, /* the subject is a durable channel that has rows in durable_steps */
	COMMAND_WATCH,
	COMMAND_UNWATCH, /* of every table, if the OID is invalid */

	/* The rest are on a subscription.  All but the first are stored, if that is durable. */
	COMMAND_ABANDON,					/* it could not be renewed */
	COMMAND_SUBSCRIBE = CALL_SUBSCRIBE, /* or renew, if the id is negative */
	COMMAND_UNSUBSCRIBE = CALL_UNSUBSCRIBE,
	COMMAND_BIND = CALL_BIND,
	COMMAND_UNBIND = CALL_UNBIND,
	COMMAND_RESEND = CALL_RESEND
} CommandKind;

typedef struct Command
{
	CommandKind kind;
	SubTransactionId subid;
	int64 subject; /* a subscription's id, or a table's OID */
	uint64 object; /* a Binding, good while the subscription is there; or the XID to store */
} Command;

/* True for the kinds that durable_steps has rows for, if the subscription is durable. */
static inline bool
command_kind_is_stored(CommandKind kind)
{
	return kind == COMMAND_SUBSCRIBE || kind == COMMAND_UNSUBSCRIBE || kind == COMMAND_BIND ||
		   kind == COMMAND_UNBIND || kind == COMMAND_RESEND;
}

static inline bool
command_is_on_subscription(const Command *command)
{
	return command->kind == COMMAND_ABANDON || command_kind_is_stored(command->kind);
}

typedef struct CommandList
{
	dsa_pointer self;
	TransactionId xid;
	uint64 serial; /* batches that depend on each other are in this order */
	int64 ncommands;
	int64 applied;			/* by the decoder, which may be stopped half way */
	TimestampTz adopted_at; /* when the last decoder to adopt it started */
	Command commands[FLEXIBLE_ARRAY_MEMBER];
} CommandList;

typedef struct RefiledCommand
{
	TransactionId xid;
	uint64 serial;
	Command command;
	int index; /* command_list_refile()'s, to keep its sort stable */
} RefiledCommand;

/* For a backend.  After reserving, one step can be added with a lock held. */
extern void command_list_reserve(void);
extern void command_list_add(CommandKind kind, int64 subject, uint64 object);
extern void command_list_add_store(int64 channel, int64 xid);
extern bool command_list_forbids_prepare(void);
extern void command_list_file(void);
extern bool command_list_commit(void);
extern void command_list_abort(SubTransactionId subid);

/* For the restorer: let the transaction's own steps stand, and file these of earlier ones. */
extern void command_list_refile(List *refiled);

/* For the decoder, or whoever cleans up after a database.  They take the lock. */
extern CommandList *command_list_find(TransactionId xid);
extern List *command_list_xids(void);
extern void command_list_free(CommandList *command_list);

#endif /* PUSHIDX_SUBSCRIPTION_COMMAND_H */
