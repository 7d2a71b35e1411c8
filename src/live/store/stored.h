/*
 * stored.h
 *	  Access to the tables that durable channels and rules are kept in.
 *
 * Rows are found by the leading columns of the primary key, which are all int8.  Each scan takes a
 * new snapshot, whatever the transaction's isolation level, and sees the transaction's own writes.
 * Privileges and policies do not apply, so callers check who may do what.  The install script
 * defines the tables and says what each is for.
 */
#ifndef PUSHIDX_STORE_STORED_H
#define PUSHIDX_STORE_STORED_H

#include "access/genam.h"
#include "utils/builtins.h"

#include "live/store/row_writer.h"

/* The value of durable_channels.format that this version writes and can read. */
#define STORED_FORMAT 1

/* The tables.  stored.c has their names and columns. */
typedef enum StoredTable
{
	STORED_CHANNELS,
	STORED_CURSORS,
	STORED_TAILS,
	STORED_EVENTS,
	STORED_SUBSCRIPTIONS,
	STORED_BINDINGS,
	STORED_BASELINES,
	STORED_HELD_ROWS,
	STORED_STEPS,
	STORED_RENAMES,
	STORED_PROGRESS,
	STORED_UPDATES,
	STORED_DORMANT,
	STORED_RULES
} StoredTable;

/*
 * The column numbers of each table in turn.  The prefix ROW_ is for durable_events, SUB_ for
 * durable_subscriptions, and BOUND_ for durable_bindings.
 */
/* clang-format off */
enum { CHANNEL_ID, CHANNEL_FORMAT, CHANNEL_NAME, CHANNEL_OWNER, CHANNEL_NOTIFY, CHANNEL_IDLE,
	   CHANNEL_FIRST_SEQ, NUM_CHANNEL_COLUMNS };
enum { CURSOR_CHANNEL, CURSOR_SEQ, CURSOR_BYTES, NUM_CURSOR_COLUMNS };
enum { TAIL_CHANNEL, TAIL_SEQ, TAIL_BYTES, TAIL_DISCARDED_SEQ, TAIL_DISCARDED_BYTES, TAIL_EVENTS,
	   TAIL_RESETS, TAIL_ORIGIN, TAIL_LSN, NUM_TAIL_COLUMNS };
enum { ROW_CHANNEL, ROW_SEQ, ROW_SUBSCRIPTIONS, ROW_OP, ROW_CAUSE, ROW_TBL, ROW_KEY, ROW_NEW,
	   ROW_OLD, ROW_LSN, ROW_XID, ROW_COMMITTED_AT, ROW_LAST_IN_XACT, ROW_DETAIL, ROW_BYTES,
	   ROW_EVENTS, ROW_STORED_AT, ROW_RANK, NUM_ROW_COLUMNS };
enum { SUB_CHANNEL, SUB_ID, SUB_READY, SUB_DIGEST, SUB_EXPIRES_AT, SUB_PARAMS, SUB_FROZEN, SUB_TBL,
	   SUB_SUBSCRIBER, SUB_RENEWABLE, SUB_INITIAL, SUB_FILTER, SUB_NAMES,
	   SUB_COLUMNS, SUB_SPLIT_ON, SUB_BIND_ON, SUB_CLAIMS, SUB_PACE, SUB_SETTINGS, SUB_BASELINE,
	   SUB_RESOLVED_AT, SUB_BEHIND_LSN, NUM_SUB_COLUMNS };
enum { BOUND_CHANNEL, BOUND_SUBSCRIPTION, BOUND_HASH, BOUND_XID, BOUND_POSITION, BOUND_VALUE,
	   NUM_BOUND_COLUMNS };
enum { BASELINE_CHANNEL, BASELINE_ID, BASELINE_HOLDERS, BASELINE_HOLDERS_SUM,
	   NUM_BASELINE_COLUMNS };
enum { HELD_CHANNEL, HELD_BASELINE, HELD_HASH, HELD_SEQ, HELD_DIGEST_1, HELD_DIGEST_2, HELD_RANK,
	   HELD_KEY, NUM_HELD_COLUMNS };
enum { STEP_CHANNEL, STEP_XID, STEP_POSITION, STEP_SUBSCRIPTION, STEP_KIND, STEP_VALUE,
	   STEP_PARAMS, STEP_CLAIMS, STEP_EXPIRES_AT, STEP_FROZEN, STEP_RENEWABLE, NUM_STEP_COLUMNS };
