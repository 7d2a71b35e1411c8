/*
 * legacy.h
 *	  Taking over what version 0.1.0 has stored in its dumps and its schema.
 */
#ifndef PUSHIDX_LEGACY_H
#define PUSHIDX_LEGACY_H

#include "nodes/plannodes.h"

/*
 * If the statement copies a dump's rows into one of its tables of watches, put another in its
 * place. Returns the nesting level of settings that the caller must end afterwards, or zero.
 */
extern int legacy_begin_copy(PlannedStmt **plan);

#endif /* PUSHIDX_LEGACY_H */
