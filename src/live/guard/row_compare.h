/*
 * row_compare.h
 *	  Restating a comparison of two rows as comparisons of their columns, which can have guards.
 */
#ifndef PUSHIDX_GUARD_ROW_COMPARE_H
#define PUSHIDX_GUARD_ROW_COMPARE_H

#include "nodes/primnodes.h"

extern Node *row_compare_expand(const RowCompareExpr *rows);

#endif /* PUSHIDX_GUARD_ROW_COMPARE_H */
