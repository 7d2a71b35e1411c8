/*
 * portable.h
 *	  Which compiled functions give in a worker what they give in the subscriber's session.
 *
 * A worker has no client.  A function that describes one returns NULL there, or crashes.
 */
#ifndef PUSHIDX_FILTER_PORTABLE_H
#define PUSHIDX_FILTER_PORTABLE_H

#include "catalog/pg_proc.h"

/*
 * Is this built-in or compiled function known to be repeatable?  Its result then depends only on
 * its arguments, and on settings, roles and definitions whose changes are noticed.
 */
extern bool portable_is_repeatable(Form_pg_proc function);

/* Raise an error if this process is one of our workers, and must not run the function. */
extern void portable_enforce(Oid function);

extern void portable_refuse(Oid function);

#endif /* PUSHIDX_FILTER_PORTABLE_H */
