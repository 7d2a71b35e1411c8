/*
 * manage.h
 *	  Finding a subscription for a step on it.
 */
#ifndef PUSHIDX_API_MANAGE_H
#define PUSHIDX_API_MANAGE_H

#include "fmgr.h"

#include "live/subscription/registry.h"

/* A backend's copy of what it needs from a subscription. */
typedef struct Handle
{
	int64 id;
	Channel *channel; /* pinned */
	const Template *template;
	uint64 bound_base;
} Handle;

/* The one that the first argument names.  Raises an error unless the caller may manage it. */
extern Handle manage_open(FunctionCallInfo fcinfo);
extern void manage_report_missing(int64 id);

#endif /* PUSHIDX_API_MANAGE_H */
