/*
 * catchup.h
 *	  The body of a task for a filter that is behind; see README.
 */
#ifndef PUSHIDX_CATCHUP_CATCHUP_H
#define PUSHIDX_CATCHUP_CATCHUP_H

#include "live/query/refresh.h"

extern void catchup_filter(Refresh *refresh);

#endif /* PUSHIDX_CATCHUP_CATCHUP_H */
