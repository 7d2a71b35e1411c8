/*
 * definitions.h
 *	  Digests of the objects that code can read from the catalog while it runs.
 *
 * IMMUTABLE promises the same result only for the same catalog: to_tsvector() reads its
 * configuration, a cast to a domain its constraints, and a function's body looks up every name
 * in it.  These digests go by what the rows contain, so they also tell apart two versions that
 * one transaction made.  They are never stored, lock no user's table, and work under a historic
 * snapshot.
 */
#ifndef PUSHIDX_CATALOG_DEFINITIONS_H
#define PUSHIDX_CATALOG_DEFINITIONS_H

/* Users' functions, operators and casts, and which of their schemas the role may use. */
extern uint64 definitions_code_digest(Oid role);

/* Users' enums, domains, ranges and base types. */
extern uint64 definitions_types_digest(void);

/* What a text search configuration or dictionary does; for InvalidOid, all of them, with names. */
extern uint64 definitions_search_digest(Oid object);

#endif /* PUSHIDX_CATALOG_DEFINITIONS_H */
