/*
 * renew.h
 *	  Replacing stale subscriptions with newly resolved ones.
 */
#ifndef PUSHIDX_RESOLVE_RENEW_H
#define PUSHIDX_RESOLVE_RENEW_H

#include "shmem/job.h"

extern Outcome renew_round(void);

#endif /* PUSHIDX_RESOLVE_RENEW_H */
