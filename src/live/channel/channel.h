/*
 * channel.h
 *	  Channels in shared memory, and a database's directory of them.
 *
 * A channel is a queue of events together with the subscriptions that send events to it.  It is
 * either a connection's own, which has no name, or named.  A named channel may be durable, and then
 * a worker moves its events from the queue to tables; see live/store/persist.h.
 *
 * Database.lock protects a channel, except for its queue.  A closed channel cannot be found by name
 * or id, and takes no readers.  The decoder frees it, or the launcher if there is no decoder, once
 * its subscriptions are gone and no transaction has it pinned.
 *
 * A "cut" is the position in the WAL as of which a load reads its rows; see live/README.  A
 * subscription is "due" while it waits for a load.  An event's "seq" is its serial number in its
 * channel.
 *
 * Most channels have nothing for a worker to do.  So each kind of work has a work list of the
 * channels that may need it, and neither a commit nor a request has to walk over all channels.
 */
#ifndef PUSHIDX_CHANNEL_CHANNEL_H
#define PUSHIDX_CHANNEL_CHANNEL_H

#include "live/channel/queue.h"
#include "shmem/database.h"
#include "shmem/shared_list.h"
#include "shmem/shared_map.h"

/* The most tables that can be loaded at one cut. */
#define MAX_CUT_TABLES 32

/*
 * Queue space that is allowed for control events.  Each subscription gets enough to be named in a
 * reset, a load and a ready, and each channel gets enough for the fixed parts of a few events.
 */
#define CONTROL_BYTES_PER_SUBSCRIPTION 40
#define CONTROL_BYTES_PER_CHANNEL 4096

/* Whose turn it is in a load, the reader's or the decoder's; live/load/load.c has the protocol. */
typedef enum LoadState
{
	LOAD_IDLE,
	LOAD_REQUESTED, /* the decoder is to make the cut */
	LOAD_CUT,		/* the reader is to load */
	LOAD_FAILED		/* the decoder is to clean up */
} LoadState;

/* The load that is under way on a channel.  A channel has at most one at a time. */
typedef struct ChannelLoad
{
	LoadState state;
	bool deferred;	  /* the cut is put off until a refresh has been delivered */
	bool is_boundary; /* are the channel's queries current at the cut? */
	uint64 request;	  /* the round of the decoder that is to make the cut */
	int ntables;
	Oid tables[MAX_CUT_TABLES]; /* the tables that the reader has locked */
	CommitPosition cut;			/* the rows are loaded as of this position */
	SharedBytes plan;			/* what to load; see live/load/load_plan.h */
	SharedBytes failures;		/* events for failed subscriptions; empty if the load aborted */
	Spool spool;				/* after a failure, the rows of the other subscriptions */
} ChannelLoad;

/* The lists of a channel's queries that are ready to be run. */
typedef enum RunList
{
	RUN_HOLDING, /* in the common lane; the channel has no boundary until they have run */
	RUN_WAITING, /* in the common lane, as time permits: for new members, or to catch up */
	RUN_PACED,	 /* in the paced lane */
	RUN_NOWHERE
} RunList;

/*
 * What a channel's queries are waiting for; see live/query/README.  Only the decoder changes this,
 * except that await_first_rows() sets "wanted", and "pending_since" where it is zero.
 */
typedef struct ChannelRefresh
{
	SharedList lists[RUN_NOWHERE];	 /* LiveQueries */
	uint64 pending_since[NUM_LANES]; /* the first cut that could have done what is left to do */
	int64 holding;		/* how many queries are out of date and hold the boundary back */
	int64 unready;		/* how many subscriptions wait for a "ready" from a refresh */
	bool announcing;	/* a delivery may have served some of those, and is not yet published */
	bool wanted;		/* a reader has read all, so new members may be sent their rows */
	bool boundary_owed; /* an event has been published that no boundary follows */

	/* A refresh is "open" while its placeholder is in the queue. */
	bool open;

	/*
	 * The position of that placeholder.  For a durable channel it stays valid until the events that
	 * waited behind it have been published again, and is then invalid.
	 */
	XLogRecPtr cut;
} ChannelRefresh;

