/*
 * objects.h
 *	  Storing which objects the names in a durable subscription's filter meant.
 *
 * A durable subscription is stored as text, which no longer parses once an object in it is renamed.
 * So its premises on names are stored too, as notes among its claims, and recovery uses them to
 * follow renames as catching up does.
 *
 * The notes are never updated, and a name may have passed to another object before it fell out of
 * use.  So the caller accepts a filter that was resolved by means of the notes only if the result
 * has the subscription's stored digest.  The notes hold OIDs, so a restore from a dump leaves them
 * out.
 *
 * A query has no such digest.  Its notes are instead stored anew whenever a run changes them.
 */
#ifndef PUSHIDX_FILTER_OBJECTS_H
#define PUSHIDX_FILTER_OBJECTS_H

#include "nodes/pg_list.h"

extern List *objects_add_notes(List *claims, List *premises);
extern List *objects_ensure_notes(List *claims, List *premises);
extern List *objects_list_vacated(List *claims);
extern List *objects_list_all(List *claims, bool upgraded);

#endif /* PUSHIDX_FILTER_OBJECTS_H */
