/*
 * selection.c
 *	  The nodes whose filter columns may pass a search's conditions.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "base/compat.h"
#include "vector/index/columns.h"
#include "vector/index/selection.h"

/* The share of selected nodes is estimated from this many groups. */
#define SAMPLE_GROUPS 64

/* A walk collects at least this many slots at a time, and prefetches their nodes this early. */
#define BATCH_NODES 512
#define PREFETCH_AHEAD 4
#define PREFETCH_BYTES 1024

#define SIEVE_BITS 12

/* One condition. */
typedef struct KeyTest
{
	KeyRange range;

	/* For "= ANY", a key must also be among these, which are sorted.  Otherwise there are none. */
	uint64 *members;
	int nmembers;
	bool *sieve; /* true at each member's sieve_cell(), which rules most keys out at once */
} KeyTest;

static inline int
sieve_cell(uint64 key)
{
	return (key * UINT64CONST(0x9E3779B97F4A7C15)) >> (64 - SIEVE_BITS);
}

static int
compare_keys(const void *a, const void *b)
{
	return (*(const uint64 *) a > *(const uint64 *) b) -
		   (*(const uint64 *) a < *(const uint64 *) b);
}

static KeyTest *
add_test(Selection *selection, KeyRange range)
{
	KeyTest *test = palloc0(sizeof(KeyTest));

	test->range = range;
	selection->tests = lappend(selection->tests, test);
	return test;
}

/* Add the condition "column operator value", in the current memory context. */
void
selection_compare(Selection *selection, const Comparison *comparison, Datum value, bool isnull)
{
	if (isnull)
		selection->nothing = true;
	else
		(void) add_test(selection,
						keys_of_comparison(selection->side->store.rel, comparison, value));
}

/* Add the condition that a column equals one of these values, none of which is NULL. */
void
selection_compare_any(Selection *selection, const Comparison *comparison, const Datum *values,
					  int count)
{
	uint64 *members = palloc_extended(count * sizeof(uint64), MCXT_ALLOC_HUGE);
	KeyRange all = {0, PG_UINT64_MAX, 0};
	bool single_keys = true;
	KeyTest *test;

	if (count == 0)
	{
		selection->nothing = true;
		return;
	}
	for (int i = 0; i < count; i++)
	{
		KeyRange range = keys_of_comparison(selection->side->store.rel, comparison, values[i]);

		all = (KeyRange){range.position, Min(all.low, range.low), Max(all.high, range.high)};
		single_keys &= range.low == range.high;
		members[i] = range.low;
		CHECK_FOR_INTERRUPTS();
	}

	test = add_test(selection, all);
	if (!single_keys || all.low == all.high)
		return;
	qsort(members, count, sizeof(uint64), compare_keys);
	*test = (KeyTest){all, members, count, palloc0(sizeof(bool) << SIEVE_BITS)};
	for (int i = 0; i < count; i++)
		test->sieve[sieve_cell(members[i])] = true;
}

/* Add the condition "column IS NULL", or "column IS NOT NULL". */
void
selection_test_null(Selection *selection, int column, bool is_null)
{
	(void) add_test(selection, keys_of_null_test(selection->side->store.rel, column, is_null));
}

static inline bool
is_in_range(KeyRange range, uint64 key)
{
	return key - range.low <= range.high - range.low;
}

static inline bool
passes(const KeyTest *test, uint64 key)
{
	if (test->nmembers == 0)
		return is_in_range(test->range, key);
	return test->sieve[sieve_cell(key)] &&
		   bsearch(&key, test->members, test->nmembers, sizeof(uint64), compare_keys) != NULL;
}

/* Return a bit for each of a group's keys that is in a range.  This has no branch to mispredict. */
static inline uint64
test_range(KeyRange range, const uint64 *keys)
{
	uint64 bits = 0;

	for (int i = GROUP_NODES - 4; i >= 0; i -= 4)
		bits =
			bits * 16 + (is_in_range(range, keys[i + 3]) * 8 + is_in_range(range, keys[i + 2]) * 4 +
						 is_in_range(range, keys[i + 1]) * 2 + is_in_range(range, keys[i]));
	return bits;
}

/* Return those of the given bits that stand for selected nodes of a group. */
static uint64
test_group(const Selection *selection, const KeyGroup *group, uint64 bits)
{
	bits &= group->written;
	foreach_ptr(const KeyTest, test, selection->tests)
	{
		const uint64 *keys = group->keys[test->range.position];

		if (test->nmembers == 0 && pg_popcount64(bits) > GROUP_NODES / 4)
		{
			bits &= test_range(test->range, keys);
			continue;
		}
		for (uint64 left = bits; left != 0; left &= left - 1)
		{
			int i = pg_rightmost_one_pos64(left);

			bits ^= (uint64) !passes(test, keys[i]) << i;
		}
	}
	return bits;
}

