/*
 * claims.h
 *	  Saving a subscriber's settings as claims, which claims_assume.h puts in force.
 *
 * "Claims" are the settings that a session had when it subscribed, such as request.jwt.claims, the
 * role and the search path.  Policies read them to decide who the user is.  A worker that resolves
 * the subscription again must see the same values, or it would apply the policy for someone else.
 *
 * Claims are a List of C strings, in which each name is followed by its value.  Durable
 * subscriptions store the list, so its format is fixed.  It has three kinds of entry:
 *
 * - The subscriber's own value, which they set, or got from their role or database on connecting.
 *   It is kept as it is.
 * - An "inherited" value, which came from the server's configuration.  It follows a reload, as it
 *   would in the subscriber's session.
 * - A "note", which is no setting at all, but another fact to be stored with the subscription.
 */
#ifndef PUSHIDX_FILTER_CLAIMS_H
#define PUSHIDX_FILTER_CLAIMS_H

#include "nodes/pg_list.h"

#define CLAIM_SESSION_USER "session_authorization"

/*
 * The prefixes of the names of inherited settings and of notes.  An inherited setting is stored
 * with its value too, for a worker in which a default of the database or of the worker's role hides
 * the server's value.
 */
#define CLAIM_INHERITED '~'
#define CLAIM_NOTE ':'

/*
 * This note says that any of parsing_settings that the claims omit is inherited.  Without the note,
 * an omitted setting has the value listed in parsing_settings.
 */
#define INHERITS_NOTE "inherits"

/* This note holds what system_user returned in the subscriber's session. */
#define SYSTEM_USER_NOTE "system_user"

extern const char *claims_find(List *claims, char mark, const char *name);
extern bool claims_include(List *claims, const char *name);
extern List *claims_capture(bool all);
extern List *claims_capture_pinned(void);
extern List *claims_add_note(List *claims, const char *name, const char *value);
extern const char *claims_find_note(List *claims, const char *name);
extern List *claims_list_notes(List *claims, const char *name);
extern List *claims_remove_notes(List *claims, const char *name);
extern List *claims_restrict(List *claims, List *names);
extern List *claims_list_library_settings(List *claims);
extern List *claims_replace_custom(List *claims, List *newer);
extern List *claims_add_formats(List *claims);
extern bool claims_are_complete(List *claims);
extern List *claims_anonymize(List *claims);
extern List *claims_complete(List *claims);
extern List *claims_add_system_user(List *claims);

#endif /* PUSHIDX_FILTER_CLAIMS_H */
