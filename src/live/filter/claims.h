/*
 * claims.h
 *	  A subscriber's settings: saving them, and putting them in force in another process.
 *
 * They are a list of C strings, each name followed by its value.  Durable subscriptions store it.
 *
 * A value that the subscriber has set, or got from their role or database on connecting, is their
 * own and is kept.  A value from the server's configuration is "inherited", and follows a reload
 * as it does in their session.
 */
#ifndef PUSHIDX_FILTER_CLAIMS_H
#define PUSHIDX_FILTER_CLAIMS_H

#include "nodes/pg_list.h"

/* Those that decide what a filter's text means; with "all", also those that it may ask for. */
extern List *claims_capture(bool all);

/* The list also has room for notes, under names that no setting can have.  NULL if it has none. */
extern List *claims_add_note(List *claims, const char *name, const char *value);
extern const char *claims_find_note(List *claims, const char *name);
extern List *claims_list_notes(List *claims, const char *name);
extern List *claims_add_system_user(List *claims); /* a note of this session's */

/* Add the inherited settings that an evaluation has read.  Refuses those that a worker lacks. */
extern List *claims_add_premises(List *premises, List *claims, List *settings, bool formats);

/*
 * A custom setting cannot be undefined again, and reads as '' where the subscriber saw NULL.
 * So a process that knows one which they did not is of no use for them.  Nor is one that has been
 * given another's system user.
 */
extern bool claims_suit_process(List *claims);

/*
 * A process can be given a system user only once, so that waits until a function asks for it.
 * False if the claims in force, if any, do not say who it is.
 */
extern bool claims_adopt_system_user(void);

/*
 * Become the role, with these settings.  For a worker; an abort also puts all back.  The list is
 * in use until claims_forget(), which must follow either way.
 */
extern int claims_assume(List *claims, Oid role);
extern int claims_assume_role(Oid role); /* as the session user too, and with no settings */
extern void claims_resign(int level);
extern void claims_forget(void);

#endif /* PUSHIDX_FILTER_CLAIMS_H */
