/*
 * renew.h
 *	  Resolving stale subscriptions anew.
 */
#ifndef PUSHIDX_RENEW_H
#define PUSHIDX_RENEW_H

#include "base/job.h"

/* For the renewer. */
extern Outcome renew_round(void);

#endif /* PUSHIDX_RENEW_H */
