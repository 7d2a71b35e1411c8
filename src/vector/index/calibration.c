/*
 * calibration.c
 *	  Measuring how much effort a search of an index needs, and choosing the effort from that.
 */
#include "postgres.h"

#include "common/pg_prng.h"

#include "base/compat.h"
#include "base/local.h"
#include "base/settings.h"
#include "vector/index/calibration.h"
#include "vector/index/census.h"
#include "vector/index/node.h"

/* Searches are tried for these numbers of rows. */
#define FEW_ROWS 10
#define MANY_ROWS 100

/* The usual effort covers most of an index that has fewer vectors than this. */
#define MIN_VECTORS 128

/* One vector in this many is a query, within these limits. */
#define VECTORS_PER_QUERY 64
#define MIN_QUERIES 32
#define MAX_QUERIES 96

/* Curves that are worth fewer queries than this are not used. */
#define MIN_TRUSTED_QUERIES 20

/* A search for many rows is dear but tells more, so only half of the queries try it, up to this. */
#define MAX_LONG_QUERIES 16

/* No greater effort is tried once the share of misses is this small. */
#define NEGLIGIBLE_MISSES 0.004

/* Real queries are harder than an index's own vectors, so allow only this part of the misses. */
#define MARGIN 0.75

/*
 * If vectors come in small families, such as the parts of a document, each finds its first few
 * neighbours far more easily than a real query would.  The search for many rows is not so misled,
 * and is taken to need at most this many times the effort.
 */
#define MAX_MANY_TO_FEW 4

/* VACUUM and ANALYZE calibrate again after this much change. */
#define VACUUM_CHANGE 0.25

/*
 * An inserter adds a few queries to the curves: more while they are compared with no more than
 * STEP_BYTES of nodes in all, and none if the index is so large that reading it would take long.
 */
#define MIN_STEP_QUERIES 8
#define MAX_STEP_QUERIES 32
#define STEP_BYTES ((uint64) 64 << 20)
#define MAX_INSERTER_BYTES ((uint64) 96 << 20)

/* One of the index's vectors as a query. */
typedef struct Sample
{
	Target target;
	LocalCode local;   /* the target's code */
	double own_score;  /* with the node that it came from */
	Shortlist nearest; /* its true neighbours */
	double missed;	   /* the share of them, at the last effort that was tried */
} Sample;

/* One calibration in progress. */
typedef struct Sampling
{
	pg_prng_state random;
	uint32 vectors; /* that have been seen */
	uint32 slots[MAX_QUERIES];
	int nsamples;
	int nlong;	   /* the first so many samples are tried with MANY_ROWS too */
	double weight; /* of these samples in the curves; the rest goes to the earlier curves */
	Sample samples[MAX_QUERIES];
} Sampling;

/* Keep Sampling.slots a uniform sample, in random order, of the nodes that have rows. */
static bool
draw_node(SideIndex *side, uint32 slot, const void *data, void *arg)
{
	Sampling *sampling = arg;
	uint64 place;

	if (!node_has_row(data))
		return true;
	place = pg_prng_uint64_range(&sampling->random, 0, sampling->vectors);
	if (sampling->vectors < MAX_QUERIES)
		sampling->slots[sampling->vectors] = sampling->slots[place];
	if (place < MAX_QUERIES)
		sampling->slots[place] = slot;
	sampling->vectors++;
	return true;
}

/* Make a sample of a node, unless rounding has made its vector one that cannot be a query. */
static void
add_sample(SideIndex *side, Sampling *sampling, uint32 slot)
{
	int rows = sampling->nsamples < sampling->nlong ? MANY_ROWS : FEW_ROWS;
	Sample *sample = &sampling->samples[sampling->nsamples];
	Vector vector = {side->space.dims};
	float *values = palloc(vector.dims * sizeof(float));
	Entry *entry = entry_make(side);

	entry_load(side, entry, slot);
	code_decode(&side->space, &entry->code, values);
	vector.values = values;
	if (!isfinite(distance_dot(values, values, vector.dims)) || side_is_odd(side, vector))
		return;

	sample->target.code = code_make(side);
	code_encode_target(&side->space, values, &sample->target);
	sample->local = (LocalCode){sample->target.code, NO_SLOT};
	sample->own_score = node_score(side, &sample->local, &entry->code, NO_SLOT);
	sample->nearest = (Shortlist){palloc(rows * sizeof(Scored)), 0, rows};
	sampling->nsamples++;
}

