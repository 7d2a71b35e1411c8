/*
 * renew.h
 *	  Resolving stale subscriptions anew.
 */
#ifndef PUSHIDX_RESOLVE_RENEW_H
#define PUSHIDX_RESOLVE_RENEW_H

#include "shmem/job.h"

/* For the renewer. */
extern Outcome renew_round(void);

#endif /* PUSHIDX_RESOLVE_RENEW_H */