/* The settings that a channel was created with. */
typedef struct ChannelOptions
{
	int64 durable_id;	/* its key in the tables; zero unless it is durable */
	bool notify;		/* send NOTIFY on its name when there are events? */
	int64 idle_timeout; /* in microseconds; zero for none */
} ChannelOptions;

/* What shared memory knows about a durable channel's tables. */
typedef struct DurableNotes
{
	/*
	 * A parked channel gets no events until the decoder reaches resume_at and takes it over.  If
	 * resume_at is invalid, the decoder does so at once and resets its subscriptions.  The recovery
	 * worker parks the durable channels that it brings back, and a decoder that rewinds parks all
	 * channels, durable or not; see live/decoder/takeover.c.
	 */
	bool parked;
	XLogRecPtr resume_at;

	XLogRecPtr stored_lsn;	  /* how far the channel is stored; valid while on WORK_WRITE */
	int64 stored_bytes;		  /* running total of the bytes of its stored events */
	int64 released_bytes;	  /* how many of those bytes were consumed or discarded */
	int64 loaded_bytes;		  /* stored_bytes at the last load's end; backlog counts from here */
	bool awaits_reader;		  /* the backlog is too large; load nothing until a user reads */
	TimestampTz wanted_until; /* until then, the queue is reserved for the loader */
	TimestampTz last_read;	  /* when a user last read its tables */

	/*
	 * After a discard, the backlog is at most the bytes of the rows staged since, even if the
	 * discard has not been stored yet.  The decoder counts those bytes without the lock.
	 */
	bool was_discarded;
	int64 fresh_bytes;
} DurableNotes;

/* Which subscriptions of a durable channel have unread stored events; see live/store/unread.h. */
typedef struct UnreadNotes
{
	SharedMap last_events; /* by subscription, the position of its last stored event */
	int64 noted_until;	   /* no position in that map is higher */
	int64 consumed;		   /* position that committed readers have reached */
	int64 unknown_until;   /* events up to here are not in the map yet; zero if none */
	int64 recalled_seq;	   /* seq of the last such event that has been added since */
} UnreadNotes;

/* The lists of channels that may need a kind of work.  A channel can be on several. */
typedef enum WorkList
{
	WORK_CLOSED,  /* it is waiting to be freed */
	WORK_CUT,	  /* it may have a load under way */
	WORK_DUE,	  /* Channel.due is not empty */
	WORK_REFRESH, /* it has queries to be run in the common lane */
	WORK_PACE,	  /* likewise in the paced lane; must follow WORK_REFRESH */
	WORK_WRITE,	  /* it may need NOTIFY or storing; if not, it is stored up to published_lsn */
	WORK_PURGE,	  /* it may have stored events to delete, or to add to its UnreadNotes */
	WORK_RULES,	  /* it is durable, and has the name of a rule's channel */
	NUM_WORK_LISTS
} WorkList;

/* The names of rules' channels begin with this, and no other name may. */
#define RULE_CHANNEL_PREFIX "pushidx rule "

/* Channel.maker while the recovery worker is filling the channel, which hides it from sessions. */
#define MAKER_RECOVERY (-1)

