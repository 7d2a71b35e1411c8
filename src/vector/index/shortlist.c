/*
 * shortlist.c
 *	  The nodes with the best scores of all that are offered.
 */
#include "postgres.h"

#include "vector/index/shortlist.h"

/* Put an item in place of the worst, and restore the heap's order. */
static inline void
replace_top(Shortlist *list, Scored item)
{
	Scored *items = list->items;
	int hole = 0;

	for (int child = 1; child < list->count; child = 2 * hole + 1)
	{
		child += child + 1 < list->count && items[child + 1].score > items[child].score;
		if (items[child].score <= item.score)
			break;
		items[hole] = items[child];
		hole = child;
	}
	items[hole] = item;
}

/* Add an item that shortlist_admits().  If the list is full, the worst drops out. */
void
shortlist_add(Shortlist *list, double score, uint32 slot)
{
	Scored *items = list->items;
	int hole = list->count;

	if (list->count == list->capacity)
	{
		replace_top(list, (Scored){score, slot});
		return;
	}
	for (list->count++; hole > 0 && items[(hole - 1) / 2].score < score; hole = (hole - 1) / 2)
		items[hole] = items[(hole - 1) / 2];
	items[hole] = (Scored){score, slot};
}

/* Remove and return the item with the highest score. */
Scored
shortlist_pop_worst(Shortlist *list)
{
	Scored worst = list->items[0];

	replace_top(list, list->items[--list->count]);
	return worst;
}

/* Put the items in order, the best first.  Nothing can be added afterwards. */
void
shortlist_sort(Shortlist *list)
{
	int count = list->count;

	while (list->count > 1)
	{
		Scored worst = shortlist_pop_worst(list);

		list->items[list->count] = worst;
	}
	list->count = count;
}
