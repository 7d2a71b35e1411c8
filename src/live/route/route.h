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
	TO_EACH_CHANGE = 1 << 0, /* those for which template_gets_each_change() holds */
	TO_NET_EFFECT = 1 << 1,	 /* all others */
	TO_ALL = TO_EACH_CHANGE | TO_NET_EFFECT
} Recipients;

/* An insert, update or delete, as rows of one compiled table. */
typedef struct Change
{
	CompiledTable *table;
	EventCause cause;
	Recipients recipients;
	const Bitmapset *unknown; /* columns that could not be read, and are NULL in the rows */
	CommitPosition commit_pos;
	TupleTableSlot *rows[NUM_VERSIONS]; /* NULL for a version that does not exist */
	bool is_large;						/* so large that encoding it may fail */
	bool is_replay;						/* only for the queries that are being run; see history.h */
	int8 *column_changes;				/* cache of match_column_changed() */
} Change;

/* True if a template is among a change's recipients, and reads none of its unknown columns. */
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

extern void route_change(Change *change);

/* These are in match.c. */
extern Candidates match_change(Change *change);
extern bool match_concerns_dependency(Change *change, const Candidate *candidate);
extern bool match_column_changed(Change *change, AttrNumber attnum);
extern bool match_any_changed(Change *change, const Bitmapset *columns);

#endif /* PUSHIDX_ROUTE_ROUTE_H */
