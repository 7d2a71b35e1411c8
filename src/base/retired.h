/*
 * retired.h
 *	  Restoring the privileges that a dump gives on functions of an earlier version.
 */
#ifndef PUSHIDX_BASE_RETIRED_H
#define PUSHIDX_BASE_RETIRED_H

#include "nodes/plannodes.h"

/*
 * The utility statement to run in place of this one, which is usually the same.  NULL if it grants
 * or revokes privileges on a function that is gone, and so has nothing to do.
 */
extern PlannedStmt *retired_adapt_grant(PlannedStmt *plan);

#endif /* PUSHIDX_BASE_RETIRED_H */
