/*
 * route.h
 *	  The hot path: from one change to the events that it makes.
 */
#ifndef PUSHIDX_ROUTE_ROUTE_H
#define PUSHIDX_ROUTE_ROUTE_H

#include "live/decoder/compiled.h"

/* The kinds of subscription that a change is routed to; see net_effect.h. */
typedef enum Recipients
{
	TO_NOBODY = 0,
	TO_EACH_CHANGE = 1 << 0,
	TO_NET_EFFECT = 1 << 1,
	TO_ALL = TO_EACH_CHANGE | TO_NET_EFFECT
} Recipients;

typedef struct Change
{
	CompiledTable *table;
	EventCause cause;
	Recipients recipients;
	const Bitmapset *unknown; /* columns that could not be read, and are NULL in the rows */
	CommitPosition commit_pos;
	TupleTableSlot *rows[NUM_VERSIONS]; /* NULL for a version that there is not */
	bool is_large;						/* so large that encoding it may fail */
	int8 *column_changes;				/* match.c's memo */
} Change;

static inline bool
route_is_for(const Change *change, const Template *template)
{
	if (change->unknown != NULL &&
		bms_overlap(change->unknown, bms_join(template_columns_read(template, change->table->info),
											  template_columns(template, USE_POLICY))))
		return false;
	return change->recipients &
		   (template_gets_each_change(template) ? TO_EACH_CHANGE : TO_NET_EFFECT);
}

/* Allocates freely in the current context. */
extern void route_change(Change *change);

/* match.c: the candidates, with "accepts" set. */
extern Candidates match_change(Change *change);

/* For an update.  By binary image, so that 1.0 to 1.00 is a change, and NULL to NULL is none. */
extern bool match_column_changed(Change *change, AttrNumber attnum);
extern bool match_any_changed(Change *change, const Bitmapset *columns);

#endif /* PUSHIDX_ROUTE_ROUTE_H */
