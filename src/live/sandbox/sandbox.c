/*
 * sandbox.c
 *	  Running code that a subscriber wrote in a process that is not the subscriber's.
 *
 * All state here is local to the process.  Sandboxes do not nest.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/pg_prng.h"
#include "libpq/be-fsstubs.h"
#include "storage/lock.h"
#include "utils/fmgrprotos.h"
#include "utils/guc.h"
#include "utils/guc_tables.h"
#include "utils/lsyscache.h"
#include "utils/portal.h"
#include "utils/snapmgr.h"
#include "utils/timeout.h"

#include "base/attempt.h"
#include "base/compat.h"
#include "base/fault.h"
#include "base/settings.h"
#include "live/catalog/catalog.h"
#include "live/sandbox/rights.h"
#include "live/sandbox/sandbox.h"
#include "shmem/database.h"

/* The arguments of sandbox_run(). */
typedef struct SandboxCall
{
	Persona persona;
	SandboxBody body;
	void *arg;
} SandboxCall;

static const char default_path[] = "\"$user\", public";

/*
 * Sandboxed code always runs with these values, so that a filter and a payload give the same result
 * in every process.  JIT compilation could take all the time that a filter has, and exit_on_error
 * would let a filter's error end the process.
 */
static const char *const pinned_settings[][2] = {
	{"TimeZone", "UTC"},		   {"DateStyle", "ISO, MDY"},
	{"IntervalStyle", "postgres"}, {"extra_float_digits", "1"},
	{"bytea_output", "hex"},	   {"quote_all_identifiers", "off"},
	{"xmlbinary", "base64"},	   {"xmloption", "content"},
	{"search_path", default_path}, {"jit", "off"},
	{"exit_on_error", "off"},
};

/*
 * These settings decide what an amount of money or a time zone's name means, so sandboxed code gets
 * the server's values rather than fixed values.
 */
static const char *const server_settings[] = {"lc_monetary", "timezone_abbreviations"};

static bool isolated;  /* see sandbox_isolate_process() */
static bool dedicated; /* see sandbox_dedicate_process() */
static bool inside;	   /* is sandboxed code running? */
static bool tables_forbidden;
static Oid table_touched;		 /* kept because the code can catch our error */
static const char *current_path; /* the search_path that was last set */

static bool procedures_forbidden;
static bool procedure_touched; /* has check_function() stopped the body? */
static needs_fmgr_hook_type next_needs_fmgr_hook;

static TimeoutId timer = MAX_TIMEOUTS; /* registered at the first use */
static bool clock_running;
static volatile sig_atomic_t clock_expired;

/* Raise the error for a function that reads a table.  "function" is NULL if it is not known. */
void
sandbox_refuse_table(const char *table, const char *function)
{
	ereport(ERROR,
			(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			 function != NULL
				 ? errmsg("function %s depends on the row and reads table \"%s\"", function, table)
				 : errmsg("a function in the filter reads table \"%s\"", table),
			 errdetail("Changes to that table would go unnoticed."),
			 errhint("Write column IN (SELECT ...), with a STABLE function there if need be.")));
}

/* Raise an error if the code has tried to read a table, even if it caught the first error. */
static void
check_table_touched(void)
{
	Oid relid = table_touched;

	if (OidIsValid(relid))
		sandbox_refuse_table(get_rel_name(relid), NULL);
}

/*
 * Hook that is called before each statement runs.  While tables are forbidden, it refuses any
 * statement that has a table in its range table.
 */
static void
check_range_table(List *rtable)
{
	if (!tables_forbidden)
		return;
	foreach_node(RangeTblEntry, entry, rtable)
		if (entry->rtekind == RTE_RELATION)
			table_touched = entry->relid;
	check_table_touched();
}

/*
 * The needs_fmgr_hook, which enforces sandbox_forbid_procedures().  The server calls this hook
 * before it inlines, or first calls, any function that is not built in.
 */
