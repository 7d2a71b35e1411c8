/*
 * rule_worker.h
 *	  A rule worker's round: a pass over each rule that is due.
 */
#ifndef PUSHIDX_WORKER_RULE_WORKER_H
#define PUSHIDX_WORKER_RULE_WORKER_H

#include "shmem/job.h"

extern Outcome rule_worker_round(void);

#endif /* PUSHIDX_WORKER_RULE_WORKER_H */
