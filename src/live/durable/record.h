/*
 * record.h
 *	  A durable subscription's rows: writing them in its maker's transaction, and reading them.
 */
#ifndef PUSHIDX_DURABLE_RECORD_H
#define PUSHIDX_DURABLE_RECORD_H

#include "live/resolve/resolve.h"
#include "live/subscription/command.h"

/* Before a step on a durable channel: may the transaction write, and is it still there? */
extern void record_begin(Channel *channel);

/* Nothing is done unless the channel is durable. */
extern void record_command(Channel *channel, CommandKind kind, int64 subscription,
						   const char *value);
extern void record_subscription(const Resolving *resolving);

/* The parts of a row that subscriptions of one form share. */
extern bool record_same_form(const ResultRow *a, const ResultRow *b);
extern void record_read_form(const ResultRow *row, const TableInfo *table, List *renames,
							 Resolving *resolving);
extern List *record_strings(const ResultRow *row, int column);

#endif /* PUSHIDX_DURABLE_RECORD_H */
