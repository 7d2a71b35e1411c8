/*
 * foreach.h
 *	  Loops over a List that declare a variable of the element's type.
 *
 * PostgreSQL has foreach_ptr() and its kin from version 17 on, and this gives them to 15 and 16.
 * foreach_current_index() works with them, given the variable's name; foreach_delete_current()
 * needs a plain foreach().
 */
#ifndef PUSHIDX_BASE_FOREACH_H
#define PUSHIDX_BASE_FOREACH_H

#include "nodes/pg_list.h"

#if PG_VERSION_NUM < 170000

typedef struct ElementLoop
{
	const List *list;
	int i;
	bool in_body; /* a "break" leaves this set, which ends the outer loop too */
} ElementLoop;

/* The inner loop runs once for each element.  It is there to declare the variable. */
#define foreach_as(type, var, from, get)                                                           \
	for (ElementLoop var##__state = {(from)};                                                      \
		 !var##__state.in_body && var##__state.i < list_length(var##__state.list);                 \
		 var##__state.i++)                                                                         \
		for (type var = (var##__state.in_body = true, get(var##__state.list, var##__state.i));     \
			 var##__state.in_body; var##__state.in_body = false)

#define foreach_ptr(type, var, list) foreach_as(type *, var, list, list_nth)
#define foreach_node(type, var, list) foreach_as(type *, var, list, list_nth)
#define foreach_int(var, list) foreach_as(int, var, list, list_nth_int)
#define foreach_oid(var, list) foreach_as(Oid, var, list, list_nth_oid)

#endif

#endif /* PUSHIDX_BASE_FOREACH_H */
