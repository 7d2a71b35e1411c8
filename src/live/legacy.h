/*
 * legacy.h
 *	  Taking over the watches of version 0.1.0, which kept them in two tables.
 */
#ifndef PUSHIDX_LEGACY_H
#define PUSHIDX_LEGACY_H

#include "nodes/nodes.h"

/*
 * If the statement copies rows into the views that have replaced those tables, let their triggers
 * fire.  Returns the nesting level of settings that the caller must end afterwards, or zero.
 */
extern int legacy_begin_copy(Node *statement);

/* Refuses the rename of a column that cannot be recorded until the extension is updated. */
extern void legacy_check_rename(Oid relid);

#endif /* PUSHIDX_LEGACY_H */
