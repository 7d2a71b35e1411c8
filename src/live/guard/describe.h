/*
 * describe.h
 *	  The text of a guard's clauses, as pushidx.subscriptions shows it.
 */
#ifndef PUSHIDX_GUARD_DESCRIBE_H
#define PUSHIDX_GUARD_DESCRIBE_H

#include "live/guard/clause.h"

extern const char *describe_part(const ShapePart *part, const TableInfo *table);
extern const char *describe_value(Oid type, Datum value);
extern char *describe_equality(const ShapePart *part, const Operands *operands,
							   const TableInfo *table);
extern char *describe_call(const Call *call, const ShapePart *part, const char *constant,
						   const TableInfo *table);
extern char *describe_threshold(const char *call, const Threshold *threshold);

#endif /* PUSHIDX_GUARD_DESCRIBE_H */
