/*
 * event.h
 *	  Events, and the flat records that queues and spools keep them in.
 *
 * An event tells one or more subscriptions of a change to a row, or is a control event: "reset",
 * "ready" or "end".  The same format also carries some internal records, which no client sees.
 */
#ifndef PUSHIDX_CHANNEL_EVENT_H
#define PUSHIDX_CHANNEL_EVENT_H

#include "access/transam.h"
#include "access/xlogdefs.h"
#include "datatype/timestamp.h"
#include "lib/stringinfo.h"
#include "nodes/pg_list.h"

#include "base/sqlcall.h"

/* The events for one subscription at one commit position are sent in this order. */
typedef enum EventOp
{
	EVENT_REMOVE,
	EVENT_EDIT,
	EVENT_ADD,
	EVENT_RESET,
	EVENT_READY,
	EVENT_END,

	/* The rest are internal records, which are never delivered. */
	EVENT_LOAD, /* placeholder for a spool; its data is the Spool, its ids the spool's ids */

	/* These tell the worker that stores a durable channel what to change besides adding events. */
	EVENT_COMMANDS,	 /* a transaction's commands have been applied; the one id is its XID */
	EVENT_REBINDING, /* the subscription is owed the rows for its bound values */
	EVENT_RESOLVED,	 /* a filter has fallen behind or caught up; the data is its FilterState */
	EVENT_LOADING,	 /* a query's first rows follow; the data is their Baseline.shape */
	EVENT_RENAMED,	 /* a text's names have new meanings; the data is its packed notes on them */
	EVENT_DISCARD	 /* the stored events that are still unread are to be discarded */
} EventOp;

#define NUM_EVENT_OPS (EVENT_DISCARD + 1)

/* Why an event was sent.  Users see these in the column "cause". */
typedef enum EventCause
{
	CAUSE_NONE,
	CAUSE_INSERT,
	CAUSE_UPDATE,
	CAUSE_DELETE,
	CAUSE_LOAD,
	CAUSE_OVERFLOW,
	CAUSE_TRUNCATE,
	CAUSE_SCHEMA,
	CAUSE_ACCESS,
	CAUSE_ERROR,
	CAUSE_UNWATCH,
	CAUSE_EXPIRED,
	CAUSE_RESEND,
	CAUSE_RESTART,
	CAUSE_REFRESH,
	CAUSE_BOUNDARY,
	CAUSE_MARK,
	CAUSE_PACED
} EventCause;

#define NUM_EVENT_CAUSES (CAUSE_PACED + 1)

/* The texts that an event can have.  The first three are JSON. */
typedef enum EventField
{
	FIELD_KEY,
	FIELD_NEW,
	FIELD_OLD,
	FIELD_DETAIL
} EventField;

#define NUM_EVENT_FIELDS (FIELD_DETAIL + 1)

/* An internal record has no texts, and may carry a C value in place of the first. */
#define FIELD_DATA FIELD_KEY

/* A row has no detail, and may carry its rank, an unaligned float8, in that place. */
#define FIELD_RANK FIELD_DETAIL

/* Where in the history of the database an event belongs. */
typedef struct CommitPosition
{
	XLogRecPtr lsn;
	FullTransactionId xid; /* invalid unless it is a commit */
	TimestampTz time;
} CommitPosition;

/* What is needed to recover a filter that has dependencies, beyond its source. */
typedef struct FilterState
{
	uint64 digest;			 /* Resolving.digest of the predicate that its client's rows are of */
	TimestampTz resolved_at; /* what the clock showed when that was resolved */
	XLogRecPtr behind_lsn;	 /* while it is behind, the end of the changes that it has been sent */
} FilterState;

/* A text that need not end in a zero byte. */
typedef struct EventText
{
	const char *data; /* NULL for SQL's NULL */
	uint32 length;
} EventText;

/* An event as C code handles it.  It points to its ids and texts, and does not own them. */
typedef struct Event
{
	EventOp op;
	EventCause cause;
	bool last_in_xact;
	Oid relid; /* invalid for a query, or for the channel as a whole */
	CommitPosition commit_pos;
	int nids;
	int64 *ids; /* of the subscriptions that it is for, ascending */
	EventText texts[NUM_EVENT_FIELDS];
} Event;

/* An event in one piece, as it lies in a queue or a spool. */
typedef struct EventRecord
{
	uint32 size; /* of the whole record, aligned */
	uint8 op;
	uint8 cause;
	bool last_in_xact;
	Oid relid;
	uint32 nids;
	CommitPosition commit_pos;
	uint32 lengths[NUM_EVENT_FIELDS];
	int64 ids[FLEXIBLE_ARRAY_MEMBER]; /* the texts follow */
} EventRecord;

static inline bool
event_op_is_row(EventOp op)
{
	return op <= EVENT_ADD;
}

static inline bool
event_op_is_delivered(EventOp op)
{
	return op <= EVENT_END;
}

static inline EventText
event_text(const char *string)
{
	return (EventText){string, string != NULL ? strlen(string) : 0};
}

/* In a list of those who would lose an event, this id stands for whoever awaits a mark. */
#define MARK_AWAITER INT64CONST(0)

extern Size event_size(const Event *event);
extern void event_write(const Event *event, EventRecord *record);
extern void event_append(const Event *event, StringInfo buffer);
extern Event event_read(EventRecord *record);
extern Event *event_copy(const EventRecord *record);
extern EventText event_detail_after_discard(EventText detail);
extern int event_compare_ids(const void *a, const void *b);
extern void event_add_ids(StringInfo buffer, const int64 *ids, int nids);
extern void event_add_losers(StringInfo buffer, const Event *event);
extern int event_sort_ids(StringInfo buffer);

/* Says which subscriptions events_remove() is to take out of which events. */
typedef struct Removal
{
	const int64 *ids; /* ascending; NULL for all subscriptions */
	int nids;
	bool rows_only;	  /* leave control events alone? */
	XLogRecPtr since; /* leave events before this LSN alone */
} Removal;

extern List *events_remove(List *events, const Removal *removal);
extern void event_to_row(int64 seq, const Event *event, ResultRow *row);
extern const char *event_op_name(EventOp op);

#endif /* PUSHIDX_CHANNEL_EVENT_H */
