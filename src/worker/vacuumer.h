/*
 * vacuumer.h
 *	  The vacuumer, which vacuums the table of durable events sooner than autovacuum would.
 */
#ifndef PUSHIDX_WORKER_VACUUMER_H
#define PUSHIDX_WORKER_VACUUMER_H

#include "shmem/job.h"

extern void vacuumer_count_purged(int64 rows);
extern Outcome vacuumer_round(void);

#endif /* PUSHIDX_WORKER_VACUUMER_H */
