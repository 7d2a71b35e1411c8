/*
 * ivf.c
 *	  The ivf method: filling its lists, and emptying them.
 *
 * Outside a build, whoever changes a list holds its LOCK_INDEX_LIST.  A node is written before its
 * block says that its position is taken.  A node that has lost its row is not freed: its position
 * is given up, and the next insert there writes over it.
 */
#include "postgres.h"

#include <float.h>

#include "port/pg_bitutils.h"

#include "base/compat.h"
#include "base/fault.h"
#include "vector/index/input.h"
#include "vector/index/progress.h"
#include "vector/index/vacuum.h"
#include "vector/ivf/ivf.h"

#define ALL_MEMBERS PG_UINT32_MAX

/*
 * The profile "fast" makes up to this many times as many lists.  But a list's last block costs as
 * much to scan as a full one, so it adds lists only while they average this many vectors.
 */
#define FAST_LISTS_FACTOR 3
#define FAST_LIST_SIZE (4 * BLOCK_VECTORS)

/* The nearest list that has been found for a new vector. */
typedef struct ListChoice
{
	const Code *code;
	double score;
	uint32 list;
} ListChoice;

/* Size the lists and the blocks. ivf keeps nothing of its own in a node. */
static Size
lay_out(SideIndex *side)
{
	Size width = side->space.width;

	store_set_slot_size(&side->store, AREA_LISTS, sizeof(IvfList) + 2 * width);
	store_set_slot_size(&side->store, AREA_BLOCKS,
						sizeof(IvfBlock) + sizeof(SignBlock) + signs_size(width));
	return 0;
}

ListWriter *
ivf_make_writer(SideIndex *side)
{
	ListWriter *writer = palloc(sizeof(ListWriter));

	*writer = (ListWriter){side, palloc0(side->store.areas[AREA_LISTS].slot_size),
						   palloc0(side->store.areas[AREA_BLOCKS].slot_size),
						   palloc(2 * (Size) side->space.width * sizeof(double))};
	return writer;
}

/* Make an empty block for a list, not yet in its chain, and return its number. */
static uint32
add_block(SideIndex *side, uint32 list)
{
	Store *store = &side->store;
	uint32 number;
	PageEdit edit;

	while (!store_claim(store, AREA_BLOCKS, &number, &edit))
		store_reserve(store, AREA_BLOCKS, (uint64) store->areas[AREA_BLOCKS].capacity + 1);
	*(IvfBlock *) edit.data = (IvfBlock){.in_use = true, .list = list, .next = NO_SLOT};
	store_commit(edit);
	return number;
}

/* Record the block at which inserters should begin to look for room in a list. */
static void
set_fill(Store *store, uint32 list, uint32 block)
{
	PageEdit edit = store_edit(store, AREA_LISTS, list);

	((IvfList *) edit.data)->fill = block;
	store_commit(edit);
}

/*
 * Return the first block from "fill" on that has a position free, appending a block to the list if
 * none has.
 */
static uint32
find_room(SideIndex *side, uint32 list, uint32 fill)
{
	Store *store = &side->store;
	uint32 number = fill;
	IvfBlock head;

	for (uint32 steps = 0; (head = ivf_read_head(store, number)).members == ALL_MEMBERS; steps++)
	{
		ivf_require_end(side, list, number, steps);
		if (head.next == NO_SLOT)
		{
			PageEdit edit;

			head.next = add_block(side, list);
			fault_point("insert_block");
			edit = store_edit(store, AREA_BLOCKS, number);
			((IvfBlock *) edit.data)->next = head.next;
			store_commit(edit);
		}
		number = head.next;
	}
	if (number != fill)
		set_fill(store, list, number);
	return number;
}

/* Widen the radius of the list that the writer has read, so that it takes in a new member. */
static void
widen_radius(ListWriter *writer, uint32 list, const Code *member)
{
	SideIndex *side = writer->side;
	Code centroid = ivf_centroid(side, writer->list);
	double score = code_score(METRIC_L2, side->space.width, member, &centroid);
	float radius = (float) Min(sqrt(Max(score, 0)), FLT_MAX);
	PageEdit edit;

	if (radius <= writer->list->radius)
		return;
	edit = store_edit(&side->store, AREA_LISTS, list);
	((IvfList *) edit.data)->radius = radius;
	store_commit(edit);
}

/*
 * Store a vector in a list.  The caller holds the list's LOCK_INDEX_LIST, or is building the index.
 */
