/*
 * vouch.h
 *	  Telling the decoder which of a transaction's changes to tables' storage have kept their rows.
 *
 * A table's rows can change with no row event when it gets a new file, or when a partition joins or
 * leaves it.  The decoder sees those changes in the catalog, and resets the table's subscriptions
 * unless the transaction has filed commands that account for each; see live/decoder/continuity.h.
 * So a change that these functions miss costs a reset, and never a wrong result.
 *
 * They run in the process that does the DDL, and do nothing for a table that no watch covers.
 */
#ifndef PUSHIDX_DDL_VOUCH_H
#define PUSHIDX_DDL_VOUCH_H

#include "nodes/bitmapset.h"
#include "nodes/nodes.h"

extern bool vouch_statement_copies(const Node *statement);
extern void vouch_for_copy(Oid relid, const Bitmapset *altered);
extern void vouch_for_move(Oid partition, Oid parent);
extern void vouch_for_concurrent_detach(const Node *statement);

#endif /* PUSHIDX_DDL_VOUCH_H */