static bool
check_function(Oid function)
{
	if (procedures_forbidden && !catalog_is_builtin(function) &&
		catalog_function_is_procedural(function))
	{
		procedure_touched = true;
		ereport(ERROR,
				(errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				 errmsg("function \"%s\" must not run in this session", get_func_name(function))));
	}
	return next_needs_fmgr_hook != NULL && next_needs_fmgr_hook(function);
}

/*
 * Unless the process is isolated, make the rest of the sandbox body fail before it calls a function
 * written in SQL or a procedural language, since such a function could look at this session.  The
 * Failure then has needs_isolation set, and the caller can repeat the work in a sandbox worker.
 */
void
sandbox_forbid_procedures(void)
{
	procedures_forbidden = !isolated;
}

/*
 * In an isolated process, clear away what one subscriber's code has left for the next to find.
 *
 * Parallel mode has kept the code from setting or preparing anything.  That leaves cursors, open
 * large objects, advisory locks, and the seed of random().
 */
void
sandbox_tidy(void)
{
	if (!isolated)
		return;
	PortalHashTableDeleteAll();
	AtEOSubXact_LargeObject(false, GetCurrentSubTransactionId(), InvalidSubTransactionId);
	LockReleaseSession(USER_LOCKMETHOD);
	(void) DirectFunctionCall1(setseed, Float8GetDatum(pg_prng_double(&pg_global_prng_state)));
}

/* Timeout handler, which cancels the running code.  It runs in a signal handler. */
static void
expire_clock(void)
{
	clock_expired = true;
	QueryCancelPending = true;
	InterruptPending = true;
	SetLatch(MyLatch);
}

/*
 * Subtransaction callback.  PL/pgSQL can catch a cancel, so cancel the code again each time that a
 * subtransaction aborts after the clock has run out.
 */
static void
repeat_cancel(SubXactEvent event, SubTransactionId subid, SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB && clock_running && clock_expired)
		expire_clock();
}

/* Install the hooks, when the library is loaded. */
void
sandbox_init(void)
{
	compat_hook_range_tables(check_range_table);
	next_needs_fmgr_hook = needs_fmgr_hook;
	needs_fmgr_hook = check_function;
	RegisterSubXactCallback(repeat_cancel, NULL);
	rights_init();
}

/* Cancel the code that follows unless sandbox_stop_clock() is called within this time. */
void
sandbox_start_clock(int milliseconds)
{
	if (timer == MAX_TIMEOUTS)
		timer = RegisterTimeout(USER_TIMEOUT, expire_clock);
	clock_running = true;
	enable_timeout_after(timer, milliseconds);
}

/* Likewise, for code that fails for good if it outlasts pushidx.filter_timeout. */
void
sandbox_start_filter_clock(void)
{
	sandbox_start_clock(fault_is_set("long_timeout") ? setting_query_timeout
													 : setting_filter_timeout);
}

/*
 * Stop the clock.  This raises an error if the time ran out or a table was read, in case the timed
 * code caught the first error or finished before the cancel took effect.
 */
void
sandbox_stop_clock(void)
{
	disable_timeout(timer, false);
	if (clock_expired)
		ereport(ERROR, (errcode(ERRCODE_QUERY_CANCELED), errmsg("filter timed out")));
	check_table_touched();
	clock_running = false;
}

/* Has the clock run out on code that has not stopped yet?  A signal handler may call this. */
bool
sandbox_has_overrun(void)
{
	return clock_expired;
}

/* Allow or forbid reading tables, for the rest of the body or until the next call. */
void
sandbox_allow_tables(bool allow)
{
	tables_forbidden = !allow;
}

/*
 * Switch to the persona for the rest of the body.  Setting search_path is slow, so it is skipped
 * when the pointer is the same as last time.
 */
