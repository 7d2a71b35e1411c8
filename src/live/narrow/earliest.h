/*
 * earliest.h
 *	  Finding the earliest of a table's times that has not passed.
 */
#ifndef PUSHIDX_NARROW_EARLIEST_H
#define PUSHIDX_NARROW_EARLIEST_H

#include "datatype/timestamp.h"
#include "nodes/params.h"
#include "nodes/primnodes.h"

extern Timestamp earliest_find(Oid relid, Node *barrier, Expr *condition, Expr *time, Expr *from,
							   ParamListInfo params);

#endif /* PUSHIDX_NARROW_EARLIEST_H */
