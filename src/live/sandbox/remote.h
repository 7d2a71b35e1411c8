/*
 * remote.h
 *	  Having a sandbox worker run code that must not see this session.
 *
 * A session cannot hide its settings, cursors, temporary tables and prepared statements from code
 * that it runs.  So it starts a worker of its own for such code, which has none of them, and which
 * stays for a second after its last task unless its process is wanted.
 *
 * The worker is in the session's lock group.  It therefore gets every lock that the session holds,
 * even while DDL waits for it, and the deadlock detector counts the two as one.
 */
#ifndef PUSHIDX_SANDBOX_REMOTE_H
#define PUSHIDX_SANDBOX_REMOTE_H

#include "datatype/timestamp.h"
#include "lib/stringinfo.h"

typedef enum RemoteTask
{
	REMOTE_FETCH,
	REMOTE_PROBE
} RemoteTask;

/* Takes a part of a task's output.  The data is aligned, and lasts only for the call. */
typedef void (*RemoteSink)(void *data, void *arg);

/* Runs in the worker, in a transaction.  It reads the request, and appends to the result. */
typedef void (*RemoteBody)(StringInfo request, StringInfo result);

/* Requests and results are sequences of aligned fields.  "size" may be NULL. */
extern void remote_put(StringInfo message, const void *data, Size size);
extern void *remote_get(StringInfo message, Size *size);

/*
 * Keep a worker from leaving until remote_release(), after starting one if need be.  False if no
 * process was free by the deadline, which may have passed already.
 */
extern bool remote_acquire(TimestampTz deadline);
extern void remote_release(void);
extern void remote_abort(SubTransactionId subid);

/*
 * Have the acquired worker do a task, and return the result.  NULL if the worker has gone.  An
 * error in this session stops the worker.  After either, one has to be acquired again.
 */
extern StringInfo remote_call(RemoteTask task, StringInfo request, RemoteSink sink, void *arg);

/* For the worker: its whole life, with a body for each task; and passing a part to the sink. */
extern void remote_serve(Oid database_oid, const RemoteBody *bodies);
extern void remote_send(const void *data, Size size);

#endif /* PUSHIDX_SANDBOX_REMOTE_H */
