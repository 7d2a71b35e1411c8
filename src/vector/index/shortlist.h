/*
 * shortlist.h
 *	  The nodes with the best scores of all that are offered.
 *
 * A Shortlist is a binary heap with the worst item on top.  The server's binaryheap would compare
 * through a function pointer, which here costs as much as the distances do.
 */
#ifndef PUSHIDX_INDEX_SHORTLIST_H
#define PUSHIDX_INDEX_SHORTLIST_H

/* A slot and its score.  Lower is better. */
typedef struct Scored
{
	double score;
	uint32 slot;
} Scored;

/* The caller supplies the array of items. */
typedef struct Shortlist
{
	Scored *items;
	int count;
	int capacity;
} Shortlist;

/* Would an item with this score be kept? */
static inline bool
shortlist_admits(const Shortlist *list, double score)
{
	return list->count < list->capacity || score < list->items[0].score;
}

extern void shortlist_add(Shortlist *list, double score, uint32 slot);
extern Scored shortlist_pop_worst(Shortlist *list);

extern void shortlist_sort(Shortlist *list);

#endif /* PUSHIDX_INDEX_SHORTLIST_H */
