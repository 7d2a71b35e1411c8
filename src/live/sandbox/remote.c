/*
 * remote.c
 *	  Having a sandbox worker run code that must not see this session.
 *
 * The two processes share a segment with one queue in each direction.  A request is the task's
 * number followed by its fields.  The answer is any number of parts, then an empty message, then
 * the result.  The worker keeps nothing that would need cleaning up, so either side can go away at
 * any moment.
 */
#include "postgres.h"

#include "access/xact.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/dsm.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/shm_mq.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/fault.h"
#include "base/local.h"
#include "live/sandbox/remote.h"
#include "live/sandbox/sandbox.h"
#include "shmem/database.h"
#include "shmem/spawn.h"

#define REQUEST_QUEUE_SIZE ((Size) 4096)
#define ANSWER_QUEUE_SIZE ((Size) 32768)

/* How long a free worker waits for another task. */
#define IDLE_MS 1000

/*
 * Whether the session is using its worker.  The session must change the state from REMOTE_FREE by a
 * compare-and-swap to acquire the worker, and the worker must do the same to exit.  So a worker
 * never exits while its session counts on it.
 */
typedef enum RemoteState
{
	REMOTE_ACQUIRED,
	REMOTE_FREE,
	REMOTE_LEAVING
} RemoteState;

/* The start of the segment; the queues follow. */
typedef struct Header
{
	pg_atomic_uint32 state; /* a RemoteState */
	PGPROC *session;		/* the leader of the lock group */
	int session_pid;
} Header;

/* This process's end of the connection. */
typedef struct Connection
{
	MemoryContext context;
	dsm_segment *segment; /* NULL if there is no connection */
	Header *header;
	shm_mq_handle *requests;
	shm_mq_handle *answers;
	bool has_answered; /* in the session: the worker has started, and has finished a task */
} Connection;

static Connection connection;

/* In the session: its worker, and the subtransaction that has acquired it, if any. */
static Spawn worker;
static SubTransactionId acquired_in;

/* Append a field to a request or result.  Each field has its length first, and is aligned. */
void
remote_put(StringInfo message, const void *data, Size size)
{
	uint64 length = size;

	appendBinaryStringInfo(message, (const char *) &length, sizeof(length));
	if (size > 0)
		appendBinaryStringInfo(message, data, size);
	appendStringInfoSpaces(message, MAXALIGN(size) - size);
}

/* Return a pointer to the message's next field, and its length in *size unless "size" is NULL. */
void *
remote_get(StringInfo message, Size *size)
{
	uint64 *length = (uint64 *) (message->data + message->cursor);

	if (message->len - message->cursor < (int) sizeof(uint64) ||
		*length > message->len - message->cursor - sizeof(uint64))
		elog(ERROR, "a message to or from a sandbox worker is too short");
	message->cursor += sizeof(uint64) + MAXALIGN(*length);
	if (size != NULL)
		*size = *length;
	return length + 1;
}

static void *
request_queue(void)
{
	return (char *) connection.header + MAXALIGN(sizeof(Header));
}

static void *
answer_queue(void)
{
	return (char *) request_queue() + REQUEST_QUEUE_SIZE;
}

/*
 * Detach callback in the session, which returns only when the worker has exited.  A worker that is
 * waiting for its next task notices that the queues are detached; a worker that is starting or
 * acquired is terminated.
 *
 * The worker must not outlast the connection, for two reasons.  It is in our lock group, so its
 * locks would not keep this session from truncating or dropping the table that it is reading.  And
 * on some minor releases of the server, a lock group's last member never gives its PGPROC back if
 * the leader has exited first, so that in the end no background worker could start.
 */
static void
stop_worker(dsm_segment *segment, Datum arg)
{
	if (worker.handle == NULL)
		return;
	if (!connection.has_answered ||
		pg_atomic_read_u32(&connection.header->state) == REMOTE_ACQUIRED)
		TerminateBackgroundWorker(worker.handle);
	HOLD_INTERRUPTS();
	(void) WaitForBackgroundWorkerShutdown(worker.handle);
	RESUME_INTERRUPTS();
}

/* Drop the session's connection, which stops the worker. */
void
remote_disconnect(void)
{
	if (connection.segment != NULL)
		dsm_detach(connection.segment);
	if (connection.context != NULL)
		MemoryContextDelete(connection.context);
	if (worker.handle != NULL)
		pfree(worker.handle);
	connection = (Connection){0};
	worker.handle = NULL;
	acquired_in = InvalidSubTransactionId;
}

