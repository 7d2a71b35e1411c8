/*
 * probe.c
 *	  The SQL functions candidates() and matches(), which tell which subscriptions a row would
 *	  reach.
 *
 * The backend searches the guard index with probe_search.c.  That leaves out the subscriptions
 * whose code must not run in the caller's session.  The backend sends their ids and the rows to its
 * sandbox worker, which makes the same search for them alone, and merges the two answers.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/sqlcall.h"
#include "live/api/probe.h"
#include "live/api/probe_search.h"
#include "live/catalog/catalog.h"
#include "live/durable/recover.h"
#include "live/sandbox/remote.h"
#include "live/subscription/enter.h"
#include "live/subscription/registry.h"
#include "live/watch/watch.h"

/*
 * The header of a request to the sandbox worker.  After it come the ids of the subscriptions to
 * search for, and the old and new tuples.
 */
typedef struct ProbeRequest
{
	uint64 layout; /* the backend's layout_digest() */
	Oid relid;
	bool exact; /* true for matches() */
} ProbeRequest;

PG_FUNCTION_INFO_V1(pushidx_candidates);
PG_FUNCTION_INFO_V1(pushidx_matches);

/* Return a slot with the columns of a row argument, or NULL if the argument is NULL. */
static TupleTableSlot *
read_row(HeapTupleHeader header, Relation rel, const TableInfo *table)
{
	HeapTupleData tuple = {.t_data = header};
	TupleTableSlot *row;

	if (header == NULL)
		return NULL;
	row = MakeSingleTupleTableSlot(table->desc, &TTSOpsVirtual);
	tuple.t_len = HeapTupleHeaderGetDatumLength(tuple.t_data);
	heap_deform_tuple(&tuple, RelationGetDescr(rel), row->tts_values, row->tts_isnull);
	return ExecStoreVirtualTuple(row);
}

/* Return a digest of the types of the table's columns, which decide how a tuple is read. */
static uint64
layout_digest(const TableInfo *table)
{
	uint64 digest = 0;

	for (int i = 0; i < table->desc->natts; i++)
		digest = digest_add(digest, TupleDescAttr(table->desc, i)->atttypid);
	return digest;
}

/*
 * Lock the table, and fill in the probe's table and rows from its tuples.
 *
 * In a backend, "layout" is NULL.  In the sandbox worker, it is the layout_digest() that the
 * backend saw.  If the backend's transaction has altered the table, the worker sees another layout
 * and cannot read the tuples, so the probe gets no rows.
 */
static void
open_rows(Probe *probe, Oid relid, const uint64 *layout)
{
	Relation rel;

	probe->table = table_lock(relid, &rel);
	if (layout != NULL && *layout != layout_digest(probe->table))
		probe->tuples[VERSION_OLD] = probe->tuples[VERSION_NEW] = NULL;
	for (int version = 0; version < NUM_VERSIONS; version++)
		probe->rows[version] = read_row(probe->tuples[version], rel, probe->table);
	relation_close(rel, NoLock);
}

/*
 * Have the sandbox worker search for the deferred subscriptions, and append the ids that it finds.
 */
static void
search_remotely(const Probe *probe, bool exact, StringInfo ids)
{
	StringInfo request = makeStringInfo();
	ProbeRequest header = {layout_digest(probe->table), probe->table->relid, exact};
	StringInfo result;

	remote_put(request, &header, sizeof(header));
	remote_put(request, probe->deferred->data, event_sort_ids(probe->deferred) * sizeof(int64));
	for (int version = 0; version < NUM_VERSIONS; version++)
	{
		HeapTupleHeader tuple = probe->tuples[version];

		remote_put(request, tuple, tuple != NULL ? HeapTupleHeaderGetDatumLength(tuple) : 0);
	}

	if (!remote_acquire(TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DECODER_PATIENCE_MS)))
		ereport(ERROR, (errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
						errmsg("no background worker is free to run subscribers' functions"),
						errhint("Raise max_worker_processes.")));
	result = remote_call(REMOTE_PROBE, request, NULL, NULL);
	remote_release();
	if (result == NULL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("the worker that ran subscribers' functions was stopped"),
						errhint("Call the function again, and see the server's log.")));
	if (!*(bool *) remote_get(result, NULL))
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg(
				 "cannot run subscribers' functions on a table that this transaction has altered"),
			 errhint("Commit first.")));
	appendBinaryStringInfo(ids, result->data + result->cursor, result->len - result->cursor);
}

/*
 * In the sandbox worker, answer a request from search_remotely().  The result says whether the rows
 * could be read, and goes on with the ids.
 */
void
probe_serve(StringInfo request, StringInfo result)
{
	const ProbeRequest *header = remote_get(request, NULL);
	Size size;
	Probe probe = {.only = remote_get(request, &size)};
	bool readable;

	probe.nonly = size / sizeof(int64);
	for (int version = 0; version < NUM_VERSIONS; version++)
	{
		HeapTupleHeader tuple = remote_get(request, &size);

		probe.tuples[version] = size > 0 ? tuple : NULL;
	}

	registry_attach();
	PushActiveSnapshot(GetTransactionSnapshot());
	open_rows(&probe, header->relid, &header->layout);
	readable = probe.rows[VERSION_OLD] != NULL || probe.rows[VERSION_NEW] != NULL;
	remote_put(result, &readable, sizeof(readable));
	probe_search(&probe, header->exact, result);
	PopActiveSnapshot();
}

/*
 * Return the sorted array of the ids of the candidates for the call's rows or, if "exact", of the
 * subscriptions that match.
 */
static Datum
run_probe(FunctionCallInfo fcinfo, bool exact)
{
	Oid type = getBaseType(get_fn_expr_argtype(fcinfo->flinfo, 0));
	Oid relid = get_typ_typrelid(type);
	Probe probe = {.deferred = makeStringInfo()};
	StringInfo ids = makeStringInfo();

	live_enter();
	if (!OidIsValid(relid))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("type %s is not the row type of a table", format_type_be(type)),
						errhint("Pass a row of a watched table, or cast to its type.")));
	watch_require(relid);
	recover_await_briefly();
	live_await_own_commands();

	probe.tuples[VERSION_NEW] = PG_ARGISNULL(0) ? NULL : PG_GETARG_HEAPTUPLEHEADER(0);
	probe.tuples[VERSION_OLD] = PG_ARGISNULL(1) ? NULL : PG_GETARG_HEAPTUPLEHEADER(1);
	open_rows(&probe, relid, NULL);

	probe_search(&probe, exact, ids);
	if (probe.deferred->len > 0)
		search_remotely(&probe, exact, ids);
	return result_id_array((int64 *) ids->data, event_sort_ids(ids));
}

/* candidates(new, old): the subscriptions that the guard index offers for a change. */
Datum
pushidx_candidates(PG_FUNCTION_ARGS)
{
	return run_probe(fcinfo, false);
}

/* matches(new, old): the subscriptions whose filter accepts either version of a row. */
Datum
pushidx_matches(PG_FUNCTION_ARGS)
{
	return run_probe(fcinfo, true);
}
