/*
 * columns.c
 *	  Storing the keys of the nodes' filter columns, and comparing many of them at once.
 */
#include "postgres.h"

#include "vector/index/columns.h"
#include "vector/math/bytes.h"

/* A comparison seldom reads much of a page beyond this many planes. */
#define PREFETCHED_PLANES 2

StaticAssertDecl(sizeof(KeyPage) <= PAGE_CAPACITY, "a KeyPage must lie on one page");

static inline uint8
byte_of(uint64 key, int plane)
{
	return (uint8) (key >> plane * BITS_PER_BYTE);
}

/* May two of a page's keys differ in this plane?  If not, they all have the byte of "ones". */
static inline bool
varies(const KeyPage *page, int plane)
{
	return byte_of(page->ones & page->zeroes, plane) != 0;
}

/* Make room for the keys of this many nodes. */
void
columns_reserve(SideIndex *side, uint32 nodes)
{
	if (nodes > 0 && !columns_have_room(side, nodes - 1))
		store_reserve(&side->store, AREA_COLUMNS,
					  columns_page(side, (nodes - 1) / GROUP_NODES + 1, 0));
}

/* Write the keys of a node that no other process can be writing. */
void
columns_write(SideIndex *side, uint32 slot, const RowKeys *row)
{
	int place = slot % GROUP_NODES;

	for (int i = 0; i < side->nkeys; i++)
	{
		PageEdit edit =
			store_edit(&side->store, AREA_COLUMNS, columns_page(side, slot / GROUP_NODES, i));
		KeyPage *page = (KeyPage *) edit.data;

		page->ones |= row->keys[i];
		page->zeroes |= ~row->keys[i];
		page->written[place / WORD_NODES] |= UINT64CONST(1) << place % WORD_NODES;
		for (int plane = 0; plane < KEY_BYTES; plane++)
			page->planes[plane][place] = byte_of(row->keys[i], plane);
		store_commit(edit);
	}
}

/* Return a page on which a search for one of these keys would not find the node, or NO_SLOT. */
uint32
columns_find_mismatch(SideIndex *side, uint32 slot, const RowKeys *row)
{
	for (int i = 0; i < side->nkeys; i++)
	{
		uint32 number = columns_page(side, slot / GROUP_NODES, i);
		View view = store_view(&side->store, AREA_COLUMNS, number);
		uint64 word = UINT64CONST(1) << slot % WORD_NODES;

		columns_keep_range((const KeyPage *) view.data, (KeyRange){i, row->keys[i], row->keys[i]},
						   slot % GROUP_NODES / WORD_NODES, 1, &word);
		store_release(view);
		if (word == 0)
			return number;
	}
	return NO_SLOT;
}

/* Start to fetch the parts of a page that a comparison will need, if it is like another page. */
void
columns_prefetch(SideIndex *side, uint32 number, const KeyPage *like)
{
	const char *data = store_locate_unpinned(&side->store, AREA_COLUMNS, number).data;
	int left = data != NULL ? PREFETCHED_PLANES : 0;

	unpinned_prefetch((UnpinnedRead){data}, offsetof(KeyPage, planes));
	for (int plane = KEY_BYTES - 1; plane >= 0 && left > 0; plane--)
	{
		if (!varies(like, plane))
			continue;
		unpinned_prefetch((UnpinnedRead){(const char *) ((const KeyPage *) data)->planes[plane]},
						  GROUP_NODES);
		left--;
	}
}

/* Keep the nodes whose keys equal a bound, and those below it or above it if that is allowed. */
static pg_attribute_always_inline void
keep_bounded(const KeyPage *page, uint64 bound, bool below, bool above, int first, int count,
			 uint64 *words)
{
	uint64 tied[GROUP_WORDS]; /* the nodes whose keys equal the bound in the planes so far */
	uint64 any_tied = 1;
	int planes_read = 0;

	memcpy(tied, words, count * sizeof(uint64));
	for (int plane = KEY_BYTES - 1; plane >= 0 && any_tied != 0; plane--)
	{
		const uint8 *bytes = page->planes[plane] + (Size) first * WORD_NODES;
		uint8 common = byte_of(page->ones, plane);
		uint8 byte = byte_of(bound, plane);

		if (!varies(page, plane) && common == byte)
			continue;
		if (!varies(page, plane))
		{
			for (int i = 0; i < count && !(common < byte ? below : above); i++)
				words[i] &= ~tied[i];
			return;
		}
		any_tied = 0;
		planes_read++;
		for (int i = 0; i < count; i++, bytes += WORD_NODES)
		{
			/* In a plane that is at hand, a comparison costs less than a mispredicted branch. */
			if (planes_read > PREFETCHED_PLANES && tied[i] == 0)
				continue;
			words[i] &= ~tied[i] | bytes_between(bytes, below ? 0 : byte, above ? 0xFF : byte);
			tied[i] &= bytes_between(bytes, byte, byte);
			any_tied |= tied[i];
		}
	}
}

/*
 * "words" are "count" words of a page's nodes, from its word "first" on.  Take out the nodes whose
 * keys are not in a range.
 */
void
columns_keep_range(const KeyPage *page, KeyRange range, int first, int count, uint64 *words)
{
	for (int i = 0; i < count; i++)
		words[i] &= page->written[first + i];
	if (range.low == range.high)
	{
		keep_bounded(page, range.low, false, false, first, count, words);
		return;
	}

	/* No key is less than the bits that all of them have, or more than those that any has. */
	if (range.low > ~page->zeroes)
		keep_bounded(page, range.low, false, true, first, count, words);
	if (range.high < page->ones)
		keep_bounded(page, range.high, true, false, first, count, words);
}

/* Put together the keys of the nodes of one word.  Those that were never written are arbitrary. */
void
columns_read_word(const KeyPage *page, int word, uint64 *restrict keys)
{
	for (int i = 0; i < WORD_NODES; i++)
		keys[i] = ~page->zeroes;
	for (int plane = 0; plane < KEY_BYTES; plane++)
	{
		const uint8 *bytes = page->planes[plane] + (Size) word * WORD_NODES;

		if (!varies(page, plane))
			continue;
		for (int i = 0; i < WORD_NODES; i++)
			keys[i] |= (uint64) bytes[i] << plane * BITS_PER_BYTE;
	}
}
