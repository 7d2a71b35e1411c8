/*
 * objects.h
 *	  The objects that a durable filter's names meant when it was made, as notes among its claims.
 *
 * They let a restart follow renames as a renewal does.  They are never brought up to date, and a
 * name may have gone on to another object before it was vacated.  So what they lead to holds only
 * if it has the subscription's stored digest.  A restore leaves them out.
 */
#ifndef PUSHIDX_FILTER_OBJECTS_H
#define PUSHIDX_FILTER_OBJECTS_H

#include "nodes/pg_list.h"

/* Returns a copy of the claims, with a note for each premise whose object can be followed. */
extern List *objects_add_notes(List *claims, List *premises);

/* The premises, for the current user and search path, whose names mean nothing today. */
extern List *objects_list_vacated(List *claims);

#endif /* PUSHIDX_FILTER_OBJECTS_H */
