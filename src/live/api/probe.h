/*
 * probe.h
 *	  The sandbox worker's part in candidates() and matches().
 */
#ifndef PUSHIDX_API_PROBE_H
#define PUSHIDX_API_PROBE_H

#include "lib/stringinfo.h"

extern void probe_serve(StringInfo request, StringInfo result);

#endif /* PUSHIDX_API_PROBE_H */
