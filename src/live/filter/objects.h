/*
 * objects.h
 *	  Storing which objects the names in a durable subscription's filter meant.
 *
 * A durable subscription is stored as text, which no longer parses once an object in it is renamed.
 * So its premises on names are stored too, as notes among its claims, and recovery uses them to
 * follow renames as catching up does.
 *
 * A name may pass to another object before it falls out of use, so the notes are stored anew after
 * a run that may have changed them.  Version 0.1.0 did not do that.  So the caller accepts a filter
 * that was resolved by means of the notes only if the result has the subscription's stored digest.
 * The notes hold OIDs, so a restore from a dump leaves them out.
 */
#ifndef PUSHIDX_FILTER_OBJECTS_H
#define PUSHIDX_FILTER_OBJECTS_H

#include "nodes/pg_list.h"

extern List *objects_add_notes(List *claims, List *premises);
extern List *objects_remove_notes(List *claims);
extern List *objects_list_vacated(List *claims);
extern List *objects_list_all(List *claims, bool upgraded);

#endif /* PUSHIDX_FILTER_OBJECTS_H */