/* Is a node selected?  One that lies past the mapped groups is newer than the search. */
bool
selection_has(const Selection *selection, uint32 slot)
{
	View view;
	uint64 bits;

	if (selection->tests == NIL)
		return true;
	if (!columns_have_room(selection->side, slot))
		return false;
	view = store_view(&selection->side->store, AREA_COLUMNS, slot / GROUP_NODES);
	bits =
		test_group(selection, (const KeyGroup *) view.data, UINT64CONST(1) << slot % GROUP_NODES);
	store_release(view);
	return bits != 0;
}

/* Return the number of groups that may have nodes. */
static uint32
count_groups(const Store *store)
{
	return Min(store->areas[AREA_COLUMNS].capacity,
			   ((uint64) store->areas[AREA_NODES].capacity + GROUP_NODES - 1) / GROUP_NODES);
}

/* Estimate the share of the nodes that are selected, from evenly spaced groups.  It is never 0. */
double
selection_estimate_share(const Selection *selection)
{
	Store *store = &selection->side->store;
	uint32 groups = count_groups(store);
	uint32 samples = selection->tests != NIL ? Min(groups, SAMPLE_GROUPS) : 0;
	int selected = 1;
	int seen = 1;

	for (uint32 i = 0; i < samples; i++)
	{
		View view = store_view(store, AREA_COLUMNS, (uint64) groups * i / samples);
		const KeyGroup *group = (const KeyGroup *) view.data;

		seen += pg_popcount64(group->written);
		selected += pg_popcount64(test_group(selection, group, PG_UINT64_MAX));
		store_release(view);
	}
	return (double) selected / seen;
}

/*
 * Append the selected slots from "from" on, of the groups from *next to the end of its page or
 * until the batch is full.  Returns the new count, and advances *next.
 */
static int
collect_page(const Selection *selection, uint32 *next, uint32 from, uint32 *slots, int count)
{
	Store *store = &selection->side->store;
	const AreaMap *map = &store->areas[AREA_COLUMNS];
	View view = store_view(store, AREA_COLUMNS, *next);
	const char *data = view.data;

	do
	{
		for (uint64 bits = test_group(selection, (const KeyGroup *) data, PG_UINT64_MAX); bits != 0;
			 bits &= bits - 1)
		{
			uint32 slot = *next * GROUP_NODES + pg_rightmost_one_pos64(bits);

			if (slot >= from && slot < store->areas[AREA_NODES].capacity)
				slots[count++] = slot;
		}
		data += map->slot_size;
	} while (++*next % map->per_page != 0 && count < BATCH_NODES);
	store_release(view);
	return count;
}

/* Visit the nodes in these slots, which are in order.  Returns false if the visitor stops. */
static bool
visit_batch(SideIndex *side, const uint32 *slots, int count, SlotVisitor visit, void *arg)
{
	Store *store = &side->store;
	const AreaMap *map = &store->areas[AREA_NODES];
	Size length = Min(map->slot_size, PREFETCH_BYTES);
	bool more = true;

	for (int i = 0; i < count && more;)
	{
		uint32 first = slots[i];
		uint32 on_page = map->per_page - first % map->per_page;
		View view = store_view(store, AREA_NODES, first);

		for (; i < count && more && slots[i] - first < on_page; i++)
		{
			const char *data = view.data + (Size) (slots[i] - first) * map->slot_size;

			if (i + PREFETCH_AHEAD < count)
				store_prefetch(store, AREA_NODES, slots[i + PREFETCH_AHEAD], length);
			more = *data == 0 || visit(side, slots[i], data, arg);
		}
		store_release(view);
	}
	return more;
}

/* Like side_walk() over the nodes, but only for those that are selected. */
void
selection_walk(const Selection *selection, uint32 from, SlotVisitor visit, void *arg)
{
	SideIndex *side = selection->side;
	uint32 groups = count_groups(&side->store);
	uint32 slots[BATCH_NODES + GROUP_NODES];
	bool more = true;

	if (selection->tests == NIL)
	{
		(void) side_walk(side, AREA_NODES, from, side->code_offset + side->space.width, visit, arg);
		return;
	}
	for (uint32 next = from / GROUP_NODES; next < groups && more;)
	{
		int count = 0;

		while (next < groups && count < BATCH_NODES)
		{
			count = collect_page(selection, &next, from, slots, count);
			CHECK_FOR_INTERRUPTS();
		}
		more = visit_batch(side, slots, count, visit, arg);
	}
}
