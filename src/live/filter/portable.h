/*
 * portable.h
 *	  Deciding which C functions give the same result in a worker as in a session.
 *
 * A function is "portable" if a worker that has assumed the subscriber's claims gets what the
 * subscriber would.  A worker has no client, so a function that describes the client returns NULL
 * there, or crashes.  A policy that relied on such a function could let other rows through after a
 * renewal.  Functions that have a body are judged by what they call; see calls.h.
 */
#ifndef PUSHIDX_FILTER_PORTABLE_H
#define PUSHIDX_FILTER_PORTABLE_H

#include "catalog/pg_proc.h"

extern bool portable_is_repeatable(Form_pg_proc function);
extern void portable_enforce(Oid function);
extern void portable_refuse(Oid function);

#endif /* PUSHIDX_FILTER_PORTABLE_H */
