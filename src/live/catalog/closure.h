/*
 * closure.h
 *	  A digest of the definitions that some functions and types can reach.
 *
 * The "closure" of some functions and types, its "roots", is every object that may take part when
 * they are used: the functions that their bodies call, the types of their values, and the operators
 * and casts for those types, each with its own closure.  A change to any other object cannot alter
 * a result, so it should cost a subscription nothing.
 *
 * The server does not record what a body that is stored as text uses.  So each word of it is taken
 * for a name, and stands for every object of that name in each schema that the code could search.
 * A new overload, or an object that shadows another, therefore changes the digest too.  Where words
 * cannot tell, as with dynamic SQL and other languages, the closure has all users' objects
 * other than relations and row types.
 *
 * The digest is never stored.  It can change only if catalog_changed_since() reports a change, or
 * if a function or the digest of all types has changed; see definitions.h.  Computing it locks no
 * user's table, and works under a historic snapshot.
 */
#ifndef PUSHIDX_CATALOG_CLOSURE_H
#define PUSHIDX_CATALOG_CLOSURE_H

#include "nodes/pg_list.h"

/* The roots in a flat form: the functions, InvalidOid, and the types.  Both parts are sorted. */
typedef struct Roots
{
	int count;
	const Oid *oids;
} Roots;

extern Roots closure_roots(List *functions, List *types);
extern uint64 closure_digest(Roots roots, Oid role, const char *search_path);
extern bool closure_covers_relations(Roots roots, Oid role, const char *search_path);

#endif /* PUSHIDX_CATALOG_CLOSURE_H */
