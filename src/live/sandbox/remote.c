/*
 * remote.c
 *	  Having a sandbox worker run code that must not see this session.
 *
 * The two share a segment with a queue each way.  A request is the task and then its fields.  The
 * answer is any number of parts, an empty message, and the result.  The worker keeps nothing that
 * would need cleaning up, so either side can go away at any moment.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/dsm.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/shm_mq.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/fault.h"
#include "live/sandbox/remote.h"
#include "live/sandbox/sandbox.h"
#include "shmem/database.h"
#include "shmem/spawn.h"

#define REQUEST_QUEUE_SIZE ((Size) 4096)
#define ANSWER_QUEUE_SIZE ((Size) 32768)

#define IDLE_MS 1000

/* Only a worker that is WORKER_FREE may leave, and only such a one can be acquired. */
typedef enum WorkerState
{
	WORKER_ACQUIRED,
	WORKER_FREE,
	WORKER_LEAVING
} WorkerState;

/* The start of the segment; the queues follow. */
typedef struct Header
{
	pg_atomic_uint32 state;
	PGPROC *session;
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
} Connection;

static Connection connection;

/* The session's. */
static Spawn worker;
static SubTransactionId acquired_in;

void
remote_put(StringInfo message, const void *data, Size size)
{
	uint64 length = size;

	appendBinaryStringInfo(message, (const char *) &length, sizeof(length));
	if (size > 0)
		appendBinaryStringInfo(message, data, size);
	appendStringInfoSpaces(message, MAXALIGN(size) - size);
}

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

/* A worker that is free notices by itself that the session has detached. */
static void
stop_worker(dsm_segment *segment, Datum arg)
{
	if (worker.handle != NULL && pg_atomic_read_u32(&connection.header->state) == WORKER_ACQUIRED)
		TerminateBackgroundWorker(worker.handle);
}

/*
 * Drop the connection, which stops the worker.  One that may be at work is waited for, because its
 * locks would not keep this session from truncating or dropping the table that it is reading.
 */
static void
disconnect(void)
{
	if (connection.segment != NULL)
		dsm_detach(connection.segment);
	if (worker.handle != NULL && acquired_in != InvalidSubTransactionId)
	{
		HOLD_INTERRUPTS();
		(void) WaitForBackgroundWorkerShutdown(worker.handle);
		RESUME_INTERRUPTS();
	}
	if (connection.context != NULL)
		MemoryContextDelete(connection.context);
	if (worker.handle != NULL)
		pfree(worker.handle);
	connection = (Connection){0};
	worker.handle = NULL;
	acquired_in = InvalidSubTransactionId;
}

/* Make the segment and the queues, for a worker that is yet to be started. */
static void
prepare_connection(void)
{
	MemoryContext caller;
	shm_mq *requests;
	shm_mq *answers;

	disconnect();
	connection.context =
		AllocSetContextCreate(TopMemoryContext, "pushidx sandbox worker", ALLOCSET_SMALL_SIZES);
	connection.segment =
		dsm_create(MAXALIGN(sizeof(Header)) + REQUEST_QUEUE_SIZE + ANSWER_QUEUE_SIZE, 0);
	dsm_pin_mapping(connection.segment);

	connection.header = dsm_segment_address(connection.segment);
	pg_atomic_init_u32(&connection.header->state, WORKER_ACQUIRED);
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

static bool
change_state(WorkerState from, WorkerState to)
{
	uint32 expected = from;

	return pg_atomic_compare_exchange_u32(&connection.header->state, &expected, to);
}

/* Take the worker that is there, or start another.  False if that has to wait for its turn. */
static bool
try_acquire(void)
{
	bool started;
	pid_t pid;

	if (worker.handle != NULL && GetBackgroundWorkerPid(worker.handle, &pid) != BGWH_STOPPED &&
		change_state(WORKER_FREE, WORKER_ACQUIRED))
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

void
remote_release(void)
{
	if (acquired_in != InvalidSubTransactionId && connection.segment != NULL)
		(void) change_state(WORKER_ACQUIRED, WORKER_FREE);
	acquired_in = InvalidSubTransactionId;
}

/* An exiting session may have let go of its segments before it aborts. */
void
remote_abort(SubTransactionId subid)
{
	if (acquired_in >= subid && !proc_exit_inprogress)
		remote_release();
}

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
	result = makeStringInfo();
	appendBinaryStringInfo(result, data, size);
	return result;
}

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
			disconnect();
	}
	PG_END_TRY();
	return result;
}

/* With the session gone, there is nobody to work for. */
static void
send_answer(const void *data, Size size, bool flush)
{
	if (shm_mq_send(connection.answers, size, data, false, flush) != SHM_MQ_SUCCESS)
		proc_exit(0);
}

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

/* Wait for the next request, which lasts until the next call.  False if it is time to leave. */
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
			 change_state(WORKER_FREE, WORKER_LEAVING)))
			break;
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, IDLE_MS,
						 compat_wait_event("PushidxWorkerMain"));
	}
	ConditionVariableCancelSleep();
	if (outcome == SHM_MQ_SUCCESS)
		*request = (StringInfoData){.data = data, .len = (int) size};
	return outcome == SHM_MQ_SUCCESS;
}

/* The result goes out after the commit, so the session goes on only once the locks are gone. */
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
	context = AllocSetContextCreate(TopMemoryContext, "pushidx task", ALLOCSET_DEFAULT_SIZES);

	while (await_request(&request))
	{
		MemoryContextSwitchTo(context);
		do_task(&request, bodies);
		MemoryContextReset(context);
		pgstat_report_stat(false);
	}
}
