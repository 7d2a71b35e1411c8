/*
 * attempt.h
 *	  Running a function in a subtransaction that contains its errors.
 */
#ifndef PUSHIDX_BASE_ATTEMPT_H
#define PUSHIDX_BASE_ATTEMPT_H

#include "utils/resowner.h"

typedef struct Attempt
{
	ErrorData *error; /* NULL if there was none */
	MemoryContext context;
	ResourceOwner owner;
} Attempt;

/*
 * The body allocates in the caller's context, and the error is there too.  The subtransaction is
 * still open afterwards, so that timers and the like can be stopped before it ends.
 */
extern Attempt attempt_run(void (*body)(void *arg), void *arg);

/* The first rolls back if there was an error, and the second in any case. */
extern void attempt_finish(const Attempt *attempt);
extern void attempt_undo(const Attempt *attempt);

#endif /* PUSHIDX_BASE_ATTEMPT_H */
