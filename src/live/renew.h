/*
 * renew.h
 *	  Resolving stale subscriptions anew.
 */
#ifndef PUSHIDX_RENEW_H
#define PUSHIDX_RENEW_H

#include "base/job.h"

/* For the renewer. */
extern Outcome renew_round(void);

/* Have the stale subscriptions renewed, if there are any.  False if that timed out. */
extern bool renew_await(TimestampTz deadline);

#endif /* PUSHIDX_RENEW_H */