/* Offer a node to every sample as a true neighbour.  One pass over the index serves them all. */
static bool
offer_node(SideIndex *side, uint32 slot, const void *data, void *arg)
{
	Sampling *sampling = arg;
	Code code = node_code(side, data);

	if (!node_has_row(data))
		return true;
	for (int i = 0; i < sampling->nsamples; i++)
	{
		Sample *sample = &sampling->samples[i];
		double score = node_score(side, &sample->local, &code, slot);

		if (score != sample->own_score && shortlist_admits(&sample->nearest, score))
			shortlist_add(&sample->nearest, score, slot);
	}
	return true;
}

/* Search for a sample's neighbours, and return the share that is missed.  A tie is no miss. */
static double
try_sample(SideIndex *side, const Sample *sample, int rows, int effort)
{
	int wanted = Min(rows, sample->nearest.count);
	int missed = wanted;
	int count;
	Scored *found;

	if (wanted == 0)
		return 0;
	side->trial = (Trial){effort, sample->own_score};
	count = Max(side->method->min_width(side, rows), rows);
	found = palloc(count * sizeof(Scored));
	count = side->method->search(side, &sample->target, rows, count, found, &(void *){NULL});
	side->trial = NO_TRIAL;

	for (int i = 0;
		 i < count && missed > 0 && found[i].score <= sample->nearest.items[wanted - 1].score; i++)
	{
		SideNode node = node_read(side, found[i].slot);

		missed -= node_has_row(&node) && found[i].score != sample->own_score;
	}
	return (double) missed / wanted;
}

/*
 * Return the mean share of misses at some effort, raised by its standard error.  A sample that
 * missed nothing at a lesser effort is not tried again.
 */
