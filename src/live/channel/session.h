/*
 * session.h
 *	  A transaction's use of channels: finding them, checking privileges, and committing or
 *	  aborting.
 *
 * Creating, dropping and consuming are transactional.  A channel that a function here returns is
 * pinned, which keeps it allocated until the transaction ends, though another session may close it.
 * The functions that take a Channel need it pinned, except for session_sees() and session_pin().
 * Workers that read or drop channels use this module just as backends do.
 *
 * The functions take Database.lock themselves, unless their comments say otherwise.
 */
#ifndef PUSHIDX_CHANNEL_SESSION_H
#define PUSHIDX_CHANNEL_SESSION_H

#include "live/channel/channel.h"

extern Channel *session_open_to_read(const char *name);
extern Channel *session_open_to_subscribe(const char *name);
extern Channel *session_create_channel(const char *name, const ChannelOptions *options,
									   bool if_not_exists);
extern void session_drop(Channel *channel);
extern void session_drop_named_channels(void);
extern void session_close_own_channel(void);
extern void session_report_missing(const char *name);
extern void session_refuse_access(const char *name);
extern bool session_knows(const char *name, int64 *durable_id);
extern bool session_sees(const Channel *channel);
extern void session_pin(Channel *channel);
extern bool session_may_manage(dsa_pointer channel, Oid owner);
extern bool session_may_subscribe(const Channel *channel);
extern void session_await_commit(Channel *channel);
extern bool session_awaits_commit(const Channel *channel);
extern bool session_try_read(Channel *channel);
extern QueueCursor session_cursor(Channel *channel);
extern void session_set_cursor(Channel *channel, const QueueCursor *cursor);
extern void session_note_consumed(int64 channel_id, int64 position);
extern bool session_uses_channels(void);
extern void session_commit(TimestampTz awaited_until);
extern void session_abort(SubTransactionId subid);

#endif /* PUSHIDX_CHANNEL_SESSION_H */
