/*
 * writer.h
 *	  Changing rows of one of pushidx's own tables, through the executor.
 *
 * To a DBA these are ordinary tables.  So a write maintains indexes of any kind, checks
 * constraints, and fires AFTER ROW triggers, on which tools such as pg_repack rely.  No other
 * trigger fires, so none can drop or alter a row.  Privileges and policies do not apply.
 */
#ifndef PUSHIDX_WRITER_H
#define PUSHIDX_WRITER_H

#include "executor/tuptable.h"
#include "utils/relcache.h"

#include "base/sqlcall.h"

typedef struct TableWriter TableWriter;

/* The caller has the table open and locked, and ends the writer in the same subtransaction. */
extern TableWriter *writer_begin(Relation rel);
extern void writer_end(TableWriter *writer);

/* "old" is the slot that a scan has found the row in. */
extern void writer_insert(TableWriter *writer, const ResultRow *row);
extern void writer_update(TableWriter *writer, TupleTableSlot *old, const ResultRow *row);
extern void writer_delete(TableWriter *writer, TupleTableSlot *old);

#endif /* PUSHIDX_WRITER_H */
