/*
 * sandbox.h
 *	  Running what subscribers wrote in a process that is not theirs.
 *
 * IMMUTABLE is only a label, so code in the sandbox is held to it: it runs as its
 * subscriber in a security-restricted operation, in parallel mode, which forbids
 * writes, and with every table out of bounds.  A subtransaction contains its
 * errors and a timer its loops.
 *
 * None of that hides a session from the code.  So functions that users wrote belong in an
 * "isolated" process, which has no session, and clears away what one run leaves before the next.
 */
#ifndef PUSHIDX_SANDBOX_SANDBOX_H
#define PUSHIDX_SANDBOX_SANDBOX_H

#include "catalog/pg_authid.h"

/* Who runs built-in code that no subscriber wrote: a role that can read no data. */
#define SANDBOX_NOBODY ROLE_PG_STAT_SCAN_TABLES

/* Who the code runs as. */
typedef struct Persona
{
	Oid role;
	const char *search_path; /* NULL if the code looks up no names */
} Persona;

typedef struct Failure
{
	char *message; /* NULL if all went well */
	int sqlerrcode;
	bool timed_out;
	bool needs_isolation; /* it was stopped by sandbox_forbid_procedures() */
} Failure;

typedef void (*SandboxBody)(void *arg);

extern void sandbox_init(void);

/*
 * Run the body, which allocates in the caller's context, and report how it went.
 * The caller has pinned the settings.
 */
extern Failure sandbox_run(Persona persona, SandboxBody body, void *arg);

/* For use inside a body. */
extern void sandbox_become(Persona persona);
extern void sandbox_start_clock(int milliseconds);
extern void sandbox_stop_clock(void);
extern void sandbox_allow_tables(bool allow);

/* Unless the process is isolated, fail the rest of the body before it calls a user's function. */
extern void sandbox_forbid_procedures(void);

/* In an isolated process, clear away what the code so far has left for other code to find. */
extern void sandbox_tidy(void);

/* Has the clock run out on code that has yet to stop?  A signal handler may ask. */
extern bool sandbox_has_overrun(void);

/* After an error or none: stop the clock, and say whether it ran out.  Then the verdict. */
extern bool sandbox_clear_clock(void);
extern Failure sandbox_failure(const ErrorData *error, bool timed_out);

/* Run the body as the current user, with no writes and no tables.  Errors pass through. */
extern void sandbox_run_inline(SandboxBody body, void *arg);

/* Is this sandboxed code?  The second raises an error if so. */
extern bool sandbox_is_inside(void);
extern void sandbox_refuse_entry(void);

/* The function is NULL if it is not known. */
extern void sandbox_refuse_table(const char *table, const char *function);

/*
 * Give the settings that shape values' text their defaults, until AtEOXact_GUC(level).  This also
 * turns the JIT off, which could take all the time that a filter has.
 */
extern int sandbox_pin_settings(void);

/* False if this session began with its own value of a setting that must keep the server's. */
extern bool sandbox_can_pin_settings(void);

/* For a worker: pin them for good, and count as isolated. */
extern void sandbox_isolate_process(void);
extern bool sandbox_is_isolated(void);

/* For the decoder: that, and blame every error on the sandboxed code. */
extern void sandbox_dedicate_process(void);

#endif /* PUSHIDX_SANDBOX_SANDBOX_H */