void
sandbox_become(Persona persona)
{
	const char *path = persona.search_path != NULL ? persona.search_path : default_path;

	SetUserIdAndSecContext(persona.role,
						   SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	rights_assume(isolated && persona.role != SANDBOX_NOBODY ? persona.role : InvalidOid);
	if (path != current_path)
	{
		(void) set_config_option("search_path", path, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE,
								 true, 0, false);
		current_path = path;
	}
}

/* Reset the state on entering or leaving the sandbox. */
static void
set_inside(bool value)
{
	inside = tables_forbidden = value;
	table_touched = InvalidOid;
	procedures_forbidden = procedure_touched = false;
	current_path = default_path;
	rights_assume(InvalidOid);
}

/*
 * Is this error the process's own trouble, to be rethrown, rather than the sandboxed code's?
 *
 * A cancel from outside belongs to the process.  So does a failure of locks or of the system,
 * unless timed code was running, because that code may raise any SQLSTATE it likes.  After
 * sandbox_dedicate_process(), every error is blamed on the sandboxed code.
 */
static bool
is_process_error(const ErrorData *error)
{
	if (clock_expired)
		return false;
	if (error->sqlerrcode == ERRCODE_QUERY_CANCELED && error->funcname != NULL &&
		strcmp(error->funcname, "ProcessInterrupts") == 0)
		return !dedicated;
	if (clock_running || dedicated)
		return false;
	switch (ERRCODE_TO_CATEGORY(error->sqlerrcode))
	{
		case ERRCODE_TRANSACTION_ROLLBACK:
		case ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE:
		case ERRCODE_SYSTEM_ERROR:
			return true;
		default:
			return false;
	}
}

/*
 * Stop the clock if it is running, withdraw its cancel, and return whether it had run out.  Unlike
 * sandbox_stop_clock(), this raises no error, and so can be used to clean up after an error.
 */
bool
sandbox_clear_clock(void)
{
	bool expired;

	if (clock_running)
		disable_timeout(timer, false);
	if ((expired = clock_expired))
		QueryCancelPending = false;
	clock_running = false;
	clock_expired = false;
	return expired;
}

/* Make the Failure for an error, which may be NULL.  "timed_out" is from sandbox_clear_clock(). */
Failure
sandbox_failure(const ErrorData *error, bool timed_out)
{
	if (error == NULL)
		return (Failure){NULL};
	if (timed_out)
		return (Failure){"pushidx.filter_timeout has passed", ERRCODE_QUERY_CANCELED, true};
	return (Failure){error->message, error->sqlerrcode};
}

/* Put the restrictions in force and call the body.  This runs in sandbox_run()'s subtransaction. */
static void
run_body(void *arg)
{
	const SandboxCall *call = arg;

	set_inside(true);
	if (HistoricSnapshotActive())
		PushActiveSnapshot(GetCatalogSnapshot(InvalidOid));
	EnterParallelMode();
	sandbox_become(call->persona);
	call->body(call->arg);
	check_table_touched();
	ExitParallelMode();
}

/*
 * Run the body in the sandbox as the persona, and return how it failed, if it did.
 *
 * The body allocates in the caller's memory context, and starts the clock itself if it needs one.
 * Its subtransaction is always rolled back.  The caller is in a transaction, holds no lightweight
 * lock, and has called sandbox_pin_settings() or sandbox_isolate_process().
 */
Failure
sandbox_run(Persona persona, SandboxBody body, void *arg)
{
	Attempt attempt;
	bool rethrow;
	Failure failure;

	AssertUnlocked();
	sandbox_refuse_entry();
	attempt = attempt_run(run_body, &(SandboxCall){persona, body, arg});
	rethrow = attempt.error != NULL && is_process_error(attempt.error);
	failure = sandbox_failure(attempt.error, sandbox_clear_clock());
	failure.needs_isolation = procedure_touched;
	set_inside(false);

	/* This restores the role, the settings and the snapshot, and drops locks. */
	attempt_undo(&attempt);
	sandbox_tidy();

	if (rethrow)
		ReThrowError(attempt.error);
	return failure;
}

/*
 * Run the body as the current user and under the current settings, in a security-restricted
 * operation that can neither write nor read tables.
 *
 * This is for a process that is acting for the subscriber already, such as their own session.
 * There is no subtransaction and no clock, and errors pass through to the caller.
 */
void
sandbox_run_inline(SandboxBody body, void *arg)
{
	bool was_read_only = XactReadOnly;
	int level;
	Oid user;
	int restrictions;

	/* After an error, the abort puts the role and the settings back. */
	sandbox_refuse_entry();
	GetUserIdAndSecContext(&user, &restrictions);
	SetUserIdAndSecContext(user, restrictions | SECURITY_RESTRICTED_OPERATION);
	level = NewGUCNestLevel();
	PG_TRY();
	{
		set_inside(true);
		XactReadOnly = true;
		body(arg);
		check_table_touched();
	}
	PG_FINALLY();
	{
		XactReadOnly = was_read_only;
		set_inside(false);
	}
	PG_END_TRY();
	AtEOXact_GUC(false, level);
	SetUserIdAndSecContext(user, restrictions);
}

/* Is sandboxed code running, under either sandbox_run() or sandbox_run_inline()? */
bool
sandbox_is_inside(void)
{
	return inside;
}

/*
 * Raise an error if called from sandboxed code. pushidx's SQL functions call this, so that a filter
 * cannot subscribe or receive in the midst of routing or resolving.
 */
void
sandbox_refuse_entry(void)
{
	if (inside)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a filter cannot call pushidx's own functions"),
						errhint("Call the function first, and pass its result as a parameter.")));
}

