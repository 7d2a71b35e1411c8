/*
 * legacy.h
 *	  Taking over the watches of version 0.1.0, which kept them in two tables.
 */
#ifndef PUSHIDX_LEGACY_H
#define PUSHIDX_LEGACY_H

#include "nodes/plannodes.h"

/*
 * If the statement copies a dump's rows into one of those tables, put another in its place. Returns
 * the nesting level of settings that the caller must end afterwards, or zero.
 */
extern int legacy_begin_copy(PlannedStmt **plan);

#endif /* PUSHIDX_LEGACY_H */
