/*
 * selection.c
 *	  The nodes whose filter columns may pass a search's conditions.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "base/compat.h"
#include "vector/index/columns.h"
#include "vector/index/node.h"
#include "vector/index/selection.h"

/* The share of selected nodes is estimated from this many words. */
#define SAMPLE_WORDS 64

/* A set of up to this many keys is tested one key at a time. */
#define MAX_SEPARATE_MEMBERS 6

/* A walk collects this many slots at a time, and prefetches their nodes this early. */
#define BATCH_NODES 512
#define PREFETCH_AHEAD 4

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

/* Take the nodes whose keys are not members out of one word of a page. */
static uint64
keep_members(const KeyTest *test, const KeyPage *page, int word, uint64 bits)
{
	uint64 keys[WORD_NODES];
	uint64 likely = 0;

	columns_read_word(page, word, keys);
	for (int i = WORD_NODES - 1; i >= 0; i--)
		likely = likely * 2 + test->sieve[sieve_cell(keys[i])];
	bits &= likely;
	for (uint64 left = bits; left != 0; left &= left - 1)
	{
		int i = pg_rightmost_one_pos64(left);

		if (bsearch(&keys[i], test->members, test->nmembers, sizeof(uint64), compare_keys) == NULL)
			bits ^= UINT64CONST(1) << i;
	}
	return bits;
}

/* Like columns_keep_range(), for any test. */
static void
keep_passing(const KeyTest *test, const KeyPage *page, int first, int count, uint64 *words)
{
	uint64 passing[GROUP_WORDS] = {0};

	if (test->nmembers == 0 || test->nmembers > MAX_SEPARATE_MEMBERS)
	{
		columns_keep_range(page, test->range, first, count, words);
		for (int i = 0; i < count && test->nmembers > 0; i++)
			if (words[i] != 0)
				words[i] = keep_members(test, page, first + i, words[i]);
		return;
	}
	for (int member = 0; member < test->nmembers; member++)
	{
		KeyRange range = {test->range.position, test->members[member], test->members[member]};
		uint64 equal[GROUP_WORDS];

		columns_keep_range(page, range, first, count, memcpy(equal, words, count * sizeof(uint64)));
		for (int i = 0; i < count; i++)
			passing[i] |= equal[i];
	}
	memcpy(words, passing, count * sizeof(uint64));
}

/* Take the nodes that are not selected out of "count" words of one group, from word "first" on. */
static void
keep_selected(const Selection *selection, uint32 first, int count, uint64 *words)
{
	SideIndex *side = selection->side;

	foreach_ptr(const KeyTest, test, selection->tests)
	{
		uint32 number = columns_page(side, first / GROUP_WORDS, test->range.position);
		View view = store_view(&side->store, AREA_COLUMNS, number);

		if (count == GROUP_WORDS)
			columns_prefetch(side, number + side->nkeys, (const KeyPage *) view.data);
		keep_passing(test, (const KeyPage *) view.data, first % GROUP_WORDS, count, words);
		store_release(view);
	}
}

/* Is a node selected?  One that lies past the mapped groups is newer than the search. */
bool
selection_has(const Selection *selection, uint32 slot)
{
	uint64 bit = UINT64CONST(1) << slot % WORD_NODES;

	if (selection->words != NULL)
		return slot / WORD_NODES < selection->nwords &&
			   (selection->words[slot / WORD_NODES] & bit) != 0;
	if (!columns_have_room(selection->side, slot))
		return false;
	keep_selected(selection, slot / WORD_NODES, 1, &bit);
	return bit != 0;
}

/* Return the number of words that may have nodes with keys. */
static uint32
count_words(const SideIndex *side)
{
	const AreaMap *areas = side->store.areas;

	return Min((uint64) areas[AREA_COLUMNS].capacity / side->nkeys * GROUP_WORDS,
			   ((uint64) areas[AREA_NODES].capacity + WORD_NODES - 1) / WORD_NODES);
}

/*
 * Find all the selected nodes, unless that has been done, and return their number.  There must be
 * a test.  This takes a bit of memory for each node.
 */
int64
selection_complete(Selection *selection)
{
	uint32 nodes = selection->side->store.areas[AREA_NODES].capacity;
	Size size;

	if (selection->words != NULL)
		return selection->count;
	selection->nwords = count_words(selection->side);
	size = (Size) selection->nwords * sizeof(uint64);
	selection->words = MemoryContextAlloc(selection->side->store.context, size);
	memset(selection->words, 0xFF, size);

	/* Any nodes past those that are mapped are newer than the search. */
	if (nodes / WORD_NODES < selection->nwords)
		selection->words[nodes / WORD_NODES] = (UINT64CONST(1) << nodes % WORD_NODES) - 1;
	for (uint32 first = 0; first < selection->nwords; first += GROUP_WORDS)
	{
		keep_selected(selection, first, Min(GROUP_WORDS, selection->nwords - first),
					  selection->words + first);
		CHECK_FOR_INTERRUPTS();
	}
	selection->count = (int64) pg_popcount((const char *) selection->words, (int) size);
	return selection->count;
}

/*
 * Estimate the share of the slots that have selected nodes, from evenly spaced words.  It is never
 * zero.
 */
double
selection_estimate_share(const Selection *selection)
{
	uint32 words = selection->tests != NIL ? count_words(selection->side) : 0;
	uint32 samples = Min(words, SAMPLE_WORDS);
	int selected = 0;

	for (uint32 i = 0; i < samples; i++)
	{
		uint64 word = PG_UINT64_MAX;

		keep_selected(selection, (uint64) words * i / samples, 1, &word);
		selected += pg_popcount64(word);
	}
	return (selected + 1.0) / (samples * WORD_NODES + 1.0);
}

/*
 * Write up to "room" selected slots, from *next on, and return their number.  This advances *next.
 * The selection must be complete.
 */
int
selection_list(const Selection *selection, uint32 *next, uint32 *slots, int room)
{
	uint64 mask = PG_UINT64_MAX << *next % WORD_NODES;
	int count = 0;

	for (uint32 word = *next / WORD_NODES; word < selection->nwords && count < room; word++)
	{
		for (uint64 bits = selection->words[word] & mask; bits != 0 && count < room;
			 bits &= bits - 1)
			slots[count++] = word * WORD_NODES + pg_rightmost_one_pos64(bits);
		mask = PG_UINT64_MAX;
	}
	if (count > 0)
		*next = slots[count - 1] + 1;
	return count;
}

/* Visit the nodes in these slots, which are in order.  Returns false if the visitor stops. */
static bool
visit_batch(SideIndex *side, const uint32 *slots, int count, SlotVisitor visit, void *arg)
{
	Store *store = &side->store;
	const AreaMap *map = &store->areas[AREA_NODES];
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
				node_prefetch(side, slots[i + PREFETCH_AHEAD]);
			more = *data == 0 || visit(side, slots[i], data, arg);
		}
		store_release(view);
	}
	return more;
}

/* Like side_walk() over the nodes, but only for those that are selected. */
void
selection_walk(Selection *selection, uint32 from, SlotVisitor visit, void *arg)
{
	SideIndex *side = selection->side;
	uint32 slots[BATCH_NODES];
	int count;

	if (selection->tests == NIL)
	{
		(void) side_walk(side, AREA_NODES, from, side->store.areas[AREA_NODES].slot_size, visit,
						 arg);
		return;
	}
	(void) selection_complete(selection);
	while ((count = selection_list(selection, &from, slots, BATCH_NODES)) > 0 &&
		   visit_batch(side, slots, count, visit, arg))
		CHECK_FOR_INTERRUPTS();
}
