/*
 * session.h
 *	  A backend's use of channels: finding them, who may, and what commit does.
 *
 * Making, dropping and consuming are transactional.  A channel that a function here
 * returns is pinned, and stays allocated until the transaction ends.
 */
#ifndef PUSHIDX_CHANNEL_SESSION_H
#define PUSHIDX_CHANNEL_SESSION_H

#include "live/channel/channel.h"

/* A NULL name is the connection's own channel.  Each checks the caller's privileges. */
extern Channel *session_open_to_read(const char *name);
extern Channel *session_open_to_subscribe(const char *name);

/* NULL if it exists already, and may. */
extern Channel *session_create_channel(const char *name, const ChannelOptions *options,
									   bool if_not_exists);
extern void session_drop(Channel *channel);
extern void session_drop_named_channels(void);
extern void session_close_own_channel(void);
extern void session_report_missing(const char *name);
extern void session_refuse_access(const char *name);

/* Is there such a channel in memory?  The id is zero unless it is durable.  Pins nothing. */
extern bool session_knows(const char *name, int64 *durable_id);

/* With Database.lock held; exclusively to pin. */
extern bool session_sees(const Channel *channel);
extern void session_pin(Channel *channel);

/* May the current user read and manage the channel at this address, with this owner? */
extern bool session_may_manage(dsa_pointer channel, Oid owner);

/* Readers of this pinned channel should wait for the transaction's work to be routed. */
extern void session_await_commit(Channel *channel);
extern bool session_awaits_commit(const Channel *channel);

/* Become the channel's reader, if it has none.  Then: how far commit will consume. */
extern bool session_try_read(Channel *channel);
extern QueueCursor session_cursor(Channel *channel);
extern void session_set_cursor(Channel *channel, const QueueCursor *cursor);

/* If the transaction commits, it has consumed a durable channel this far; see unread.h. */
extern void session_note_consumed(int64 channel_id, int64 position);

extern bool session_uses_channels(void);
extern void session_commit(TimestampTz awaited_until);
extern void session_abort(SubTransactionId subid);

#endif /* PUSHIDX_CHANNEL_SESSION_H */
