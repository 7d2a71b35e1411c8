/*
 * input.c
 *	  A build's vectors: sorting them, finding their centre, and handing them to the method.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "base/local.h"
#include "vector/index/input.h"
#include "vector/index/insert.h"
#include "vector/index/progress.h"

/* The centre is chosen from this many vectors. */
#define CENTRE_SAMPLES 63

/* An odd row's sort key is its negated kind, so odd rows come before all hashes. */
#define ODD_KEY(kind) (-(int64) (kind))

/*
 * Make an empty input.  "sharers" inputs divide the sort's memory between them.  "coordinate" is
 * NULL unless the sort is a parallel one.
 */
BuildInput *
input_begin(SortCoordinate coordinate, int sharers)
{
	BuildInput *input = palloc0(sizeof(BuildInput));
	TupleDesc desc = CreateTemplateTupleDesc(4);

	/* Under cosine, unequal vectors can share a hash, so the vector and TID break ties. */
	AttrNumber keys[] = {1, 2, 3};
	Oid operators[] = {Int8LessOperator, lookup_type_cache(BYTEAOID, TYPECACHE_LT_OPR)->lt_opr,
					   TIDLessOperator};
	Oid collations[lengthof(keys)] = {InvalidOid};
	bool nulls_first[lengthof(keys)] = {false};

	TupleDescInitEntry(desc, 1, "hash", INT8OID, -1, 0);
	TupleDescInitEntry(desc, 2, "vector", BYTEAOID, -1, 0);
	TupleDescInitEntry(desc, 3, "tid", TIDOID, -1, 0);
	TupleDescInitEntry(desc, 4, "keys", BYTEAOID, -1, 0);

	/* A short header would leave the floats unaligned. */
	compat_store_plainly(desc, 2);
	input->in = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);
	input->out = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	input->sort = tuplesort_begin_heap(
		desc, lengthof(keys), keys, operators, collations, nulls_first,
		maintenance_work_mem / 16 * INPUT_SORT_SHARE / sharers, coordinate, TUPLESORT_NONE);
	input->sample =
		tuplestore_begin_heap(false, false, maintenance_work_mem / 16 * INPUT_SAMPLE_SHARE);
	return input;
}

/* Add a row to the sort under the given key, with the first "nkeys" of its filter columns' keys. */
static void
put(BuildInput *input, int64 key, Vector vector, ItemPointer tid, const RowKeys *keys, int nkeys)
{
	Size size = VARHDRSZ + vector.dims * sizeof(float);
	bytea *values = palloc(size);

	SET_VARSIZE(values, size);
	if (vector.dims > 0)
		memcpy(VARDATA(values), vector.values, vector.dims * sizeof(float));
	ExecClearTuple(input->in);
	input->in->tts_values[0] = Int64GetDatum(key);
	input->in->tts_values[1] = PointerGetDatum(values);
	input->in->tts_values[2] = PointerGetDatum(tid);
	memset(input->in->tts_isnull, 0, 3 * sizeof(bool));
	if (!(input->in->tts_isnull[3] = nkeys == 0))
		input->in->tts_values[3] =
			PointerGetDatum(cstring_to_text_with_len((const char *) keys, nkeys * sizeof(uint64)));
	tuplesort_puttupleslot(input->sort, ExecStoreVirtualTuple(input->in));
}

/* Remember the length of the first vector, and raise an error if a later one differs. */
static void
note_dims(BuildInput *input, int dims)
{
	if (input->counts.dims == 0)
		input->counts.dims = dims;
	vector_require_dims(dims, input->counts.dims);
}

/* Add a row's vector.  "live" is false if the row is dead to new transactions. */
void
input_add(BuildInput *input, const SideIndex *side, ItemPointer tid, Vector vector,
		  const RowKeys *keys, bool live)
{
	uint64 hash;

	note_dims(input, vector.dims);
	if (side_is_odd(side, vector))
	{
		put(input, ODD_KEY(ODD_ZERO), (Vector){0}, tid, NULL, 0);
		input->counts.zeroes++;
		return;
	}
	hash = distance_hash(side->space.metric, side->space.seed, vector.values, vector.dims);
	put(input, (int64) (hash >> 2 | (live ? 0 : INPUT_HASH_RANGE)), vector, tid, keys, side->nkeys);
	input->counts.vectors++;
	input->counts.live += live;
}

void
input_add_null(BuildInput *input, ItemPointer tid)
{
	put(input, ODD_KEY(ODD_NULL), (Vector){0}, tid, NULL, 0);
	input->counts.nulls++;
}

static void
end_input(BuildInput *input)
{
	ExecClearTuple(input->out);
	tuplestore_end(input->sample);
	tuplesort_end(input->sort);
}

/* End one process's part of a parallel sort.  Returns its counts, for input_take_over(). */
InputCounts
input_hand_over(BuildInput *part)
{
	tuplesort_performsort(part->sort);
	end_input(part);
	return part->counts;
}

/* In the leader, add the counts of one process's part to the merged input. */
void
input_take_over(BuildInput *input, InputCounts part)
{
	if (part.dims > 0)
		note_dims(input, part.dims);
	input->counts.vectors += part.vectors;
	input->counts.live += part.live;
	input->counts.zeroes += part.zeroes;
	input->counts.nulls += part.nulls;
}

