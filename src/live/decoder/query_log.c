/*
 * query_log.c
 *	  The decoder's log of the rows that have left and entered a counter since its last cut.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "utils/memutils.h"

#include "base/pack.h"
#include "live/decoder/query_log.h"
#include "live/filter/table.h"

/* The most that one log may hold.  All logs together get this share of pushidx.max_memory. */
#define MAX_LOG_BYTES (INT64CONST(4) * 1024 * 1024)
#define SHARE_OF_MEMORY 16

/* The packed rows of each version.  This is in TopMemoryContext. */
typedef struct QueryLog
{
	StringInfoData rows[NUM_VERSIONS];
	int64 size; /* what it counts for in total_size */
} QueryLog;

static int64 total_size;

/*
 * Free a query's log, and log no more.  Its tally is then of no use, since it cannot be advanced.
 */
void
query_log_stop(LiveQuery *query)
{
	QueryLog *log = query->log;

	query->logging = false;
	query->log = NULL;
	if (log == NULL)
		return;
	total_size -= log->size;
	for (int version = 0; version < NUM_VERSIONS; version++)
		pfree(log->rows[version].data);
	pfree(log);
}

/*
 * Return the buffer to which about this many bytes may be added, or stop logging and return NULL.
 */
static StringInfo
make_room(LiveQuery *query, int version, int64 size)
{
	if (!query->logging)
		return NULL;
	if (query->log == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		query->log = palloc0(sizeof(QueryLog));
		initStringInfo(&query->log->rows[VERSION_OLD]);
		initStringInfo(&query->log->rows[VERSION_NEW]);
		MemoryContextSwitchTo(caller);
	}
	query->log->size += size;
	total_size += size;
	if (query->log->size <= MAX_LOG_BYTES && total_size <= shmem_limit() / SHARE_OF_MEMORY)
		return &query->log->rows[version];
	query_log_stop(query);
	return NULL;
}

/* Log these columns of one version of a row, if the query is logging.  The others become NULL. */
void
query_log_row(LiveQuery *query, int version, const TupleTableSlot *row, const Bitmapset *columns)
{
	TupleDesc desc = row->tts_tupleDescriptor;
	int64 size = sizeof(PackHeader) + MAXALIGN(SizeofHeapTupleHeader + BITMAPLEN(desc->natts));
	StringInfo buffer;
	bool *isnull;

	if (!query->logging)
		return;
	isnull = memset(palloc(desc->natts * sizeof(bool)), true, desc->natts * sizeof(bool));
	foreach_column(attnum, columns)
	{
		int length = TupleDescAttr(desc, attnum - 1)->attlen;

		if (!(isnull[attnum - 1] = row->tts_isnull[attnum - 1]))
			size +=
				MAXALIGN(length > 0 ? length : toast_raw_datum_size(row->tts_values[attnum - 1]));
	}
	if ((buffer = make_room(query, version, size)) != NULL)
		pack_row(buffer, desc, row->tts_values, isnull);
}

/* At a cut, move the log into a task that is to start from the tally, and begin the next log. */
void
query_log_hand_over(LiveQuery *query, Task *task)
{
	for (int version = 0; task->from_tally && query->log != NULL && version < NUM_VERSIONS;
		 version++)
		if (query->log->rows[version].len > 0)
			task->rows[version] =
				shmem_copy_bytes(query->log->rows[version].data, query->log->rows[version].len);
	query_log_stop(query);
	query->logging = query->is_counter;
}

/* Put the rows of a task back in the log, because the tally has not been advanced by them. */
void
query_log_take_back(LiveQuery *query, const Task *task)
{
	for (int version = 0; version < NUM_VERSIONS; version++)
	{
		SharedBytes rows = task->rows[version];
		StringInfo buffer = rows.size > 0 ? make_room(query, version, (int64) rows.size) : NULL;

		if (buffer != NULL)
			appendBinaryStringInfo(buffer, shmem_address(rows.data), (int) rows.size);
	}
}
