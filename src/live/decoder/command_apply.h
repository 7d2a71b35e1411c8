/*
 * command_apply.h
 *	  Applying the commands that a transaction has filed, when the decoder reads its commit.
 *
 * The decoder calls these functions without Database.lock, in a transaction under the historic
 * snapshot.
 */
#ifndef PUSHIDX_DECODER_COMMAND_APPLY_H
#define PUSHIDX_DECODER_COMMAND_APPLY_H

#include "live/subscription/command.h"

extern void command_apply_list(CommandList *command_list, CommitPosition commit_pos);
extern void command_apply_unwatch(Oid relid);

/* Set when the list of watched tables may have changed; the decoder clears it. */
extern bool command_watches_changed;

#endif /* PUSHIDX_DECODER_COMMAND_APPLY_H */