/*
 * Go back to the first vector.  Whatever is read before the last rewind is kept in a tuplestore to
 * be read again, so it should be no more than a sample. (A sort that could itself be read again
 * would write every vector out once more.)
 */
void
input_rewind(BuildInput *input, bool is_last)
{
	tuplestore_rescan(input->sample);
	input->sampling = !is_last;
}

/* Put the next row in input->out: from the sample while that lasts, and then from the sort. */
static bool
read_tuple(BuildInput *input)
{
	if (!tuplestore_ateof(input->sample) &&
		tuplestore_gettupleslot(input->sample, true, false, input->out))
		return true;
	if (!tuplesort_gettupleslot(input->sort, true, false, input->out, NULL))
		return false;
	if (input->sampling)
		tuplestore_puttupleslot(input->sample, input->out);
	return true;
}

/*
 * Return the next vector and set *tid, or return NULL at the end.  The vector lasts until the next
 * call.
 */
const float *
input_next(BuildInput *input, ItemPointer tid)
{
	/*
	 * A tuple that is read back from a temporary file is freed later by input->out, perhaps after
	 * the caller's memory context has gone.  So allocate it in the input's context.
	 */
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(input));
	bool found = read_tuple(input);

	MemoryContextSwitchTo(caller);
	CHECK_FOR_INTERRUPTS();
	if (!found)
		return NULL;
	slot_getallattrs(input->out);
	input->hash = DatumGetInt64(input->out->tts_values[0]);
	if (!input->out->tts_isnull[3])
	{
		const bytea *keys = (const bytea *) DatumGetPointer(input->out->tts_values[3]);

		memcpy(&input->keys, VARDATA_ANY(keys), VARSIZE_ANY_EXHDR(keys));
	}
	*tid = *(ItemPointer) DatumGetPointer(input->out->tts_values[2]);
	return (const float *) VARDATA(DatumGetPointer(input->out->tts_values[1]));
}

static int
compare_floats(const void *a, const void *b)
{
	return (*(const float *) a > *(const float *) b) - (*(const float *) a < *(const float *) b);
}

/*
 * Fix the index's dimensions and centre.  The centre is the median of each element over a sample,
 * because a few huge vectors would drag a mean away from all the others.
 */
static void
choose_centre(BuildInput *input, SideIndex *side)
{
	Size count = Min(input->counts.live, CENTRE_SAMPLES);
	float *samples = palloc(input->counts.dims * count * sizeof(float));
	float *centre = palloc0(input->counts.dims * sizeof(float));
	ItemPointerData tid;

	input_rewind(input, false);
	for (Size n = 0; n < count; n++)
	{
		const float *vector = input_next(input, &tid);
		double norm = side->space.metric == METRIC_COSINE
						  ? sqrt(distance_dot(vector, vector, input->counts.dims))
						  : 1;

		for (int i = 0; i < input->counts.dims; i++)
			samples[i * count + n] = (float) (vector[i] / norm) + 0.0F;
	}
	for (int i = 0; i < input->counts.dims && count > 0; i++)
	{
		qsort(&samples[i * count], count, sizeof(float), compare_floats);
		centre[i] = samples[i * count + count / 2];
	}
	side_fix_space(side, input->counts.dims, centre);
	pfree(samples);
}

/* Sort the input and store its odd rows, which leaves only vectors for the method to read. */
static void
start_reading(BuildInput *input, SideIndex *side)
{
	ItemPointerData tid;

	tuplesort_performsort(input->sort);
	for (int64 n = 0;
		 n < input->counts.zeroes + input->counts.nulls && input_next(input, &tid) != NULL; n++)
		side_add_odd_row(side, &tid,
						 (int64) input->hash == ODD_KEY(ODD_NULL) ? ODD_NULL : ODD_ZERO);
}

/* Fit an empty index to all that was added, store it there, and end the input. */
void
input_fit(BuildInput *input, SideIndex *side)
{
	PageEdit edit;

	start_reading(input, side);
	if (input->counts.dims > 0)
		choose_centre(input, side);
	if (input->counts.vectors > 0)
		side->method->build(side, input);
	end_input(input);

	edit = store_edit_meta(&side->store);
	edit.meta->fitted = input->counts.vectors + input->counts.zeroes;
	store_commit(edit);
}

/*
 * Insert all that was added, row by row, into an index that is fitted already, and end the input.
 */
void
input_insert(BuildInput *input, SideIndex *side)
{
	MemoryContext context = CHILD_CONTEXT("pushidx insert");
	Vector vector = {input->counts.dims};
	ItemPointerData tid;

	start_reading(input, side);
	progress_enter_phase(PHASE_STORING, input->counts.vectors);
	for (int64 done = 1; (vector.values = input_next(input, &tid)) != NULL; done++)
	{
		MemoryContext caller = MemoryContextSwitchTo(context);

		side_insert(side, &tid, &vector, &input->keys);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
		progress_report(done);
	}
	end_input(input);
}