static double
try_effort(SideIndex *side, Sampling *sampling, int count, int rows, int effort)
{
	MemoryContext context = CHILD_CONTEXT("pushidx trial");
	MemoryContext caller = MemoryContextSwitchTo(context);
	double mean = 0;
	double squares = 0;

	for (Sample *sample = sampling->samples; sample < sampling->samples + count; sample++)
	{
		if (sample->missed > 0)
			sample->missed = try_sample(side, sample, rows, effort);
		mean += sample->missed / count;
		squares += sample->missed * sample->missed / count;
		MemoryContextReset(context);
		compat_vacuum_delay();
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	return Min(mean + sqrt(Max(squares - mean * mean, 0) * sampling->weight / count), 1);
}

/* Return a curve's share of misses at its last point that does not exceed an effort. */
static double
misses_at(const CurvePoint *curve, int effort)
{
	int i = 0;

	while (i + 1 < CURVE_POINTS && curve[i + 1].effort > 0 && curve[i + 1].effort <= effort)
		i++;
	return (double) curve[i].misses / PG_UINT16_MAX;
}

/*
 * Fill in a curve from the samples and an earlier curve, doubling the effort until more would be
 * useless or dearer than a sweep.
 */
static void
measure_curve(SideIndex *side, Sampling *sampling, int rows, const CurvePoint *earlier,
			  CurvePoint *curve)
{
	Efforts efforts = side->method->efforts(side, rows);
	int count = rows == MANY_ROWS ? Min(sampling->nlong, sampling->nsamples) : sampling->nsamples;

	for (int i = 0; i < count; i++)
		sampling->samples[i].missed = 1;
	for (int i = 0; i < CURVE_POINTS; i++)
	{
		int effort = Min(efforts.least << i, efforts.most);
		double missed = sampling->weight * try_effort(side, sampling, count, rows, effort) +
						(1 - sampling->weight) * misses_at(earlier, effort);

		curve[i] = (CurvePoint){effort, (uint16) rint(missed * PG_UINT16_MAX)};
		if (missed <= NEGLIGIBLE_MISSES || effort == efforts.most)
			break;
	}
}

/* Is the index one that can be searched other than by a sweep? */
static bool
is_approximate(const SideIndex *side)
{
	return side->space.dims > 0 && side->method->efforts != NULL &&
		   side->method->efforts(side, FEW_ROWS).most > 0;
}

/* Return how many queries the curves of an index with this many vectors should rest on. */
static int
queries_needed(uint32 vectors)
{
	return Min(Max(vectors / VECTORS_PER_QUERY, MIN_QUERIES), MAX_QUERIES);
}

/* Draw up to this many samples, and find their true neighbours. */
static Sampling *
draw_samples(SideIndex *side, int most, uint64 seed)
{
	Sampling *sampling = palloc0(sizeof(Sampling));
	int count;

	pg_prng_seed(&sampling->random, seed);
	side_walk(side, AREA_NODES, 0, 1, draw_node, sampling);
	count = sampling->vectors >= MIN_VECTORS ? Min(queries_needed(sampling->vectors), most) : 0;
	sampling->nlong = Min((count + 1) / 2, MAX_LONG_QUERIES);
	for (int i = 0; i < count; i++)
		add_sample(side, sampling, sampling->slots[i]);
	if (sampling->nsamples > 0)
		side_walk(side, AREA_NODES, 0, side->store.areas[AREA_NODES].slot_size, offer_node,
				  sampling);
	for (int i = 0; i < sampling->nsamples; i++)
		shortlist_sort(&sampling->samples[i].nearest);
	return sampling;
}

/* Try up to this many queries, and store their mean with an earlier calibration. */
static void
add_queries(SideIndex *side, const Calibration *earlier, int most)
{
	MemoryContext context = CHILD_CONTEXT("pushidx calibration");
	MemoryContext caller = MemoryContextSwitchTo(context);
	uint32 capacity = side->store.areas[AREA_NODES].capacity;
	Sampling *sampling = draw_samples(side, most, side->space.seed + earlier->attempted);
	Calibration result = {earlier->removed, capacity, sampling->vectors, capacity};
	PageEdit edit;

	if (sampling->nsamples > 0)
	{
		result.queries = earlier->queries + (float) sampling->nsamples;
		sampling->weight = sampling->nsamples / (double) result.queries;
		result.capacity -= (uint32) ((1 - sampling->weight) * (capacity - earlier->capacity));

		/* The searches come back to the same pages, which VACUUM's small ring would lose. */
		side->store.strategy = NULL;
		measure_curve(side, sampling, FEW_ROWS, earlier->few_rows, result.few_rows);
		measure_curve(side, sampling, MANY_ROWS, earlier->many_rows, result.many_rows);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);

	edit = side_edit_notes(side);
	((Notes *) edit.data)->calibration = side->notes.calibration = result;
	store_commit(edit);
}

/* Calibrate the index afresh, and store the result.  Writers may go on meanwhile. */
void
calibration_measure(SideIndex *side)
{
	store_refresh(&side->store);
	if (is_approximate(side))
		add_queries(side, &(Calibration){.removed = side->store.meta.removed}, MAX_QUERIES);
}

/*
 * Keep the curves up with a load that autovacuum cannot see yet, without holding one insert up for
 * long.  Queries lose their worth as the index grows, and whoever finds that it has grown makes up
 * for the loss with a few new ones.
 *
 * The attempt is recorded first, so that only one inserter makes it, and so that a statement that
 * is cancelled here does not leave the same wait to the next.
 */
void
calibration_after_insert(SideIndex *side)
{
	const AreaMap *nodes = &side->store.areas[AREA_NODES];
	Calibration earlier = side->notes.calibration;
	uint64 bytes = (uint64) nodes->capacity * nodes->slot_size;
	double kept;
	double lacking;
	Calibration *stored;
	PageEdit edit;

	if (nodes->capacity <= earlier.attempted || nodes->capacity < MIN_VECTORS ||
		bytes > MAX_INSERTER_BYTES || !is_approximate(side))
		return;
	kept = (double) earlier.attempted / nodes->capacity;
	earlier.queries *= (float) (kept * kept);
	lacking = (double) queries_needed(nodes->capacity) - earlier.queries;
	if (lacking < MIN_STEP_QUERIES)
		return;

	edit = side_edit_notes(side);
	stored = &((Notes *) edit.data)->calibration;
	if (stored->attempted != earlier.attempted)
	{
		store_cancel(edit);
		return;
	}
	stored->attempted = earlier.attempted = nodes->capacity;
	stored->queries = earlier.queries;
	store_commit(edit);
	add_queries(
		side, &earlier,
		Min((int) lacking, (int) Min(Max(STEP_BYTES / bytes, MIN_STEP_QUERIES), MAX_STEP_QUERIES)));
}

/*
 * Calibrate again if enough has changed.  Inserts into free slots do not show in the capacity, so
 * the vectors are counted if many slots were free.
 */
void
calibration_after_vacuum(SideIndex *side)
{
	const Calibration *last = &side->notes.calibration;
	double change = last->vectors * VACUUM_CHANGE;

	if (!is_approximate(side))
		return;
	if ((last->vectors >= MIN_VECTORS && last->queries < MIN_TRUSTED_QUERIES) ||
		(double) side->store.areas[AREA_NODES].capacity - last->capacity > change ||
		(double) (side->store.meta.removed - last->removed) > change ||
		(last->capacity / 2 > last->vectors &&
		 (double) side_count_vectors(side) - last->vectors > change))
		calibration_measure(side);
}

/*
 * Return the effort at which a curve comes down to a share of misses, or "never" if it does not.
 * Between two points, a straight line errs on the safe side, as misses fall fastest at first.
 */
static double
read_curve(const CurvePoint *curve, double share, double never)
{
	double allowed = share * PG_UINT16_MAX;

	for (int i = 0; i < CURVE_POINTS && curve[i].effort > 0; i++)
	{
		if (curve[i].misses <= allowed)
			return i == 0 ? curve[i].effort
						  : curve[i].effort - (curve[i].effort - curve[i - 1].effort) *
												  (allowed - curve[i].misses) /
												  (curve[i - 1].misses - curve[i].misses);
	}
	return never;
}

/* Return the effort that the last calibration suggests, for the index's present size. */
static double
measured_effort(const SideIndex *side, int64 wanted, double misses, double never)
{
	const Calibration *last = &side->notes.calibration;
	double few = read_curve(last->few_rows, misses, never);
	double many = Max(read_curve(last->many_rows, misses, never), few);
	double decades = log10((double) Max(wanted, FEW_ROWS) / FEW_ROWS);
	double growth = (double) side->store.areas[AREA_NODES].capacity / Max(last->capacity, 1);

	if (many < never)
		few = Max(few, many / MAX_MANY_TO_FEW);
	return few * pow(many / few, decades) * sqrt(Max(growth, 1));
}

/*
 * Return the effort with which a search for this many rows reaches pushidx.target_recall, or zero
 * if it takes a sweep.
 *
 * An index's own vectors can be far easier to search for than the queries that it gets.  So however
 * well they did, the effort is at least the method's usual one, scaled to the target.
 */
int
calibration_effort(const SideIndex *side, int64 wanted)
{
	Efforts efforts = side->method->efforts(side, wanted);
	double misses = 1 - setting_target_recall;
	double effort = 0;
	double usual;

	if (misses <= 0)
		return 0;
	if (side->notes.calibration.queries >= MIN_TRUSTED_QUERIES)
		effort = measured_effort(side, wanted, misses * MARGIN, 2.0 * efforts.most);
	if (effort > efforts.most)
		return 0;
	usual = rint(efforts.usual * sqrt((1 - DEFAULT_TARGET_RECALL) / misses));
	return (int) Min(Max(ceil(effort), Max(usual, 1)), efforts.most);
}
