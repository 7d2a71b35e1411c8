/*
 * attempt.h
 *	  Running a function in a subtransaction and catching its errors.
 */
#ifndef PUSHIDX_BASE_ATTEMPT_H
#define PUSHIDX_BASE_ATTEMPT_H

#include "utils/resowner.h"

/* A subtransaction whose function has run.  End it with attempt_finish() or attempt_undo(). */
typedef struct Attempt
{
	ErrorData *error;	   /* NULL if there was none */
	MemoryContext context; /* the caller's, to go back to at the end */
	ResourceOwner owner;   /* likewise */
} Attempt;

extern Attempt attempt_run(void (*body)(void *arg), void *arg);
extern void attempt_finish(const Attempt *attempt);
extern void attempt_undo(const Attempt *attempt);
extern bool attempt_quietly(void (*body)(void *arg), void *arg);

#endif /* PUSHIDX_BASE_ATTEMPT_H */
