/*
 * difference.h
 *	  A condition for the rows that one predicate accepts and another does not.
 */
#ifndef PUSHIDX_CATCHUP_DIFFERENCE_H
#define PUSHIDX_CATCHUP_DIFFERENCE_H

#include "nodes/primnodes.h"

#include "live/load/load_plan.h"

extern Node *difference_condition(const LoadItem *item, const LoadItem *other,
								  const TableInfo *table);

#endif /* PUSHIDX_CATCHUP_DIFFERENCE_H */
