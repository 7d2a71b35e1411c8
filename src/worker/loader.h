/*
 * loader.h
 *	  The loader, which loads the rows of durable channels' subscriptions.
 */
#ifndef PUSHIDX_WORKER_LOADER_H
#define PUSHIDX_WORKER_LOADER_H

#include "shmem/job.h"

extern Outcome loader_round(void);

#endif /* PUSHIDX_WORKER_LOADER_H */