enum { RENAME_ID, RENAME_TBL, RENAME_OLD, RENAME_NEW, NUM_RENAME_COLUMNS };
enum { PROGRESS_ORIGIN, PROGRESS_LSN, NUM_PROGRESS_COLUMNS };
enum { UPDATE_OWN_FUNCTIONS, NUM_UPDATE_COLUMNS };
enum { DORMANT_CHANNEL, DORMANT_ID, DORMANT_RESTORED_BY, DORMANT_STATE, DORMANT_TRIED_AT,
	   DORMANT_DIGEST, DORMANT_DETAIL, NUM_DORMANT_COLUMNS };
enum { RULE_CHANNEL, RULE_FORMAT, RULE_NAME, RULE_TBL, RULE_DEFINITION, RULE_SRC, RULE_DST,
	   RULE_TOP_K, RULE_APPROXIMATE, RULE_MAX_PAIRS, RULE_DEPTH, RULE_SUBSCRIPTIONS, RULE_SEQ,
	   RULE_STAMP, RULE_PAIRS, RULE_REBUILT_AT, RULE_LAST_ERROR, NUM_RULE_COLUMNS };
/* clang-format on */

/* The kinds of command, as durable_steps.kind has them. */
#define STEP_SUBSCRIBE 's'
#define STEP_UNSUBSCRIBE 'x'
#define STEP_RESEND 'r'
#define STEP_BIND 'b'
#define STEP_UNBIND 'u'
#define STEP_ALTER 'a' /* what it leaves as it is, is NULL */
#define STEP_MARK 'm'  /* its number is in place of a subscription */
#define STEP_DROP 'd'  /* drops the channel; its XID is zero */

/* A scan of one table in the order of its primary key. */
typedef struct StoredScan
{
	Relation rel;
	Relation index;
	Snapshot snapshot;
	SysScanDesc scan;
	RowWriter *writer; /* made at the first write */
	HeapTuple tuple;   /* the current row */
	ResultRow row;	   /* its columns, which are valid until the next row is fetched */
} StoredScan;

/*
 * Run the body for each row of a scan, with "var" declared as that scan.  The other arguments are
 * those of stored_begin().  The outer loop runs once and ends the scan, so the body may "break" but
 * must not "return".
 */
#define foreach_stored(var, ...)                                                                   \
	for (StoredScan var, *var##__open = (stored_begin(&var, __VA_ARGS__), &var);                   \
		 var##__open != NULL; stored_end(&var), var##__open = NULL)                                \
		while (stored_next(&var))

extern bool stored_lock_extension(void);
extern Oid stored_relid(StoredTable table);
extern void stored_begin(StoredScan *scan, StoredTable table, const int64 *keys, int nkeys,
						 bool after);
extern bool stored_next(StoredScan *scan);
extern bool stored_find(StoredScan *scan, StoredTable table, const int64 *keys, int nkeys);
extern void stored_update(StoredScan *scan);
extern void stored_delete(StoredScan *scan);
extern void stored_end(StoredScan *scan);
extern bool stored_exists(StoredTable table, const int64 *keys, int nkeys);
extern int64 stored_next_key(StoredTable table, int64 key);
extern XLogRecPtr stored_least_behind(XLogRecPtr from, XLogRecPtr limit);
extern bool stored_get(StoredTable table, int64 key, ResultRow *row);
extern void stored_put(StoredTable table, const ResultRow *row);
extern int64 stored_delete_all(StoredTable table, const int64 *keys, int nkeys, int64 limit);
extern RowWriter *stored_open(StoredTable table);
extern void stored_close(RowWriter *writer);
extern void stored_insert(StoredTable table, ResultRow *row);

static inline int64
stored_int(const ResultRow *row, int column)
{
	return DatumGetInt64(row->values[column]);
}

/* Returns a text column as a palloc'd string, or NULL if it is NULL. */
static inline char *
stored_string(const ResultRow *row, int column)
{
	return row->nulls[column] ? NULL : TextDatumGetCString(row->values[column]);
}

/* Set a text column to a copy of the string, which may be NULL. */
static inline void
stored_set_string(ResultRow *row, int column, const char *string)
{
	row->nulls[column] = string == NULL;
	row->values[column] = string != NULL ? CStringGetTextDatum(string) : 0;
}

/* Set a text[] column to a list of C strings or NULLs.  An empty list makes an empty array. */
static inline void
stored_set_strings(ResultRow *row, int column, List *strings)
{
	ResultRow array = {0};

	result_add_strings(&array, strings);
	row->values[column] = array.values[0];
	row->nulls[column] = false;
}

/* True if a row of durable_subscriptions is for a query, and not for a filter. */
static inline bool
stored_is_query(const ResultRow *subscription)
{
	return subscription->nulls[SUB_TBL];
}

#endif /* PUSHIDX_STORE_STORED_H */
