/*
 * crew.h
 *	  The workers that do a decoder's jobs: starting them, and their main loop.
 */
#ifndef PUSHIDX_CREW_H
#define PUSHIDX_CREW_H

#include "base/job.h"

/* For the decoder: start those that are due.  True if one is yet to be started. */
extern bool crew_tend(void);
extern bool crew_is_needed(void);

extern PGDLLEXPORT void pushidx_crew_main(Datum arg);

#endif /* PUSHIDX_CREW_H */
