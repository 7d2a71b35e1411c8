/*
 * retired.h
 *	  Restoring the privileges that a dump gives on functions of an earlier version.
 */
#ifndef PUSHIDX_DDL_RETIRED_H
#define PUSHIDX_DDL_RETIRED_H

#include "nodes/plannodes.h"

extern PlannedStmt *retired_adapt_grant(PlannedStmt *plan);

#endif /* PUSHIDX_DDL_RETIRED_H */
