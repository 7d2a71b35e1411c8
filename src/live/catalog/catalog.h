/*
 * catalog.h
 *	  Looking up types and functions in the catalog, and noticing when they change.
 *
 * No function here locks a user's table, and all work under a historic snapshot.  So the decoder
 * can call them as well as any backend or worker.
 *
 * A "digest" is a 64-bit hash that changes whenever what it covers does.  Some digests go into
 * Template.stored_digest, which durable subscriptions keep on disk.  Their comments say that they
 * are "stored", and neither what they cover nor their arithmetic may ever change.
 *
 * The "catalog clock" is a counter, local to the process, that advances when a cache invalidation
 * arrives.  Code that caches something from the catalog notes catalog_clock() first and reads
 * afterwards, so that no change can slip in between.  Later it asks catalog_changed_since().
 */
#ifndef PUSHIDX_CATALOG_CATALOG_H
#define PUSHIDX_CATALOG_CATALOG_H

#include "access/attnum.h"
#include "access/htup.h"
#include "access/transam.h"
#include "nodes/pg_list.h"

#include "base/sysscan.h"
#include "shmem/shared_map.h"

/* Is the object built into the server? */
static inline bool
catalog_is_builtin(Oid object)
{
	return object < FirstUnpinnedObjectId;
}

/*
 * Mix a value into a digest.  The order of the calls matters.  Stored digests use this.
 *
 * The last value is not mixed yet, so small changes to two results can cancel in their sum.  A term
 * of a sum must end with a hash, or go through hash_mix().
 */
static inline uint64
digest_add(uint64 digest, uint64 value)
{
	return hash_mix(digest + 1) ^ value;
}

extern uint64 digest_add_bytes(uint64 digest, const void *data, int size);
extern uint64 digest_add_string(uint64 digest, const char *string);

extern uint64 catalog_row_version(Oid oid, HeapTuple tuple);
extern uint64 catalog_row_contents(HeapTuple tuple);
extern uint64 catalog_row_identity(HeapTuple tuple);
extern uint64 catalog_object_contents(int cache, Oid oid);
extern uint64 catalog_rows_digest(Oid catalog, Oid index, AttrNumber column, Oid oid);

/*
 * A callback that computes the digest of one catalog row.  The digests are summed, so the scan's
 * order is irrelevant.
 */
typedef uint64 (*RowDigest)(HeapTuple tuple);

extern uint64 catalog_sum(Oid catalog, Oid index, AttrNumber column, Oid oid, RowDigest row_digest);
extern CatalogScan catalog_scan_user_rows(Oid catalog, Oid oid_index);
extern uint64 catalog_sum_user_rows(Oid catalog, Oid oid_index, RowDigest row_digest);
extern uint64 catalog_sum_all(Oid catalog, RowDigest row_digest);

extern List *catalog_types_within(List *types, Oid type);
extern bool catalog_type_has_fields(Oid type);
extern uint64 catalog_type_layout(Oid type);
extern Oid catalog_json_cast(Oid type);
extern uint64 catalog_type_digest(Oid type);
extern uint64 catalog_labels_digest(Oid type, bool counts_new);
extern uint64 catalog_values_digest(Oid type);

extern bool catalog_function_is_procedural(Oid function);
extern bool catalog_function_is_user_defined(Oid function);
extern uint64 catalog_compiled_digest(Oid function);
extern uint64 catalog_functions_digest(void);

extern uint64 catalog_clock(void);
extern uint64 catalog_tick(void);
extern void catalog_track(Oid relid);
extern List *catalog_track_columns(Oid relid);
extern void catalog_track_function(Oid function);
extern void catalog_track_types(void);
extern void catalog_track_key(int cache, Datum first, Datum second);
extern bool catalog_changed_since(uint64 time, List *relids);
extern bool catalog_any_function_changed_since(uint64 time);
extern bool catalog_any_type_changed_since(uint64 time);

#endif /* PUSHIDX_CATALOG_CATALOG_H */