void
ivf_add_entry(ListWriter *writer, uint32 list, const Entry *entry)
{
	SideIndex *side = writer->side;
	Store *store = &side->store;
	uint32 number;
	int position;
	Code centroid;

	store_read(store, AREA_LISTS, list, 0, writer->list, store->areas[AREA_LISTS].slot_size);
	if (!writer->list->in_use)
		side_report_damage(side, AREA_LISTS, list, "List %u has no centroid.", list);
	centroid = ivf_centroid(side, writer->list);
	if (writer->list->has_radius)
		widen_radius(writer, list, &entry->code);
	number = find_room(side, list, writer->list->fill);
	node_reserve(side, ((uint64) number + 1) * BLOCK_VECTORS);

	store_read(store, AREA_BLOCKS, number, 0, writer->block, store->areas[AREA_BLOCKS].slot_size);
	position = pg_rightmost_one_pos32(~writer->block->members);
	node_write(side, number * BLOCK_VECTORS + position, entry);
	fault_point("insert_node");

	writer->block->members |= 1U << position;
	signs_encode(&side->space, &entry->code, &centroid, writer->work,
				 (SignBlock *) (writer->block + 1), position);
	store_write(store, AREA_BLOCKS, number, writer->block);
}

/* Call "visit" for each list, in order to compare its centroid. */
void
ivf_walk_lists(SideIndex *side, SlotVisitor visit, void *arg)
{
	side_walk(side, AREA_LISTS, 0, sizeof(IvfList) + side->space.width, visit, arg);
	side->comparisons += side->store.meta.lists;
}

/* Make a list the choice if its centroid is the nearest so far. */
static bool
consider_list(SideIndex *side, uint32 slot, const void *data, void *arg)
{
	ListChoice *choice = arg;
	Code centroid = ivf_centroid(side, data);
	double score = ivf_separation(side->space.width, choice->code, &centroid);

	if (score < choice->score)
		*choice = (ListChoice){choice->code, score, slot};
	return true;
}

/* ivf's SideMethod.insert.  The nearest centroid is chosen by L2, whatever the index's metric. */
static void
insert(SideIndex *side, Entry *entry, const float *vector)
{
	ListChoice choice = {&entry->whole, INFINITY};
	ListWriter *writer;

	if (side->store.meta.lists == 0)
	{
		(void) node_add(side, entry);
		return;
	}
	writer = ivf_make_writer(side);
	ivf_walk_lists(side, consider_list, &choice);
	store_lock(side->store.file, LOCK_INDEX_LIST, choice.list, ExclusiveLock);
	ivf_add_entry(writer, choice.list, entry);
	store_unlock(side->store.file, LOCK_INDEX_LIST, choice.list, ExclusiveLock);
}

/* For a build: make room for this many lists and vectors.  The caller must then add each list. */
void
ivf_reserve(SideIndex *side, uint32 lists, int64 vectors)
{
	uint64 blocks = vectors / BLOCK_VECTORS + lists;
	PageEdit edit;

	store_reserve(&side->store, AREA_LISTS, lists);
	store_reserve(&side->store, AREA_BLOCKS, blocks);
	node_reserve(side, blocks * BLOCK_VECTORS);
	edit = store_edit_meta(&side->store);
	edit.meta->lists = side->store.meta.lists = lists;
	store_commit(edit);
}

/* For a build: write a list, with its centroid and one empty block. */
void
ivf_add_list(ListWriter *writer, uint32 list, const Code *centroid)
{
	SideIndex *side = writer->side;
	Code stored = ivf_centroid(side, writer->list);
	uint32 block = add_block(side, list);

	*writer->list = (IvfList){
		true,		   side->space.metric == METRIC_IP, {0}, 0, block, block, centroid->coarse,
		centroid->fine};
	memcpy(stored.high, centroid->high, side->space.width);
	memcpy(stored.low, centroid->low, side->space.width);
	store_write(&side->store, AREA_LISTS, list, writer->list);
}

/* Return how many lists to fit to so many vectors: by default, their square root. */
static int
choose_lists(const Meta *meta, int64 vectors)
{
	int64 lists = (int64) (sqrt((double) vectors) + 0.5);

	if (meta->lists_asked > 0)
		return (int) Min(meta->lists_asked, vectors);
	if (meta->profile == PROFILE_FAST)
		lists = Max(lists, Min(FAST_LISTS_FACTOR * lists, vectors / (int64) FAST_LIST_SIZE));
	return (int) Min(lists, MAX_LISTS);
}

/*
 * Fit centroids, and store each vector in the list of the nearest.  With no live vector, the index
 * stays unfitted.
 */
static void
build(SideIndex *side, BuildInput *input)
{
	ListWriter *writer = ivf_make_writer(side);
	Entry *entry = entry_make(side);
	Centroids centroids;
	const float *vector;
	ItemPointerData tid;

	if (input->counts.live == 0)
	{
		exact_method.build(side, input);
		return;
	}
	centroids = ivf_fit(side, input, choose_lists(&side->store.meta, input->counts.live));

	ivf_reserve(side, centroids.count, input->counts.vectors);
	for (int list = 0; list < centroids.count; list++)
		ivf_add_list(writer, list, &centroids.codes[list]);

	progress_enter_phase(PHASE_STORING, input->counts.vectors);
	input_rewind(input, true);
	for (int64 done = 1; (vector = input_next(input, &tid)) != NULL; done++)
	{
		entry_fill(side, entry, &tid, vector, &input->keys);
		ivf_add_entry(writer, ivf_nearest(side, &centroids, &entry->whole), entry);
		progress_report(done);
	}
}

