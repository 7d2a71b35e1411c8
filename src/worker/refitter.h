/*
 * refitter.h
 *	  The background worker that refits a database's indexes, and the launcher's care of it.
 *
 * A worker looks at each pushidx index once, and leaves.  Like autovacuum's, it takes no lock that
 * it would have to wait for, and gives way to any session that waits for one of its own.
 */
#ifndef PUSHIDX_REFITTER_H
#define PUSHIDX_REFITTER_H

#include "fmgr.h"

#include "am/refit_board.h"

/* refitter.c */
extern PGDLLEXPORT void pushidx_refitter_main(Datum arg);

/* refit_patrol.c: the launcher's round.  Returns how many milliseconds may pass before the next. */
extern long refit_patrol(void);

#endif /* PUSHIDX_REFITTER_H */
