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

/* Set when the list of watched tables may have changed; the decoder clears it. */
extern bool command_watches_changed;

#endif /* PUSHIDX_DECODER_COMMAND_APPLY_H */
