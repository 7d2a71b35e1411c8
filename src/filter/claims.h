/*
 * claims.h
 *	  A subscriber's settings: saving them, and putting them in force in another process.
 *
 * They are a list of C strings, each name followed by its value.
 */
#ifndef PUSHIDX_CLAIMS_H
#define PUSHIDX_CLAIMS_H

#include "nodes/pg_list.h"

/* Those that decide what a filter's text means; with "all", also those that it may ask for. */
extern List *claims_capture(bool all);

/*
 * A custom setting cannot be undefined again, and reads as '' where the subscriber saw NULL.
 * So a process that knows one which they did not is of no use for them.
 */
extern bool claims_suit_process(List *claims);

/* Become the role, with these settings.  For a worker; an abort also puts all back. */
extern int claims_assume(List *claims, Oid role);
extern int claims_assume_role(Oid role); /* as the session user too, and with no settings */
extern void claims_resign(int level);

#endif /* PUSHIDX_CLAIMS_H */
