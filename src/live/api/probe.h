/*
 * probe.h
 *	  candidates() and matches(): asking the guard index about a row, from a backend.
 */
#ifndef PUSHIDX_API_PROBE_H
#define PUSHIDX_API_PROBE_H

#include "lib/stringinfo.h"

/* For a sandbox worker: answer for the subscriptions whose code the caller must not run. */
extern void probe_serve(StringInfo request, StringInfo result);

#endif /* PUSHIDX_API_PROBE_H */
