/*
 * catalog.h
 *	  Questions about types and functions, and noticing when the answers change.
 *
 * None of these locks a user's table, and all work under a historic snapshot.  A
 * digest is a hash that changes whenever what it covers does.
 */
#ifndef PUSHIDX_CATALOG_CATALOG_H
#define PUSHIDX_CATALOG_CATALOG_H

#include "access/attnum.h"
#include "access/htup.h"
#include "access/transam.h"
#include "nodes/pg_list.h"

#include "shmem/shared_map.h"

static inline bool
catalog_is_builtin(Oid object)
{
	return object < FirstUnpinnedObjectId;
}

static inline uint64
digest_add(uint64 digest, uint64 value)
{
	return hash_mix(digest + 1) ^ value;
}

extern uint64 digest_add_bytes(uint64 digest, const void *data, int size);
extern uint64 digest_add_string(uint64 digest, const char *string);

extern uint64 catalog_row_version(Oid oid, HeapTuple tuple);
extern uint64 catalog_row_contents(HeapTuple tuple);
extern uint64 catalog_object_contents(int cache, Oid oid);
extern uint64 catalog_rows_digest(Oid catalog, Oid index, AttrNumber column, Oid oid);

/* Sums over the rows with an OID in a column, those that were made after initdb, and all. */
typedef uint64 (*RowDigest)(HeapTuple tuple);

extern uint64 catalog_sum(Oid catalog, Oid index, AttrNumber column, Oid oid, RowDigest row_digest);
extern uint64 catalog_sum_user_rows(Oid catalog, Oid oid_index, RowDigest row_digest);
extern uint64 catalog_sum_all(Oid catalog, RowDigest row_digest);

extern List *catalog_types_within(List *types, Oid type);
extern bool catalog_type_has_fields(Oid type);
extern uint64 catalog_type_layout(Oid type);
extern Oid catalog_json_cast(Oid type);
extern uint64 catalog_type_digest(Oid type);

extern bool catalog_function_is_procedural(Oid function);
extern bool catalog_function_is_user_defined(Oid function);
extern uint64 catalog_compiled_digest(Oid function);
extern uint64 catalog_functions_digest(void);

/*
 * A clock that ticks when a role, schema, function, operator, cast, enum or text search object may
 * have changed, or something that has been asked to be tracked.  Ask before reading, lest a change
 * slip in between.
 */
extern uint64 catalog_clock(void);
extern uint64 catalog_tick(void); /* for a module that follows further changes */
extern void catalog_track(Oid relid);
extern void catalog_track_function(Oid function);
extern void catalog_track_types(void);

/* A type's OID, or the name of a relation, column or type, whether or not an object has it. */
extern void catalog_track_key(int cache, Datum first, Datum second);

/* Any of those but types; of relations only these, and of functions only the tracked. */
extern bool catalog_changed_since(uint64 time, List *relids);
extern bool catalog_any_function_changed_since(uint64 time);
extern bool catalog_any_type_changed_since(uint64 time);

#endif /* PUSHIDX_CATALOG_CATALOG_H */
