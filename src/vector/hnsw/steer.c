/*
 * steer.c
 *	  Searching a level of the graph by the nodes' sketches.
 *
 * A search scores some twenty nodes for each one that it follows, and spends its time waiting for
 * them to come from memory.  Here the twenty are only guessed at, from their sketches.  A node
 * itself is read when it is followed, and is then given its true score, so the result is in the
 * same order as that of any other search.
 *
 * The work on three nodes overlaps.  While the links of one are guessed at, the sketches of the
 * next one's links are on their way from memory, and so is the node that is likely to come third.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/memutils.h"

#include "vector/hnsw/steer.h"
#include "vector/index/sketches.h"

/* The time to keep a search's leads in order grows as the square of its width. */
#define MAX_STEERED_WIDTH 4096

/* A search guesses at about this many nodes for each that it keeps. */
#define GUESSES_PER_WIDTH 16
#define MIN_SEEN 256

/* It follows one node at a time until it has followed this many, and is near its goal. */
#define OVERLAP_FROM 4

/* A narrower search cannot tell whether its guesses were good enough. */
#define MIN_JUDGED_WIDTH 8

/*
 * A node in the running.  From the top, it has 31 bits of its guess, its slot, and a bit that says
 * whether it has been followed.  So leads compare as their guesses do.
 */
typedef uint64 Lead;

#define FOLLOWED 1
#define SLOT_SHIFT 1
#define GUESS_SHIFT 33
#define SIGN_BIT (UINT64CONST(1) << 63)

struct Steering
{
	SketchTarget target;
	Lead *leads; /* the best so far, in order */
	int count;
	int width;
	int next; /* the leads before this one have been followed */

	/*
	 * Recently seen slots, by their hash.  One that has been forgotten is guessed at again, which
	 * gives the same lead as before.
	 */
	uint32 *seen;
	int seen_bits;

	double errors; /* the sum of the squared errors of the guesses at the nodes in the beam */
	SketchBatch batches[2];
};

StaticAssertDecl(MAX_LINKS <= MAX_SKETCH_BATCH, "a node's links must fit in one batch");

static inline Lead
make_lead(double guess, uint32 slot)
{
	uint64 bits;

	memcpy(&bits, &guess, sizeof(bits));
	bits ^= (uint64) ((int64) bits >> 63) | SIGN_BIT;
	return bits >> GUESS_SHIFT << GUESS_SHIFT | (uint64) slot << SLOT_SHIFT;
}

static inline uint32
lead_slot(Lead lead)
{
	return (uint32) (lead >> SLOT_SHIFT);
}

static inline double
lead_guess(Lead lead)
{
	uint64 bits = lead ^ ((uint64) ((int64) ~lead >> 63) | SIGN_BIT);
	double guess;

	memcpy(&guess, &bits, sizeof(guess));
	return guess;
}

static int
choose_seen_bits(int width)
{
	return (int) pg_ceil_log2_32(Max(width * GUESSES_PER_WIDTH, MIN_SEEN));
}

/* Make the graph's workspace for steering, which lasts as long as the graph does. */
static Steering *
make_steering(Graph *graph)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(graph));
	Steering *steering = palloc(sizeof(Steering));

	steering->target = sketches_make_target(graph->side);
	steering->leads = palloc((graph->widest_beam + 1) * sizeof(Lead));
	steering->seen = palloc(sizeof(uint32) << choose_seen_bits(graph->widest_beam));
	MemoryContextSwitchTo(caller);
	return steering;
}

/*
 * Put a lead in its place, unless it is there already.  If there are too many, the last drops out.
 */
static inline void
add_lead(Steering *steering, Lead lead)
{
	Lead *place = steering->leads;
	Lead *end = place + steering->count;

	/*
	 * This search has no branch for the CPU to mispredict.  There is room for one more at the end.
	 */
	*end = PG_UINT64_MAX;
	for (int left = steering->count + 1; left > 1; left -= left / 2)
		place += place[left / 2 - 1] < lead ? left / 2 : 0;
	if ((*place & ~(Lead) FOLLOWED) == lead)
		return;
	memmove(place + 1, place, (end - place) * sizeof(Lead));
	*place = lead;
	steering->count += steering->count < steering->width;
	steering->next = Min(steering->next, (int) (place - steering->leads));
}

/* Guess at the nodes of a batch that has been fetched, and keep the good ones as leads. */
static void
take_batch(Graph *graph, SketchBatch *batch)
{
	Steering *steering = graph->steering;
	Lead limit =
		steering->count < steering->width ? PG_UINT64_MAX : steering->leads[steering->count - 1];
	Lead good[MAX_SKETCH_BATCH];
	int count = 0;

	sketches_guess(graph->side, &steering->target, batch);
	for (int i = 0; i < batch->count; i++)
	{
		good[count] = make_lead(batch->guesses[i], batch->slots[i]);
		count += good[count] < limit;
	}
	for (int i = 0; i < count; i++)
		add_lead(steering, good[i]);
	if (graph->trail != NULL)
	{
		Scored *met = trail_extend(&graph->trail->met, batch->count);

		for (int i = 0; i < batch->count; i++)
			met[i] = (Scored){batch->guesses[i], batch->slots[i]};
	}
	batch->count = 0;
}

/* Return the first lead from this one on that has not been followed, or the count of leads. */
static inline int
find_unfollowed(const Steering *steering, int from)
{
	while (from < steering->count && (steering->leads[from] & FOLLOWED))
		from++;
	return from;
}

static inline uint32 *
seen_cell(uint32 *seen, int bits, uint32 slot)
{
	return &seen[slot * 0x9E3779B1 >> (32 - bits)];
}

