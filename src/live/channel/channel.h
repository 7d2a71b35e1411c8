/*
 * channel.h
 *	  Channels in shared memory, and a database's directory of them.
 *
 * Database.lock protects a channel, except for its queue.  A closed channel has no
 * name and takes no readers.  It is freed, by the decoder or failing that the
 * launcher, once its subscriptions are gone and no transaction has it pinned.
 *
 * Most channels have nothing for a worker to do.  So each kind of work has an agenda, a list of
 * the channels that may need it, and no commit or ticket costs a walk over them all.
 */
#ifndef PUSHIDX_CHANNEL_CHANNEL_H
#define PUSHIDX_CHANNEL_CHANNEL_H

#include "live/channel/queue.h"
#include "shmem/database.h"
#include "shmem/shared_list.h"
#include "shmem/shared_map.h"

/* One cut serves this many tables. */
#define MAX_CUT_TABLES 32

/* Room for one subscription's part in a reset, a load and a ready, and for a few such events. */
#define CONTROL_BYTES_PER_SUBSCRIPTION 40
#define CONTROL_BYTES_PER_CHANNEL 4096

/* The reader and the decoder take turns; live/load/load.c tells the story. */
typedef enum LoadState
{
	LOAD_IDLE,
	LOAD_REQUESTED, /* the decoder is to cut */
	LOAD_CUT,		/* the reader is to load */
	LOAD_FAILED		/* the decoder is to clean up */
} LoadState;

typedef struct ChannelLoad
{
	LoadState state;
	uint64 request;
	int ntables;
	Oid tables[MAX_CUT_TABLES]; /* that the reader has locked */
	CommitPosition cut;
	SharedBytes order;	  /* what to load */
	SharedBytes failures; /* events for those that were not loaded; none means all */
	Spool spool;		  /* the rows of the others */
} ChannelLoad;

typedef struct ChannelOptions
{
	int64 durable_id; /* zero unless it is durable */
	bool notify;
	int64 idle_timeout; /* in microseconds; zero for none */
} ChannelOptions;

/* What shared memory knows of a durable channel's tables. */
typedef struct DurableNotes
{
	bool dormant;		   /* restored, and yet to be woken by the decoder */
	XLogRecPtr resume_at;  /* where; invalid if it has to be reset */
	XLogRecPtr stored_lsn; /* how far it is stored, while it is on WORK_WRITE */
	int64 stored_bytes;	   /* running totals, whose difference is its backlog */
	int64 released_bytes;
	int64 loaded_bytes; /* at the end of the last load, which must get its chance to be read */
	bool awaits_reader; /* it has overflowed, and nothing is loaded until a reader catches up */
	TimestampTz wanted_until; /* the applier is to give the loader a turn */
	TimestampTz last_read;	  /* by a user */
	bool was_discarded;		  /* if so, its backlog is at most the bytes of rows staged since: */
	int64 fresh_bytes;		  /* the decoder counts these without the lock */
} DurableNotes;

/* See unread.h. */
typedef struct UnreadNotes
{
	SharedMap last_events; /* by subscription, the position of its last stored event */
	int64 noted_until;
	int64 consumed;		 /* by transactions that have committed */
	int64 unknown_until; /* the events up to here are yet to be recalled; zero if none */
	int64 recalled_seq;	 /* how far that has got */
} UnreadNotes;

typedef enum WorkList
{
	WORK_CLOSED,
	WORK_CUT,	/* its load may not be idle */
	WORK_DUE,	/* it has such subscriptions */
	WORK_STALE, /* likewise */
	WORK_WRITE, /* it may have to be rung or stored; if not, it is stored as far as published */
	WORK_PURGE, /* its stored events were consumed or discarded of late */
	WORK_RULES, /* it is durable, and named as a rule's */
	NUM_WORK_LISTS
} WorkList;

/* What the names of rules' channels begin with, and no others. */
#define RULE_CHANNEL_PREFIX "pushidx rule "

/* In Channel.maker. */
#define RESTORER (-1)