/* Make a new segment and its queues, for a worker that is yet to be started. */
static void
prepare_connection(void)
{
	MemoryContext caller;
	shm_mq *requests;
	shm_mq *answers;

	remote_disconnect();
	connection.context =
		AllocSetContextCreate(TopMemoryContext, "pushidx sandbox worker", ALLOCSET_SMALL_SIZES);
	connection.segment =
		dsm_create(MAXALIGN(sizeof(Header)) + REQUEST_QUEUE_SIZE + ANSWER_QUEUE_SIZE, 0);
	dsm_pin_mapping(connection.segment);

	connection.header = dsm_segment_address(connection.segment);
	pg_atomic_init_u32(&connection.header->state, REMOTE_ACQUIRED);
	connection.header->session = MyProc;
	connection.header->session_pid = MyProcPid;
	on_dsm_detach(connection.segment, stop_worker, 0);
	BecomeLockGroupLeader();

	shm_mq_set_sender(requests = shm_mq_create(request_queue(), REQUEST_QUEUE_SIZE), MyProc);
	shm_mq_set_receiver(answers = shm_mq_create(answer_queue(), ANSWER_QUEUE_SIZE), MyProc);
	caller = MemoryContextSwitchTo(connection.context);
	connection.requests = shm_mq_attach(requests, connection.segment, NULL);
	connection.answers = shm_mq_attach(answers, connection.segment, NULL);
	MemoryContextSwitchTo(caller);
}

/* Change the worker's state if it is "from", and return whether it was. */
static bool
change_state(RemoteState from, RemoteState to)
{
	uint32 expected = from;

	return pg_atomic_compare_exchange_u32(&connection.header->state, &expected, to);
}

/* Acquire the existing worker, or start another.  Returns false if no process is free yet. */
static bool
try_acquire(void)
{
	bool started;
	pid_t pid;

	if (worker.handle != NULL && GetBackgroundWorkerPid(worker.handle, &pid) != BGWH_STOPPED &&
		change_state(REMOTE_FREE, REMOTE_ACQUIRED))
		return true;

	if (worker.handle != NULL || connection.answers == NULL)
		prepare_connection();
	started = spawn_worker(&worker, TENURE_LOAD, "pushidx sandbox worker", "pushidx_sandbox_main",
						   MyDatabaseId, dsm_segment_handle(connection.segment));
	if (started || spawn_is_starved(&worker))
		database_note_sandbox(started);
	if (started)
	{
		shm_mq_set_handle(connection.requests, worker.handle);
		shm_mq_set_handle(connection.answers, worker.handle);
	}
	return started;
}

/*
 * Make sure that this session has a worker, and keep it from leaving until remote_release().
 * Returns false if no process was free by the deadline.  With a deadline in the past, it tries
 * once.
 */
bool
remote_acquire(TimestampTz deadline)
{
	if (acquired_in != InvalidSubTransactionId)
		return true;

	/* A parallel worker is in a lock group already, and cannot lead another. */
	if (IsInParallelMode())
		ereport(ERROR, (errcode(ERRCODE_INVALID_TRANSACTION_STATE),
						errmsg("cannot run subscribers' functions during a parallel operation"),
						errhint("Mark the function that calls pushidx as PARALLEL UNSAFE.")));
	while (!try_acquire())
	{
		if (GetCurrentTimestamp() >= deadline)
			return false;
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, POOL_RETRY_MS,
						 compat_wait_event("PushidxSandboxWorker"));
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
	acquired_in = GetCurrentSubTransactionId();
	return true;
}

/* Allow the worker to exit once it is idle.  This does nothing if no worker is acquired. */
void
remote_release(void)
{
	if (acquired_in != InvalidSubTransactionId && connection.segment != NULL)
		(void) change_state(REMOTE_ACQUIRED, REMOTE_FREE);
	acquired_in = InvalidSubTransactionId;
}

/*
 * Release the worker if it was acquired within the subtransaction that is aborting.  An exiting
 * session is left alone, since it may have detached from the segment already.
 */
void
remote_abort(SubTransactionId subid)
{
	if (acquired_in >= subid && !proc_exit_inprogress)
		remote_release();
}

/* Send a request, pass each part of the answer to the sink, and return the result or NULL. */
static StringInfo
exchange_messages(RemoteTask task, StringInfo request, RemoteSink sink, void *arg)
{
	uint64 number = task;
	shm_mq_iovec pieces[] = {{(const char *) &number, sizeof(number)},
							 {request->data, request->len}};
	StringInfo result;
	Size size;
	void *data;

	if (shm_mq_sendv(connection.requests, pieces, lengthof(pieces), false, true) != SHM_MQ_SUCCESS)
		return NULL;
	do
	{
		CHECK_FOR_INTERRUPTS();
		if (shm_mq_receive(connection.answers, &size, &data, false) != SHM_MQ_SUCCESS)
			return NULL;
		if (size > 0)
			sink(data, arg);
	} while (size > 0);

	if (shm_mq_receive(connection.answers, &size, &data, false) != SHM_MQ_SUCCESS)
		return NULL;
	connection.has_answered = true;
	result = makeStringInfo();
	appendBinaryStringInfo(result, data, size);
	return result;
}

