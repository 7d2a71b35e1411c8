/*
 * record.h
 *	  Writing the rows of durable subscriptions and their commands, and reading subscriptions back.
 *
 * The "form" of a stored subscription is all that decides its template: its table, subscriber,
 * filter, options and settings.  Subscriptions of one form can be recovered together.
 */
#ifndef PUSHIDX_DURABLE_RECORD_H
#define PUSHIDX_DURABLE_RECORD_H

#include "live/resolve/resolve.h"
#include "live/subscription/command.h"

extern void record_begin(Channel *channel);
extern void record_command(Channel *channel, CommandKind kind, int64 subscription,
						   const char *value);
extern void record_subscription(const Resolving *resolving);
extern void record_query(const SubscriptionRequest *request, const SelectSource *source);
extern void record_findings(ResultRow *row, const SelectSource *source);
extern void record_alteration(Channel *channel, int64 subscription, const SelectSource *source,
							  int parts, const TimestampTz *expires_at);
extern bool record_same_form(const ResultRow *a, const ResultRow *b);
extern void record_read_form(const ResultRow *row, const TableInfo *table, List *renames,
							 Resolving *resolving);
extern List *record_strings(const ResultRow *row, int column);

#endif /* PUSHIDX_DURABLE_RECORD_H */
