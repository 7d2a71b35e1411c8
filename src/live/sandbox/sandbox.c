/*
 * sandbox.c
 *	  Running what subscribers wrote in a process that is not theirs.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/pg_prng.h"
#include "libpq/be-fsstubs.h"
#include "miscadmin.h"
#include "storage/latch.h"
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
#include "live/catalog/catalog.h"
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

static const char *const pinned_settings[][2] = {
	{"TimeZone", "UTC"},		   {"DateStyle", "ISO, MDY"},
	{"IntervalStyle", "postgres"}, {"extra_float_digits", "1"},
	{"bytea_output", "hex"},	   {"quote_all_identifiers", "off"},
	{"xmlbinary", "base64"},	   {"xmloption", "content"},
	{"search_path", default_path}, {"jit", "off"},
	{"exit_on_error", "off"},
};

/* What an amount of money or the name of a time zone means depends on these, so they keep the
 * server's values. */
static const char *const server_settings[] = {"lc_monetary", "timezone_abbreviations"};

static bool isolated;
static bool dedicated; /* is this process there only to run sandboxed code? */
static bool inside;
static bool tables_forbidden;
static Oid table_touched; /* remembered, as the code can catch our error */
static const char *current_path;

static bool procedures_forbidden;
static bool procedure_touched;
static needs_fmgr_hook_type next_needs_fmgr_hook;

static TimeoutId timer = MAX_TIMEOUTS;
static bool clock_running;
static volatile sig_atomic_t clock_expired;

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

static void
check_table_touched(void)
{
	Oid relid = table_touched;

	if (OidIsValid(relid))
		sandbox_refuse_table(get_rel_name(relid), NULL);
}

static void
check_range_table(List *rtable)
{
	ListCell *cell;

	if (!tables_forbidden)
		return;
	foreach(cell, rtable)
	{
		RangeTblEntry *entry = lfirst_node(RangeTblEntry, cell);

		if (entry->rtekind == RTE_RELATION)
			table_touched = entry->relid;
	}
	check_table_touched();
}

/* The server asks this before it inlines, or first calls, any function that is not built in. */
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

void
sandbox_forbid_procedures(void)
{
	procedures_forbidden = !isolated;
}

/*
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

static void
expire_clock(void)
{
	clock_expired = true;
	QueryCancelPending = true;
	InterruptPending = true;
	SetLatch(MyLatch);
}

/* PL/pgSQL can catch the cancel.  Each time it does, cancel it again. */
static void
repeat_cancel(SubXactEvent event, SubTransactionId subid, SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB && clock_running && clock_expired)
		expire_clock();
}

void
sandbox_init(void)
{
	compat_hook_range_tables(check_range_table);
	next_needs_fmgr_hook = needs_fmgr_hook;
	needs_fmgr_hook = check_function;
	RegisterSubXactCallback(repeat_cancel, NULL);
}

void
sandbox_start_clock(int milliseconds)
{
	if (timer == MAX_TIMEOUTS)
		timer = RegisterTimeout(USER_TIMEOUT, expire_clock);
	clock_running = true;
	enable_timeout_after(timer, milliseconds);
}

/* Also raises the errors that the timed code swallowed or outran. */
void
sandbox_stop_clock(void)
{
	disable_timeout(timer, false);
	if (clock_expired)
		ereport(ERROR, (errcode(ERRCODE_QUERY_CANCELED), errmsg("filter timed out")));
	check_table_touched();
	clock_running = false;
}

bool
sandbox_has_overrun(void)
{
	return clock_expired;
}

void
sandbox_allow_tables(bool allow)
{
	tables_forbidden = !allow;
}

void
sandbox_become(Persona persona)
{
	const char *path = persona.search_path != NULL ? persona.search_path : default_path;

	SetUserIdAndSecContext(persona.role,
						   SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	if (path != current_path)
	{
		(void) set_config_option("search_path", path, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE,
								 true, 0, false);
		current_path = path;
	}
}

static void
set_inside(bool value)
{
	inside = tables_forbidden = value;
	table_touched = InvalidOid;
	procedures_forbidden = procedure_touched = false;
	current_path = default_path;
}

/*
 * Is this error the process's own trouble, rather than the sandboxed code's?  A
 * client's cancel always is.  So is a failure of locks or resources, unless timed
 * code was running: that may raise any SQLSTATE it likes.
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

Failure
sandbox_failure(const ErrorData *error, bool timed_out)
{
	if (error == NULL)
		return (Failure){NULL};
	if (timed_out)
		return (Failure){"pushidx.filter_timeout has passed", ERRCODE_QUERY_CANCELED, true};
	return (Failure){error->message, error->sqlerrcode};
}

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

bool
sandbox_is_inside(void)
{
	return inside;
}

void
sandbox_refuse_entry(void)
{
	if (inside)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a filter cannot call pushidx's own functions"),
						errhint("Call the function first, and pass its result as a parameter.")));
}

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

int
sandbox_pin_settings(void)
{
	int level = NewGUCNestLevel();

	pin_settings(GUC_ACTION_SAVE);
	return level;
}

/* RESET brings back what the role or the client asked for at the start, and that never changes. */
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

void
sandbox_isolate_process(void)
{
	/* A reload does not undo this, but still changes the values that RESET would give. */
	if (!isolated)
		pin_settings(GUC_ACTION_SET);
	isolated = true;
}

bool
sandbox_is_isolated(void)
{
	return isolated;
}

void
sandbox_dedicate_process(void)
{
	sandbox_isolate_process();
	dedicated = true;
}
