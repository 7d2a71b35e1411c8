/*
 * command_apply.h
 *	  The decoder's taking of the steps that a transaction has filed.
 *
 * These need a transaction and the historic snapshot.
 */
#ifndef PUSHIDX_DECODER_COMMAND_APPLY_H
#define PUSHIDX_DECODER_COMMAND_APPLY_H

#include "live/subscription/command.h"

/* Frees the batch. */
extern void command_apply_list(CommandList *command_list, CommitPosition commit_pos);
extern void command_apply_unwatch(Oid relid);

/* Begin to route for a subscription.  False if it has ended or gone stale instead. */
extern bool takeover_begin_routing(Subscription *sub);

#endif /* PUSHIDX_DECODER_COMMAND_APPLY_H */