/* Put those of a node's links that have not been seen in a batch, and start to fetch it. */
static void
fetch_links(Graph *graph, const Links *links, SketchBatch *batch)
{
	uint32 *seen = graph->steering->seen;
	int bits = graph->steering->seen_bits;
	int count = 0;

	for (uint32 i = 0; i < links->count; i++)
	{
		uint32 slot = links->slots[i];
		uint32 *cell = seen_cell(seen, bits, slot);

		batch->slots[count] = slot;
		count += *cell != slot;
		*cell = slot;
	}
	batch->count = count;
	sketches_fetch(graph->side, batch);
}

/*
 * Follow the best lead that is left: offer its node to the beam, and if "onward" fetch its links.
 * Returns false if there is no such lead.
 */
static bool
follow_next(Graph *graph, LocalCode *local, int level, bool onward, SketchBatch *batch)
{
	Steering *steering = graph->steering;
	Links links;
	double score;
	Lead lead;
	int ahead;

	if ((steering->next = find_unfollowed(steering, steering->next)) >= steering->count)
		return false;
	lead = steering->leads[steering->next];
	steering->leads[steering->next++] |= FOLLOWED;
	if ((ahead = find_unfollowed(steering, steering->next)) < steering->count)
		store_prefetch_whole(&graph->side->store, AREA_NODES, lead_slot(steering->leads[ahead]));

	if (!graph_visit(graph, local, lead_slot(lead), level, &score, &links) ||
		score == graph->side->trial.hidden)
		return true;
	if (onward)
		fetch_links(graph, &links, batch);
	if (onward && graph->trail != NULL)
		*trail_extend(&graph->trail->followed, 1) = (Scored){score, lead_slot(lead)};
	if (shortlist_admits(&graph->beam, score))
	{
		double error = lead_guess(lead) - score;

		shortlist_add(&graph->beam, score, lead_slot(lead));
		steering->errors += error * error;
	}
	return true;
}

/* Empty the leads and the seen slots, for a search as wide as the beam. */
static void
clear_leads(Graph *graph)
{
	Steering *steering = graph->steering;

	steering->width = graph->beam.capacity;
	steering->count = steering->next = 0;
	steering->batches[0].count = steering->batches[1].count = 0;
	steering->seen_bits = choose_seen_bits(steering->width);
	memset(steering->seen, 0xFF, sizeof(uint32) << steering->seen_bits);
}

/* Follow all the leads, and those of the first batch.  The result is as for steer_search(). */
static bool
follow_leads(Graph *graph, LocalCode *local, int level)
{
	Steering *steering = graph->steering;
	Shortlist *beam = &graph->beam;
	SketchBatch *ready = &steering->batches[0];
	SketchBatch *coming = &steering->batches[1];
	double spread;

	for (int followed = 0;; followed++)
	{
		bool onward = followed < graph->max_followed || steering->count < steering->width;
		SketchBatch *emptied = ready;

		if (followed < OVERLAP_FROM || steering->width < MIN_JUDGED_WIDTH)
			take_batch(graph, ready);
		if (!follow_next(graph, local, level, onward, coming) && ready->count == 0)
			break;
		take_batch(graph, ready);
		ready = coming;
		coming = emptied;
		CHECK_FOR_INTERRUPTS();
	}
	shortlist_sort(beam);

	if (beam->count < MIN_JUDGED_WIDTH)
		return beam->count > 0;
	spread = beam->items[beam->count * 3 / 4].score - beam->items[beam->count / 4].score;
	return spread * spread * beam->count > steering->errors;
}

/*
 * Search a level from a node, and leave what was found in the graph's beam, nearest first.  The
 * beam is empty, and its capacity is the width of the search.
 *
 * Returns false if the errors of the guesses were as large as the differences within the beam, as
 * they are in a tight cluster.  It is then mere chance which nodes were found.  Returns false too,
 * with the beam still empty, if the graph's searches are too wide to be steered.
 */
bool
steer_search(Graph *graph, LocalCode *local, uint32 start, int level)
{
	Steering *steering = graph->steering;
	Links first;

	if (graph->widest_beam > MAX_STEERED_WIDTH)
		return false;
	if (steering == NULL)
		steering = graph->steering = make_steering(graph);
	clear_leads(graph);
	steering->errors = 0;
	sketches_aim(graph->side, local_metric(graph->side, local), &local->code, &steering->target);
	first.count = 1;
	first.slots[0] = start;
	fetch_links(graph, &first, &steering->batches[0]);
	return follow_leads(graph, local, level);
}

/*
 * Like steer_search(), but go on from the graph's trail, which has followed these nodes.  The beam
 * has been widened, and holds the best of them.
 */
bool
steer_widen(Graph *graph, LocalCode *local, const SlotSet *followed)
{
	Steering *steering = graph->steering;
	Shortlist *beam = &graph->beam;
	Shortlist met = trail_items(&graph->trail->met);

	if (beam->capacity > MAX_STEERED_WIDTH)
	{
		shortlist_sort(beam);
		return false;
	}
	steering->leads = repalloc(steering->leads, (beam->capacity + 1) * sizeof(Lead));
	steering->seen = repalloc(steering->seen, sizeof(uint32) << choose_seen_bits(beam->capacity));
	clear_leads(graph);

	/* The later leads tend to be the better ones. */
	for (int i = met.count - 1; i >= 0; i--)
	{
		Lead lead = make_lead(met.items[i].score, met.items[i].slot);

		*seen_cell(steering->seen, steering->seen_bits, met.items[i].slot) = met.items[i].slot;
		if (steering->count < steering->width || lead < steering->leads[steering->count - 1])
			add_lead(steering, lead);
	}
	for (int i = 0; i < steering->count; i++)
		if (slot_set_contains(followed, lead_slot(steering->leads[i])))
			steering->leads[i] |= FOLLOWED;
	return follow_leads(graph, local, 0);
}
