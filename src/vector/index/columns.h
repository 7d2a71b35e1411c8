/*
 * columns.h
 *	  Storing the keys of the nodes' filter columns, and comparing many of them at once.
 *
 * The nodes are taken in "groups" of consecutive slots, and a group has one page of AREA_COLUMNS
 * for each position in RowKeys.  A page keeps its keys a byte at a time, in eight "planes" (as in
 * ByteSlice: Feng and others, 2015).  A comparison begins with the most significant plane, skips
 * those in which all keys agree, and stops once no key is tied.  So it seldom reads more than two.
 *
 * A node's keys are written before the node.  They stay when its row is removed, until the slot
 * gets another row.
 */
#ifndef PUSHIDX_INDEX_COLUMNS_H
#define PUSHIDX_INDEX_COLUMNS_H

#include "vector/index/side_index.h"

/* A set of nodes is an array of "words", with a bit for each node. */
#define WORD_NODES 64
#define KEY_BYTES 8
#define GROUP_WORDS ((int) ((PAGE_CAPACITY - 2 * KEY_BYTES) / ((WORD_NODES + 1) * KEY_BYTES)))
#define GROUP_NODES (GROUP_WORDS * WORD_NODES)

/* A slot of AREA_COLUMNS. */
typedef struct KeyPage
{
	uint64 ones;						  /* the bits that have been set in some key */
	uint64 zeroes;						  /* the bits that have been clear in some key */
	uint64 written[GROUP_WORDS];		  /* the nodes that have had a row */
	uint8 planes[KEY_BYTES][GROUP_NODES]; /* the least significant first */
} KeyPage;

/* Return the slot of AREA_COLUMNS that has a group's keys at some position. */
static inline uint32
columns_page(const SideIndex *side, uint32 group, int position)
{
	return group * side->nkeys + position;
}

/* Is there room for the keys of this node in the extents that we have mapped? */
static inline bool
columns_have_room(const SideIndex *side, uint32 slot)
{
	return columns_page(side, slot / GROUP_NODES + 1, 0) <=
		   side->store.areas[AREA_COLUMNS].capacity;
}

extern void columns_reserve(SideIndex *side, uint32 nodes);
extern void columns_write(SideIndex *side, uint32 slot, const RowKeys *row);
extern uint32 columns_find_mismatch(SideIndex *side, uint32 slot, const RowKeys *row);

extern void columns_prefetch(SideIndex *side, uint32 number, const KeyPage *like);
extern void columns_keep_range(const KeyPage *page, KeyRange range, int first, int count,
							   uint64 *words);
extern void columns_read_word(const KeyPage *page, int word, uint64 *restrict keys);

#endif /* PUSHIDX_INDEX_COLUMNS_H */
