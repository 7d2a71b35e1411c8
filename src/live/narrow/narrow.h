/*
 * narrow.h
 *	  Finding the conditions of a live query's dependencies, and the time of its next run.
 *
 * This takes the place of scans_conditions() for all the statements that a live query runs.  To a
 * scan's own clauses it adds windows and join values.  ../query/README argues that no change is
 * missed.
 */
#ifndef PUSHIDX_NARROW_NARROW_H
#define PUSHIDX_NARROW_NARROW_H

#include "datatype/timestamp.h"

#include "live/filter/reads.h"

extern void narrow_enable(Recording *recording, Query *parsed);
extern TimestampTz narrow_due_at(const Recording *recording);

#endif /* PUSHIDX_NARROW_NARROW_H */
