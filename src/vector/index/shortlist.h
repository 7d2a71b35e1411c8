/*
 * shortlist.h
 *	  The nodes with the best scores of all that are offered.
 *
 * It is a binary heap with the worst on top.  The server's binaryheap would compare through a
 * function pointer, which here costs as much as the distances do.
 */
#ifndef PUSHIDX_INDEX_SHORTLIST_H
#define PUSHIDX_INDEX_SHORTLIST_H

typedef struct Scored
{
	double score;
	uint32 slot;
} Scored;

typedef struct Shortlist
{
	Scored *items;
	int count;
	int capacity;
} Shortlist;

static inline bool
shortlist_admits(const Shortlist *list, double score)
{
	return list->count < list->capacity || score < list->items[0].score;
}

/* One that it admits; in place of the worst, if it is full. */
extern void shortlist_add(Shortlist *list, double score, uint32 slot);
extern Scored shortlist_pop_worst(Shortlist *list);

/* Put the items in order, the best first.  Nothing can be added afterwards. */
extern void shortlist_sort(Shortlist *list);

#endif /* PUSHIDX_INDEX_SHORTLIST_H */
