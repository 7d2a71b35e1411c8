/*
 * failure.c
 *	  Turning an error in a subscriber's code into the cause and the detail of an event.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "live/subscription/failure.h"

#define MAX_DETAIL_LENGTH 1000

EventCause
failure_routing_cause(Failure failure)
{
	return failure.sqlerrcode == ERRCODE_INSUFFICIENT_PRIVILEGE ? CAUSE_ACCESS : CAUSE_ERROR;
}

/* For a source that once could be resolved, and now cannot. */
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

/* A copy of a length that is fit for an event. */
const char *
failure_clip_detail(const char *detail)
{
	return pnstrdup(detail, pg_mbcliplen(detail, strlen(detail), MAX_DETAIL_LENGTH));
}