typedef struct Channel
{
	dsa_pointer self;
	SharedLink link;
	NameData name; /* empty for a connection's own */
	Oid owner;
	ChannelOptions options;
	int maker; /* PID, until the transaction that made it commits */
	bool closed;
	int pins;

	int reader; /* PID of the transaction that is reading */
	TimestampTz last_read;
	TimestampTz awaited_until; /* nonzero while a commit's work may not have been routed */

	SharedList due;		/* subscriptions that wait for rows to be loaded */
	SharedList stale;	/* those that wait to be renewed */
	SharedList settled; /* the others */
	ChannelLoad load;
	int64 weight; /* of its subscriptions; see room.h */
	DurableNotes durable;
	UnreadNotes unread;
	Request notify;	   /* raised by the decoder, and completed when NOTIFY has been sent */
	Request rule_pass; /* if it is a rule's; see rule/scheduler.h */

	/* Written by the decoder alone, without the lock. */
	bool touched;	 /* it is to be published */
	bool overflowed; /* its events were discarded, and it takes no rows until published */
	int64 resets;

	Queue queue;

	bool on_work_list[NUM_WORK_LISTS];
	SharedLink work_list_links[NUM_WORK_LISTS];
} Channel;

typedef struct ChannelDirectory
{
	SharedList channels;
	SharedList work_lists[NUM_WORK_LISTS];
	TimestampTz next_idle[2]; /* by "durable": none outlasts its idle_timeout before then */
	SharedMap names;		  /* by hash; two have one name while it is being replaced */
	SharedMap durables;		  /* by id */
	int64 highest_seq;		  /* of closed channels */
} ChannelDirectory;

/* Subscriptions start with their link in a channel's lists. */
#define CHANNEL_LINK_OFFSET 0

/* All of these need Database.lock; exclusively, if they change anything. */
extern SharedList *channel_list(Database *db);
extern SharedList *channel_work_list(WorkList work_list);
extern void channel_set_work_list(Channel *channel, WorkList work_list, bool on);
extern List *channel_find(const char *name);
extern Channel *channel_find_durable(int64 id);
extern Channel *channel_make(const char *name, Oid owner, const ChannelOptions *options);
extern void channel_close(Channel *channel);
extern List *channel_find_idle(bool durable, TimestampTz now);
extern void channel_close_idle(TimestampTz now);
extern void channel_clear_load(Channel *channel);
extern void channel_note_consumed(Channel *channel, int64 position);
extern void channel_free(Channel *channel);
extern void channel_free_directory(void);

extern uint64 channel_name_hash(const char *name);
extern int channel_count_durable(void);

/* Higher than any seq that has been issued so far, on whatever server. */
extern int64 channel_fresh_seq(void);

static inline bool
channel_is_durable(const Channel *channel)
{
	return channel->options.durable_id != 0;
}

static inline bool
channel_is_named(const Channel *channel)
{
	return NameStr(channel->name)[0] != '\0';
}

static inline bool
durable_is_for_rule(const char *name)
{
	return strncmp(name, RULE_CHANNEL_PREFIX, strlen(RULE_CHANNEL_PREFIX)) == 0;
}

/* Broadcast when a durable channel's events have been stored, or it is dropped. */
static inline ConditionVariable *
durable_reader_cv(int64 id)
{
	return &database->reader_cvs[id % lengthof(database->reader_cvs)];
}

static inline int64
channel_subscriptions(const Channel *channel)
{
	return (int64) channel->due.count + channel->stale.count + channel->settled.count;
}

/* By how much its queued notices exceed those that an overflow would put in their place. */
static inline int64
channel_surplus_controls(Channel *channel)
{
	return (int64) pg_atomic_read_u64(&channel->queue.control_bytes) - CONTROL_BYTES_PER_CHANNEL -
		   channel_subscriptions(channel) * CONTROL_BYTES_PER_SUBSCRIPTION;
}

#endif /* PUSHIDX_CHANNEL_CHANNEL_H */
