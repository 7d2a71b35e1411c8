/*
 * definitions.h
 *	  Digests of the objects that code can read from the catalog while it runs.
 *
 * IMMUTABLE promises the same result only for the same catalog: to_tsvector() reads its
 * configuration, a cast to a domain reads the constraints, and a function's body looks up every
 * name in it.  Without these digests, a filter could change its meaning with no reset.  These
 * digests cover whole catalogs; closure.h has one of only the objects that some code can reach.
 *
 * The digests are computed from the contents of catalog rows, so they tell apart even two versions
 * that one transaction made.  They are never stored.  Computing them locks no user's table, and
 * works under a historic snapshot.
 */
#ifndef PUSHIDX_CATALOG_DEFINITIONS_H
#define PUSHIDX_CATALOG_DEFINITIONS_H

extern uint64 definitions_all_digest(Oid role);
extern uint64 definitions_types_digest(void);
extern uint64 definitions_search_digest(Oid object);
extern bool definitions_type_is_for_search(Oid type);

#endif /* PUSHIDX_CATALOG_DEFINITIONS_H */
