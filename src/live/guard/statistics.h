/*
 * statistics.h
 *	  Estimating what share of a table's rows a guard lets through, from ANALYZE's statistics.
 *
 * The estimates decide which guard is chosen, never which rows match.  The sampled values are
 * turned into hashes or ordinals just as a row's would be, by functions written in C alone, and
 * only those numbers are kept.
 */
#ifndef PUSHIDX_GUARD_STATISTICS_H
#define PUSHIDX_GUARD_STATISTICS_H

#include "live/index/bound.h"
#include "live/index/part.h"

/*
 * Shares to assume without statistics.  They err on the large side, since a key that was not needed
 * costs only memory.
 */
#define DEFAULT_EQUAL_SHARE 0.1
#define DEFAULT_ELEMENT_SHARE 0.02
#define DEFAULT_RANGE_SHARE 0.1
#define DEFAULT_OPEN_RANGE_SHARE 0.5

extern double statistics_hash_share(const TableInfo *table, const ShapePart *part, uint64 hash);
extern double statistics_span_share(const TableInfo *table, const ShapePart *part, Span span,
									double otherwise);

#endif /* PUSHIDX_GUARD_STATISTICS_H */
