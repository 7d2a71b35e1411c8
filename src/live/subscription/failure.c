/*
 * failure.c
 *	  Turning an error in a subscriber's code into the cause and the detail of an event.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "live/subscription/failure.h"

#define MAX_DETAIL_LENGTH 1000

/* The cause of the event that reports an error in a filter, a payload or a load's query. */
EventCause
failure_routing_cause(Failure failure)
{
	return failure.sqlerrcode == ERRCODE_INSUFFICIENT_PRIVILEGE ? CAUSE_ACCESS : CAUSE_ERROR;
}

/* The cause of the "end" of a subscription whose text resolved once, and no longer does. */
EventCause
failure_resolving_cause(Failure failure)
{
	int category = ERRCODE_TO_CATEGORY(failure.sqlerrcode);

	if (failure.sqlerrcode == ERRCODE_CONFIGURATION_LIMIT_EXCEEDED)
		return CAUSE_OVERFLOW;
	if (failure.sqlerrcode != ERRCODE_INSUFFICIENT_PRIVILEGE &&
		(category == ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION ||
		 category == ERRCODE_INVALID_SCHEMA_NAME || category == ERRCODE_FEATURE_NOT_SUPPORTED ||
		 category == ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE))
		return CAUSE_SCHEMA;
	return failure_routing_cause(failure);
}

/* Copy a message, clipped to the length that an event's detail may have. */
const char *
failure_clip_detail(const char *detail)
{
	return pnstrdup(detail, pg_mbcliplen(detail, strlen(detail), MAX_DETAIL_LENGTH));
}
