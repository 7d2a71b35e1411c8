/*
 * input.c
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
#include "vector/index/input.h"
#include "vector/index/progress.h"

#define CENTRE_SAMPLES 63

/* Odd rows come before all hashes, under their negated kind. */
#define ODD_KEY(kind) (-(int64) (kind))

Feed *
feed_begin(SortCoordinate coordinate, int sharers)
{
	Feed *feed = palloc0(sizeof(Feed));
	TupleDesc desc = CreateTemplateTupleDesc(3);

	/* Under cosine, unequal vectors can share a hash. */
	AttrNumber keys[] = {1, 2, 3};
	Oid operators[] = {Int8LessOperator, lookup_type_cache(BYTEAOID, TYPECACHE_LT_OPR)->lt_opr,
					   TIDLessOperator};
	Oid collations[lengthof(keys)] = {InvalidOid};
	bool nulls_first[lengthof(keys)] = {false};

	TupleDescInitEntry(desc, 1, "hash", INT8OID, -1, 0);
	TupleDescInitEntry(desc, 2, "vector", BYTEAOID, -1, 0);
	TupleDescInitEntry(desc, 3, "tid", TIDOID, -1, 0);

	/* A short header would leave the floats unaligned. */
	compat_store_plainly(desc, 2);
	feed->in = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);
	feed->out = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	feed->sort = tuplesort_begin_heap(
		desc, lengthof(keys), keys, operators, collations, nulls_first,
		maintenance_work_mem / 16 * FEED_SORT_SHARE / sharers, coordinate, TUPLESORT_NONE);
	feed->sample =
		tuplestore_begin_heap(false, false, maintenance_work_mem / 16 * FEED_SAMPLE_SHARE);
	return feed;
}

static void
put(Feed *feed, int64 key, Vector vector, ItemPointer tid)
{
	Size size = VARHDRSZ + vector.dims * sizeof(float);
	bytea *values = palloc(size);

	SET_VARSIZE(values, size);
	if (vector.dims > 0)
		memcpy(VARDATA(values), vector.values, vector.dims * sizeof(float));
	ExecClearTuple(feed->in);
	feed->in->tts_values[0] = Int64GetDatum(key);
	feed->in->tts_values[1] = PointerGetDatum(values);
	feed->in->tts_values[2] = PointerGetDatum(tid);
	memset(feed->in->tts_isnull, 0, 3 * sizeof(bool));
	tuplesort_puttupleslot(feed->sort, ExecStoreVirtualTuple(feed->in));
}

static void
note_dims(Feed *feed, int dims)
{
	if (feed->dims == 0)
		feed->dims = dims;
	vector_require_dims(dims, feed->dims);
}

void
feed_add(Feed *feed, const SideIndex *side, ItemPointer tid, Vector vector, bool live)
{
	uint64 hash;

	note_dims(feed, vector.dims);
	if (side_is_odd(side, vector))
	{
		put(feed, ODD_KEY(ODD_ZERO), (Vector){0}, tid);
		feed->zeroes++;
		return;
	}
	hash = distance_hash(side->space.metric, side->space.seed, vector.values, vector.dims);
	put(feed, (int64) (hash >> 2 | (live ? 0 : FEED_HASH_RANGE)), vector, tid);
	feed->count++;
	feed->live += live;
}

void
feed_add_null(Feed *feed, ItemPointer tid)
{
	put(feed, ODD_KEY(ODD_NULL), (Vector){0}, tid);
	feed->nulls++;
}

static void
end_feed(Feed *feed)
{
	ExecClearTuple(feed->out);
	tuplestore_end(feed->sample);
	tuplesort_end(feed->sort);
}

FeedTally
feed_hand_over(Feed *part)
{
	tuplesort_performsort(part->sort);
	end_feed(part);
	return (FeedTally){part->dims, part->count, part->live, part->zeroes, part->nulls};
}

void
feed_take_over(Feed *feed, FeedTally part)
{
	if (part.dims > 0)
		note_dims(feed, part.dims);
	feed->count += part.count;
	feed->live += part.live;
	feed->zeroes += part.zeroes;
	feed->nulls += part.nulls;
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

/* Sort, and store the odd rows, which leaves the methods only vectors. */
static void
start_reading(Feed *feed, SideIndex *side)
{
	ItemPointerData tid;

	tuplesort_performsort(feed->sort);
	for (int64 n = 0; n < feed->zeroes + feed->nulls && feed_next(feed, &tid) != NULL; n++)
		side_add_odd_row(side, &tid, (int64) feed->hash == ODD_KEY(ODD_NULL) ? ODD_NULL : ODD_ZERO);
}

void
feed_fit(Feed *feed, SideIndex *side)
{
	PageEdit edit;

	start_reading(feed, side);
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

	start_reading(feed, side);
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
