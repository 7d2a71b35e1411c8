/*
 * pair_sort.c
 *	  Sorting pairs of numbers, of which there are mostly a few and sometimes billions.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/memutils.h"

#include "base/pair_sort.h"

#define FIRST_CAPACITY 128

#define ST_SORT sort_pairs
#define ST_ELEMENT_TYPE Pair
#define ST_COMPARE(x, y)                                                                           \
	((x)->a != (y)->a ? ((x)->a > (y)->a) * 2 - 1 : ((x)->b > (y)->b) - ((x)->b < (y)->b))
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

static void
add_to_tuplesort(PairSort *sort, Pair pair)
{
	TupleTableSlot *slot = ExecClearTuple(sort->slot);

	slot->tts_values[0] = Int64GetDatum(pair.a);
	slot->tts_values[1] = Int64GetDatum(pair.b);
	slot->tts_isnull[0] = slot->tts_isnull[1] = false;
	tuplesort_puttupleslot(sort->large, ExecStoreVirtualTuple(slot));
}

/* Start the tuplesort, move all pairs to it, and free the array. */
static void
move_to_tuplesort(PairSort *sort)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(sort->pairs));
	TupleDesc desc = CreateTemplateTupleDesc(2);

	TupleDescInitBuiltinEntry(desc, 1, "a", INT8OID, -1, 0);
	TupleDescInitBuiltinEntry(desc, 2, "b", INT8OID, -1, 0);
	sort->slot = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	sort->large = tuplesort_begin_heap(desc, 2, (AttrNumber[]){1, 2},
									   (Oid[]){Int8LessOperator, Int8LessOperator},
									   (Oid[]){InvalidOid, InvalidOid}, (bool[]){false, false},
									   maintenance_work_mem, NULL, TUPLESORT_NONE);
	MemoryContextSwitchTo(caller);

	for (Size i = 0; i < sort->count; i++)
		add_to_tuplesort(sort, sort->pairs[i]);
	pfree(sort->pairs);
	sort->pairs = NULL;
	sort->count = sort->capacity = 0;
}

/* Double the array, or change to a tuplesort if the array would exceed maintenance_work_mem. */
static void
make_room(PairSort *sort)
{
	Size capacity = Max(sort->capacity * 2, FIRST_CAPACITY);
	Size size = capacity * sizeof(Pair);

	if (size > (Size) maintenance_work_mem * 1024)
		move_to_tuplesort(sort);
	else
	{
		sort->pairs = sort->pairs == NULL ? palloc(size) : repalloc_huge(sort->pairs, size);
		sort->capacity = capacity;
	}
}

/* Add a pair.  All pairs must be added before pair_sort_perform(). */
void
pair_sort_add(PairSort *sort, Pair pair)
{
	if (sort->count == sort->capacity && sort->large == NULL)
		make_room(sort);
	if (sort->pairs != NULL)
		sort->pairs[sort->count++] = pair;
	else
		add_to_tuplesort(sort, pair);
}

/*
 * Returns false if it is certain that no two pairs have the same "a", which is quicker to find out
 * than it is to sort the pairs.  "a" must be a hash, since its low bits index a hash table.
 */
bool
pair_sort_may_have_ties(const PairSort *sort)
{
	Size mask = pg_nextpower2_64(sort->count * 2 + 1) - 1;
	const Pair **slots;
	bool found = false;

	if (sort->large != NULL)
		return true;
	slots = palloc_extended((mask + 1) * sizeof(Pair *), MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	for (Size i = 0; i < sort->count && !found; i++)
	{
		Size slot = sort->pairs[i].a & mask;

		while (slots[slot] != NULL && slots[slot]->a != sort->pairs[i].a)
			slot = (slot + 1) & mask;
		found = slots[slot] != NULL;
		slots[slot] = &sort->pairs[i];
	}
	pfree(slots);
	return found;
}

/* Sort the pairs, for pair_sort_next() to return. */
void
pair_sort_perform(PairSort *sort)
{
	if (sort->large != NULL)
		tuplesort_performsort(sort->large);
	else if (sort->count > 1)
		sort_pairs(sort->pairs, sort->count);
}

/* Fetch the next pair in order.  After the last pair, this ends the sort and returns false. */
bool
pair_sort_next(PairSort *sort, Pair *pair)
{
	if (sort->next < sort->count)
	{
		*pair = sort->pairs[sort->next++];
		return true;
	}
	if (sort->large != NULL && tuplesort_gettupleslot(sort->large, true, false, sort->slot, NULL))
	{
		slot_getallattrs(sort->slot);
		pair->a = DatumGetInt64(sort->slot->tts_values[0]);
		pair->b = DatumGetInt64(sort->slot->tts_values[1]);
		return true;
	}
	pair_sort_end(sort);
	return false;
}

/* Free everything, and leave the sort empty and ready for use again. */
void
pair_sort_end(PairSort *sort)
{
	if (sort->large != NULL)
		tuplesort_end(sort->large);
	if (sort->pairs != NULL)
		pfree(sort->pairs);
	*sort = (PairSort){0};
}