/*
 * Give up the positions of a block's nodes that have no row.  Returns true if the block has room.
 * The caller holds the list's lock.
 */
static bool
reclaim_block(SideIndex *side, uint32 number, uint32 members)
{
	uint32 kept = members;

	for (int i = 0; i < BLOCK_VECTORS; i++)
	{
		uint32 slot = number * BLOCK_VECTORS + i;
		SideNode node;

		if (!(members & 1U << i))
			continue;
		node = node_read(side, slot);
		if (!node_has_row(&node))
			kept &= ~(1U << i);
	}
	if (kept != members)
	{
		PageEdit edit = store_edit(&side->store, AREA_BLOCKS, number);

		((IvfBlock *) edit.data)->members = kept;
		store_commit(edit);
		fault_point("vacuum_free");
	}
	return kept != ALL_MEMBERS;
}

/*
 * Reclaim each block of a list, and point inserters at the first that has room.  The list's lock is
 * taken for one block at a time.
 */
static void
reclaim_list(SideIndex *side, uint32 list)
{
	Store *store = &side->store;
	bool found_room = false;
	IvfList stored;
	uint32 number;

	store_read(store, AREA_LISTS, list, 0, &stored, sizeof(stored));
	number = stored.head;
	for (uint32 steps = 0; number != NO_SLOT; steps++)
	{
		IvfBlock head;

		ivf_require_end(side, list, number, steps);
		compat_vacuum_delay();

		store_lock(store->file, LOCK_INDEX_LIST, list, ExclusiveLock);
		head = ivf_read_head(store, number);
		if (reclaim_block(side, number, head.members) && !found_room)
		{
			found_room = true;
			if (number != stored.fill)
				set_fill(store, list, number);
		}
		store_unlock(store->file, LOCK_INDEX_LIST, list, ExclusiveLock);
		number = head.next;
	}
}

static void
reclaim(SideIndex *side)
{
	if (side->store.meta.lists == 0)
		side_reclaim_slots(side);
	for (uint32 list = 0; list < side->store.meta.lists; list++)
		reclaim_list(side, list);
}

/* Return the list that a node is in, or -1 unless this is a fitted ivf index. */
int
ivf_list_of(SideIndex *side, uint32 slot)
{
	if (side->method != &ivf_method || side->store.meta.lists == 0)
		return -1;
	return (int) ivf_read_head(&side->store, slot / BLOCK_VECTORS).list;
}

/*
 * ivf's SideMethod.has_twin.  Equal vectors go to the same list, and get the same weight beside
 * their signs, so only the codes of those that have that weight are compared.
 */
static bool
has_twin(SideIndex *side, uint32 slot)
{
	Store *store = &side->store;
	int list = ivf_list_of(side, slot);
	Size offset = sizeof(IvfBlock) + offsetof(SignBlock, weights);
	Entry *own = entry_make(side);
	Entry *other = entry_make(side);
	double weights[BLOCK_VECTORS];
	double weight;
	uint32 number;

	if (list < 0)
		return false;
	entry_load(side, own, slot);
	store_read(store, AREA_BLOCKS, slot / BLOCK_VECTORS, offset, weights, sizeof(weights));
	weight = weights[slot % BLOCK_VECTORS];
	store_read(store, AREA_LISTS, list, offsetof(IvfList, head), &number, sizeof(number));
	for (uint32 steps = 0; number != NO_SLOT; steps++)
	{
		IvfBlock head = ivf_read_head(store, number);

		ivf_require_end(side, list, number, steps);
		store_read(store, AREA_BLOCKS, number, offset, weights, sizeof(weights));
		for (uint32 i = 0; i < BLOCK_VECTORS; i++)
		{
			if (!(head.members & 1U << i) || weights[i] != weight ||
				number * BLOCK_VECTORS + i == slot)
				continue;
			entry_load(side, other, number * BLOCK_VECTORS + i);
			if (code_equal(side->space.width, &own->code, &other->code))
				return true;
		}
		number = head.next;
	}
	return false;
}

const SideMethod ivf_method = {
	.name = "ivf",
	.rotates = true,
	.stable_from = PG_INT64_MAX,
	.state = &ivf_state_method,
	.lay_out = lay_out,
	.build = build,
	.insert = insert,
	.reclaim = reclaim,
	.efforts = ivf_efforts,
	.min_width = ivf_min_width,
	.search = ivf_search,
	.has_twin = has_twin,
	.fingerprint = ivf_fingerprint,
	.check = ivf_check,
};