/*
 * Have the acquired worker do a task, and return the result, or NULL if the worker has gone.
 *
 * An error in this session stops the worker, since its answer would be left half read.  After NULL
 * or an error, the caller has to acquire a worker again.
 */
StringInfo
remote_call(RemoteTask task, StringInfo request, RemoteSink sink, void *arg)
{
	StringInfo volatile result = NULL;

	Assert(acquired_in != InvalidSubTransactionId);
	PG_TRY();
	{
		result = exchange_messages(task, request, sink, arg);
	}
	PG_FINALLY();
	{
		if (result == NULL)
			remote_disconnect();
	}
	PG_END_TRY();
	return result;
}

/* Send a message to the session.  The worker exits if the session has gone. */
static void
send_answer(const void *data, Size size, bool flush)
{
	if (shm_mq_send(connection.answers, size, data, false, flush) != SHM_MQ_SUCCESS)
		proc_exit(0);
}

/* In the worker, pass a part of the task's output to the session's sink. */
void
remote_send(const void *data, Size size)
{
	Assert(size > 0);
	send_answer(data, size, false);
}

/* Attach to the session's segment and join its lock group.  False if the session has gone. */
static bool
join_session(void)
{
	MemoryContextSwitchTo(TopMemoryContext);
	if ((connection.segment = dsm_attach((dsm_handle) spawn_task())) == NULL)
		return false;
	connection.header = dsm_segment_address(connection.segment);
	shm_mq_set_receiver(request_queue(), MyProc);
	shm_mq_set_sender(answer_queue(), MyProc);
	connection.requests = shm_mq_attach(request_queue(), connection.segment, NULL);
	connection.answers = shm_mq_attach(answer_queue(), connection.segment, NULL);
	return BecomeLockGroupMember(connection.header->session, connection.header->session_pid);
}

/*
 * Wait for the next request, whose data lasts until the next call.  Returns false if the worker
 * should exit: the session has gone, or the worker is not acquired and either has been idle for
 * IDLE_MS or holds a process slot that other work is waiting for.
 */
static bool
await_request(StringInfo request)
{
	TimestampTz start = GetCurrentTimestamp();
	shm_mq_result outcome;
	Size size;
	void *data;

	for (;;)
	{
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
		ConditionVariablePrepareToSleep(pool_cv());
		outcome = shm_mq_receive(connection.requests, &size, &data, true);
		if (outcome != SHM_MQ_WOULD_BLOCK ||
			((TimestampDifferenceExceeds(start, GetCurrentTimestamp(), IDLE_MS) ||
			  pool_is_wanted()) &&
			 change_state(REMOTE_FREE, REMOTE_LEAVING)))
			break;
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, IDLE_MS,
						 compat_wait_event("PushidxWorkerMain"));
	}
	ConditionVariableCancelSleep();
	if (outcome == SHM_MQ_SUCCESS)
		*request = (StringInfoData){.data = data, .len = (int) size};
	return outcome == SHM_MQ_SUCCESS;
}

/*
 * Run one task in a transaction of its own.  The result is sent after the commit, so that the
 * session goes on only when the worker's locks are gone.
 */
static void
do_task(StringInfo request, const RemoteBody *bodies)
{
	MemoryContext caller = CurrentMemoryContext;
	StringInfo result = makeStringInfo();
	uint64 task = *(uint64 *) request->data;

	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
	fault_point("sandbox");
	request->cursor = sizeof(task);
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	bodies[task](request, result);
	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);

	send_answer("", 0, false);
	send_answer(result->data, result->len, true);
}

/* The main loop of a sandbox worker.  "bodies" has a function for each RemoteTask. */
void
remote_serve(Oid database_oid, const RemoteBody *bodies)
{
	MemoryContext context;
	StringInfoData request;

	spawn_join_pool();
	if (!join_session())
		return;
	spawn_connect(database_oid, BGWORKER_BYPASS_ALLOWCONN);
	sandbox_isolate_process();
	context = TOP_CONTEXT("pushidx task");

	while (await_request(&request))
	{
		MemoryContextSwitchTo(context);
		do_task(&request, bodies);
		MemoryContextReset(context);
		pgstat_report_stat(false);
	}
}