/* Set pinned_settings to their fixed values, and reset server_settings. */
static void
pin_settings(GucAction action)
{
	for (size_t i = 0; i < lengthof(pinned_settings); i++)
		(void) set_config_option(pinned_settings[i][0], pinned_settings[i][1], PGC_USERSET,
								 PGC_S_SESSION, action, true, 0, false);
	for (size_t i = 0; i < lengthof(server_settings); i++)
		(void) set_config_option(server_settings[i], NULL, PGC_USERSET, PGC_S_SESSION, action, true,
								 0, false);
}

/*
 * Give the settings that affect the text of values their fixed values, and turn JIT off.  Returns
 * the level to pass to AtEOXact_GUC() to undo that.
 */
int
sandbox_pin_settings(void)
{
	int level = NewGUCNestLevel();

	pin_settings(GUC_ACTION_SAVE);
	return level;
}

/*
 * Can sandbox_pin_settings() give server_settings the server's values in this process?  It cannot
 * if the role or the client chose other values at the start of the session, because RESET restores
 * the values chosen then.  The answer never changes, so it is cached.
 */
bool
sandbox_can_pin_settings(void)
{
	static bool known;
	static bool overridden;
	struct config_generic **settings;
	int count;

	if (known || isolated)
		return !overridden;
	settings = compat_list_settings(&count);
	for (int i = 0; i < count; i++)
		for (size_t j = 0; j < lengthof(server_settings); j++)
			overridden |= settings[i]->reset_source > PGC_S_DATABASE &&
						  strcmp(settings[i]->name, server_settings[j]) == 0;
	known = true;
	return !overridden;
}

/* Declare that this worker has no session to hide, and pin its settings for good. */
void
sandbox_isolate_process(void)
{
	/* A reload does not undo the pinning, but still changes the values that RESET would give. */
	if (!isolated)
		pin_settings(GUC_ACTION_SET);
	isolated = true;
}

bool
sandbox_is_isolated(void)
{
	return isolated;
}

/*
 * Isolate the process, and from now on blame every error in the sandbox on the sandboxed code.
 * This is for the decoder, which no subscriber must be able to stop by raising an error.
 */
void
sandbox_dedicate_process(void)
{
	sandbox_isolate_process();
	dedicated = true;
}
