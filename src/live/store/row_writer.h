/*
 * row_writer.h
 *	  Changing rows of one of pushidx's own tables, through the executor.
 *
 * To a DBA these are ordinary tables.  So a write maintains indexes of any kind, checks
 * constraints, and fires AFTER ROW triggers, on which tools such as pg_repack rely.  No other
 * trigger fires, so none can drop or alter a row.  Privileges and policies do not apply.
 */
#ifndef PUSHIDX_STORE_ROW_WRITER_H
#define PUSHIDX_STORE_ROW_WRITER_H

#include "executor/tuptable.h"
#include "utils/relcache.h"

#include "base/sqlcall.h"

typedef struct RowWriter RowWriter;

extern RowWriter *row_writer_begin(Relation rel);
extern void row_writer_write(RowWriter *writer, TupleTableSlot *old, const ResultRow *row);
extern Relation row_writer_end(RowWriter *writer);

#endif /* PUSHIDX_STORE_ROW_WRITER_H */
