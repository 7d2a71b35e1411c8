/*
 * admit.h
 *	  The recovery worker's pass over the dormant subscriptions that dumps have brought.
 */
#ifndef PUSHIDX_DURABLE_ADMIT_H
#define PUSHIDX_DURABLE_ADMIT_H

#include "shmem/job.h"

extern Outcome admit_all(void);

#endif /* PUSHIDX_DURABLE_ADMIT_H */
