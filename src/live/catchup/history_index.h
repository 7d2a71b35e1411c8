/*
 * history_index.h
 *	  Finding the records of the history that can concern one filter, without reading the others.
 */
#ifndef PUSHIDX_CATCHUP_HISTORY_INDEX_H
#define PUSHIDX_CATCHUP_HISTORY_INDEX_H

#include "live/load/load_plan.h"

/* The records to read: those that are listed, and all from "until" on. */
typedef struct Selection
{
	int64 *positions; /* ascending */
	int count;
	int64 until;
	bool may_skip_changes; /* could a record of the table be left out? */
} Selection;

extern Selection history_index_select(const TableInfo *table, const LoadItem *before,
									  const LoadItem *after, int64 from, int64 to, int64 cut);
extern int64 history_index_next(Selection *selection, int64 position);

#endif /* PUSHIDX_CATCHUP_HISTORY_INDEX_H */
