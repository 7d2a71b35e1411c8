/*
 * sandbox.h
 *	  Running code that a subscriber wrote in a process that is not the subscriber's.
 *
 * Anyone can label a function IMMUTABLE, and our workers connect as a superuser.  So the sandbox
 * enforces the label.  Code in it runs:
 *
 * - as its subscriber, in a security-restricted operation, so that it gains no privileges;
 * - in parallel mode, which forbids writing and changing settings;
 * - with every table forbidden, since a change to a table that it read would go unnoticed;
 * - in a subtransaction that contains its errors, and under a timer (the "clock" in the names here)
 *   that stops its loops, so that one subscriber cannot hold up the events of all others.
 *
 * None of that hides a session's settings or cursors from the code.  Functions that users wrote
 * therefore belong in an "isolated" process: one that has no client, and that clears away what each
 * run leaves behind.  See remote.h for how a session gets such a process.
 */
#ifndef PUSHIDX_SANDBOX_SANDBOX_H
#define PUSHIDX_SANDBOX_SANDBOX_H

#include "catalog/pg_authid.h"

/* The role for built-in code that no subscriber wrote.  It can read no table's data. */
#define SANDBOX_NOBODY ROLE_PG_STAT_SCAN_TABLES

/* The role and the search path that sandboxed code runs with. */
typedef struct Persona
{
	Oid role;
	const char *search_path; /* NULL if the code looks up no names */
} Persona;

/* How sandboxed code has failed, if it has. */
typedef struct Failure
{
	char *message; /* NULL if all went well */
	int sqlerrcode;
	bool timed_out;		  /* did the clock run out? */
	bool needs_isolation; /* was it stopped by sandbox_forbid_procedures()? */
} Failure;

typedef void (*SandboxBody)(void *arg);

extern void sandbox_init(void);
extern Failure sandbox_run(Persona persona, SandboxBody body, void *arg);
extern void sandbox_run_inline(SandboxBody body, void *arg);

/* For use inside a body. */
extern void sandbox_become(Persona persona);
extern void sandbox_start_clock(int milliseconds);
extern void sandbox_start_filter_clock(void);
extern void sandbox_stop_clock(void);
extern void sandbox_allow_tables(bool allow);
extern void sandbox_forbid_procedures(void);
extern void sandbox_tidy(void);

/* For code that uses the clock, or reports errors, outside sandbox_run(). */
extern bool sandbox_has_overrun(void);
extern bool sandbox_clear_clock(void);
extern Failure sandbox_failure(const ErrorData *error, bool timed_out);

/* Refusing what sandboxed code must not do. */
extern bool sandbox_is_inside(void);
extern void sandbox_refuse_entry(void);
extern void sandbox_refuse_table(const char *table, const char *function);

/* Preparing the process. */
extern int sandbox_pin_settings(void);
extern bool sandbox_can_pin_settings(void);
extern void sandbox_isolate_process(void);
extern bool sandbox_is_isolated(void);
extern void sandbox_dedicate_process(void);

#endif /* PUSHIDX_SANDBOX_SANDBOX_H */
