/*
 * narrow.h
 *	  Finding the conditions of a query's or filter's dependencies, and the time of its next run.
 *
 * This is the Narrower of filter/reads.h.  To a scan's own clauses it adds windows and join values.
 * ../query/README argues that no change is missed, and that no hidden row is revealed.
 */
#ifndef PUSHIDX_NARROW_NARROW_H
#define PUSHIDX_NARROW_NARROW_H

#include "datatype/timestamp.h"

#include "live/filter/reads.h"
#include "live/filter/source.h"

extern void narrow_enable(Recording *recording, Query *parsed);
extern void narrow_enable_filter(Recording *recording);
extern void narrow_finish_filter(Recording *recording, const TableInfo *table,
								 Resolution *resolution);
extern bool narrow_filter_reads_clock(const Recording *recording);
extern TimestampTz narrow_due_at(const Recording *recording);

#endif /* PUSHIDX_NARROW_NARROW_H */
