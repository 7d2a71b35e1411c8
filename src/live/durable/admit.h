/*
 * admit.h
 *	  The restorer's pass over the dormant subscriptions of channels that are in use.
 */
#ifndef PUSHIDX_DURABLE_ADMIT_H
#define PUSHIDX_DURABLE_ADMIT_H

#include "shmem/job.h"

/* Admit those whose time has come, in transactions of its own, and set Database.any_dormant. */
extern Outcome admit_all(void);

#endif /* PUSHIDX_DURABLE_ADMIT_H */
