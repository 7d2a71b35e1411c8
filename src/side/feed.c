/*
 * feed.c
 *	  A build's vectors: sorting them, finding their centre, and handing them to the method.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "side/feed.h"
#include "side/progress.h"

#define CENTRE_SAMPLES 63

Feed *
feed_begin(void)
{
	Feed *feed = palloc0(sizeof(Feed));
	TupleDesc desc = CreateTemplateTupleDesc(3);

	/* Under cosine, unequal vectors can share a hash. */
	AttrNumber keys[] = {1, 2};
	Oid operators[] = {Int8LessOperator, lookup_type_cache(BYTEAOID, TYPECACHE_LT_OPR)->lt_opr};
	Oid collations[] = {InvalidOid, InvalidOid};
	bool nulls_first[] = {false, false};

	TupleDescInitEntry(desc, 1, "hash", INT8OID, -1, 0);
	TupleDescInitEntry(desc, 2, "vector", BYTEAOID, -1, 0);
	TupleDescInitEntry(desc, 3, "tid", TIDOID, -1, 0);

	/* A short header would leave the floats unaligned. */
	compat_store_plainly(desc, 2);
	feed->in = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);
	feed->out = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	feed->sort =
		tuplesort_begin_heap(desc, lengthof(keys), keys, operators, collations, nulls_first,
							 maintenance_work_mem / 16 * FEED_SORT_SHARE, NULL, TUPLESORT_NONE);
	feed->sample =
		tuplestore_begin_heap(false, false, maintenance_work_mem / 16 * FEED_SAMPLE_SHARE);
	progress_enter_phase(PHASE_SCANNING, 0);
	return feed;
}

void
feed_add(Feed *feed, SideIndex *side, ItemPointer tid, Vector vector, bool live)
{
	Size size = VARHDRSZ + vector.dims * sizeof(float);
	bytea *values;
	uint64 hash;

	if (feed->dims == 0)
		feed->dims = vector.dims;
	vector_require_dims(vector.dims, feed->dims);
	if (side_is_odd(side, vector))
	{
		side_insert(side, tid, &vector);
		feed->zeroes++;
		return;
	}

	values = palloc(size);
	SET_VARSIZE(values, size);
	memcpy(VARDATA(values), vector.values, vector.dims * sizeof(float));
	hash = distance_hash(side->space.metric, side->space.seed, vector.values, vector.dims);

	ExecClearTuple(feed->in);
	feed->in->tts_values[0] = Int64GetDatum(hash >> 2 | (live ? 0 : FEED_HASH_RANGE));
	feed->in->tts_values[1] = PointerGetDatum(values);
	feed->in->tts_values[2] = PointerGetDatum(tid);
	memset(feed->in->tts_isnull, 0, 3 * sizeof(bool));
	tuplesort_puttupleslot(feed->sort, ExecStoreVirtualTuple(feed->in));
	feed->count++;
	feed->live += live;
}

/* A sort that could itself be read again would write every vector out once more. */
void
feed_rewind(Feed *feed, bool is_last)
{
	tuplestore_rescan(feed->sample);
	feed->sampling = !is_last;
}

static bool
read_tuple(Feed *feed)
{
	if (!tuplestore_ateof(feed->sample) &&
		tuplestore_gettupleslot(feed->sample, true, false, feed->out))
		return true;
	if (!tuplesort_gettupleslot(feed->sort, true, false, feed->out, NULL))
		return false;
	if (feed->sampling)
		tuplestore_puttupleslot(feed->sample, feed->out);
	return true;
}

const float *
feed_next(Feed *feed, ItemPointer tid)
{
	/* The slot frees a tuple that came from a file, perhaps after the caller's context has gone. */
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(feed));
	bool found = read_tuple(feed);

	MemoryContextSwitchTo(caller);
	CHECK_FOR_INTERRUPTS();
	if (!found)
		return NULL;
	slot_getallattrs(feed->out);
	feed->hash = DatumGetInt64(feed->out->tts_values[0]);
	*tid = *(ItemPointer) DatumGetPointer(feed->out->tts_values[2]);
	return (const float *) VARDATA(DatumGetPointer(feed->out->tts_values[1]));
}

static int
compare_floats(const void *a, const void *b)
{
	return (*(const float *) a > *(const float *) b) - (*(const float *) a < *(const float *) b);
}

/* The median of each element: a few huge vectors would drag a mean away from all the others. */
static void
choose_centre(Feed *feed, SideIndex *side)
{
	Size count = Min(feed->live, CENTRE_SAMPLES);
	float *samples = palloc(feed->dims * count * sizeof(float));
	float *centre = palloc0(feed->dims * sizeof(float));
	ItemPointerData tid;

	feed_rewind(feed, false);
	for (Size n = 0; n < count; n++)
	{
		const float *vector = feed_next(feed, &tid);
		double norm = side->space.metric == METRIC_COSINE
						  ? sqrt(distance_dot(vector, vector, feed->dims))
						  : 1;

		for (int i = 0; i < feed->dims; i++)
			samples[i * count + n] = (float) (vector[i] / norm) + 0.0F;
	}
	for (int i = 0; i < feed->dims && count > 0; i++)
	{
		qsort(&samples[i * count], count, sizeof(float), compare_floats);
		centre[i] = samples[i * count + count / 2];
	}
	side_fix_space(side, feed->dims, centre);
	pfree(samples);
}

static void
end_feed(Feed *feed)
{
	ExecClearTuple(feed->out);
	tuplestore_end(feed->sample);
	tuplesort_end(feed->sort);
}

void
feed_fit(Feed *feed, SideIndex *side)
{
	PageEdit edit;

	tuplesort_performsort(feed->sort);
	if (feed->dims > 0)
		choose_centre(feed, side);
	if (feed->count > 0)
		side->method->build(side, feed);
	end_feed(feed);

	edit = store_edit_meta(&side->store);
	edit.meta->fitted = feed->count + feed->zeroes;
	store_commit(edit);
}

void
feed_insert(Feed *feed, SideIndex *side)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pushidx insert", ALLOCSET_DEFAULT_SIZES);
	Vector vector = {feed->dims};
	ItemPointerData tid;

	tuplesort_performsort(feed->sort);
	progress_enter_phase(PHASE_STORING, feed->count);
	for (int64 done = 1; (vector.values = feed_next(feed, &tid)) != NULL; done++)
	{
		MemoryContext caller = MemoryContextSwitchTo(context);

		side_insert(side, &tid, &vector);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
		progress_report(done);
	}
	end_feed(feed);
}