/* A channel in shared memory. */
typedef struct Channel
{
	dsa_pointer self;
	SharedLink link; /* in ChannelDirectory.channels */
	NameData name;	 /* empty for a connection's own */
	Oid owner;
	ChannelOptions options;
	int maker; /* its creator's PID until the commit, or MAKER_RECOVERY; then zero */
	bool closed;
	int pins; /* transactions that keep it from being freed; see session.h */

	int reader; /* PID of the process that is reading its queue, or zero */
	TimestampTz last_read;
	TimestampTz awaited_until; /* until then, readers wait for a commit's commands to be applied */

	SharedList due;		/* subscriptions that wait for rows to be loaded */
	SharedList settled; /* all its other subscriptions */
	ChannelLoad load;
	ChannelRefresh refresh;
	int64 weight; /* estimated memory of its subscriptions; see room.h */
	DurableNotes durable;
	UnreadNotes unread;
	Request notify;	   /* raised by the decoder, and completed when NOTIFY has been sent */
	Request rule_pass; /* for a rule's channel, asks for a pass; see rule/scheduler.h */

	/* Written by the decoder alone, without the lock. */
	bool touched;	 /* it is on the decoder's list of channels to publish */
	bool overflowed; /* its events were discarded, and it takes no rows until published */
	int64 resets;	 /* how many reset events it has been sent */

	Queue queue;

	bool on_work_list[NUM_WORK_LISTS];
	SharedLink work_list_links[NUM_WORK_LISTS];
} Channel;

/* All the channels of one database. */
typedef struct ChannelDirectory
{
	SharedList channels; /* closed ones too */
	SharedList work_lists[NUM_WORK_LISTS];
	TimestampTz next_idle[2]; /* earliest idle timeout: [0] in memory, [1] durable */
	SharedMap names;		  /* open channels by hash of name; a name being replaced has two */
	SharedMap durables;		  /* open durable channels by id */
	int64 highest_seq;		  /* the highest seq that any closed channel has issued */
} ChannelDirectory;

/* Where a Subscription or a LiveQuery has its link in its channel's lists. */
#define CHANNEL_LINK_OFFSET 0

/* The caller holds Database.lock, and exclusively for the functions that change anything. */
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
extern void channel_set_pending(Channel *channel, Lane lane, uint64 since);
extern void channel_note_consumed(Channel *channel, int64 position);
extern void channel_free(Channel *channel);
extern void channel_free_directory(void);

/* These need no lock. */
extern uint64 channel_name_hash(const char *name);
extern int channel_count_durable(void);
extern int64 channel_fresh_seq(void);

static inline bool
channel_is_durable(const Channel *channel)
{
	return channel->options.durable_id != 0;
}

/* True if all the channel's queries are current, so that its events may be given a boundary. */
static inline bool
channel_is_settled(const Channel *channel)
{
	return channel->refresh.holding == 0 && !channel->refresh.open;
}

/* A channel's queries that are ready to be run in a lane, and hold no boundary back. */
static inline const SharedList *
channel_spare_list(const Channel *channel, Lane lane)
{
	return &channel->refresh.lists[lane == LANE_COMMON ? RUN_WAITING : RUN_PACED];
}

static inline bool
channel_is_named(const Channel *channel)
{
	return NameStr(channel->name)[0] != '\0';
}

static inline bool
channel_name_is_for_rule(const char *name)
{
	return strncmp(name, RULE_CHANNEL_PREFIX, strlen(RULE_CHANNEL_PREFIX)) == 0;
}

/*
 * The condition variable that is broadcast when this durable channel has new stored events or is
 * dropped.  Several channels share each one.
 */
static inline ConditionVariable *
durable_reader_cv(int64 id)
{
	return &database->reader_cvs[id % lengthof(database->reader_cvs)];
}

static inline int64
channel_subscriptions(const Channel *channel)
{
	return (int64) channel->due.count + channel->settled.count;
}

/*
 * Returns by how many bytes the queued control events exceed the space that is allowed for them.
 * An overflow would queue up to that allowance of new control events in their place.  The result is
 * negative if a discard would save nothing.
 */
static inline int64
channel_surplus_controls(Channel *channel)
{
	return (int64) pg_atomic_read_u64(&channel->queue.control_bytes) - CONTROL_BYTES_PER_CHANNEL -
		   channel_subscriptions(channel) * CONTROL_BYTES_PER_SUBSCRIPTION;
}

#endif /* PUSHIDX_CHANNEL_CHANNEL_H */
