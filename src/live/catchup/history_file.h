/*
 * history_file.h
 *	  The history: changes that the decoder keeps for queries and filters that are behind it.
 *
 * The decoder appends records, and any process may read those that have been flushed.  A record is
 * found by its "position", which is a byte offset that only rises.  The history lies in memory
 * until it is flushed, and then in temporary files.  It does not outlast the decoder, and no two
 * decoders use the same positions.  live/route/history.h decides what is kept.
 */
#ifndef PUSHIDX_CATCHUP_HISTORY_FILE_H
#define PUSHIDX_CATCHUP_HISTORY_FILE_H

#include "executor/tuptable.h"

#include "live/channel/event.h"
#include "live/subscription/baseline.h"
#include "live/subscription/candidate.h"

/*
 * One insert, update or delete, in the layout of a subscribed table.  Its tuples follow, and then
 * the OID of each column's type, and its own position.  A record with no table stands for a
 * transaction or a moment that has outdated a filter with no such change.
 */
typedef struct HistoryRecord
{
	uint32 size; /* with all that follows, aligned */
	Oid relid;
	EventCause cause;
	int natts;
	uint64 layout;		/* a digest of those columns' lengths and alignments */
	int64 commit_start; /* the position at which its transaction's records begin */
	CommitPosition commit_pos;
	uint32 lengths[NUM_VERSIONS]; /* zero for a version that does not exist */
} HistoryRecord;

typedef struct HistoryReader HistoryReader;

/* For the decoder.  Those that return false have failed to write, and have logged why. */
extern int64 history_file_end(void);
extern bool history_file_append(HistoryRecord header, TupleTableSlot *const *rows);
extern bool history_file_flush(void);
extern void history_file_trim(int64 position);

/* For any process. */
extern HistoryReader *history_file_open(void);
extern HistoryRecord *history_file_read(HistoryReader *reader, int64 position, Oid relid,
										int64 *next);
extern bool history_file_fits(const HistoryRecord *record, TupleDesc desc);
extern TupleTableSlot *history_file_row(HistoryRecord *record, Version version,
										TupleTableSlot *slot);
extern RowDigest128 history_file_key(const TupleTableSlot *row, const Bitmapset *key);
extern bool history_file_any_changed(TupleTableSlot *const *rows, const Bitmapset *columns);

#endif /* PUSHIDX_CATCHUP_HISTORY_FILE_H */
