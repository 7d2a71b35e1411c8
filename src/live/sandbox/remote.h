/*
 * remote.h
 *	  Having a sandbox worker run code that must not see this session.
 *
 * A session often has to run another role's filter, as when it reads a channel that others have
 * subscribed into.  It cannot hide its settings, cursors, temporary tables and prepared statements
 * from that code.  So it starts a "sandbox worker", which has no such state.  The worker stays for
 * a second after its last task, unless something else is waiting for its process slot.
 *
 * The worker is in the session's lock group.  It therefore gets every lock that the session holds,
 * even while DDL waits for that lock, and the deadlock detector counts the two processes as one.
 */
#ifndef PUSHIDX_SANDBOX_REMOTE_H
#define PUSHIDX_SANDBOX_REMOTE_H

#include "datatype/timestamp.h"
#include "lib/stringinfo.h"

/* What a sandbox worker can be asked to do. */
typedef enum RemoteTask
{
	REMOTE_FETCH,  /* run the query of a load */
	REMOTE_PROBE,  /* test a row against the subscriptions */
	REMOTE_REFRESH /* run a live query */
} RemoteTask;

/*
 * A callback that receives a part of a task's output in the session.  The data is aligned, and is
 * valid only until the callback returns.
 */
typedef void (*RemoteSink)(void *data, void *arg);

/*
 * A callback that does a task in the worker, in a transaction.  It reads the request, and appends
 * to the result.
 */
typedef void (*RemoteBody)(StringInfo request, StringInfo result);

/* For both processes. */
extern void remote_put(StringInfo message, const void *data, Size size);
extern void *remote_get(StringInfo message, Size *size);

/* For the session. */
extern bool remote_acquire(TimestampTz deadline);
extern void remote_release(void);
extern void remote_disconnect(void);
extern void remote_abort(SubTransactionId subid);
extern StringInfo remote_call(RemoteTask task, StringInfo request, RemoteSink sink, void *arg);

/* For the worker. */
extern void remote_serve(Oid database_oid, const RemoteBody *bodies);
extern void remote_send(const void *data, Size size);

#endif /* PUSHIDX_SANDBOX_REMOTE_H */
