/*
 * prefilter.c
 *	  Probing the guard index for several of a transaction's changes at once, before routing them.
 */
#include "postgres.h"

#include "access/htup_details.h"

#include "live/route/prefilter.h"

/* A table with more shapes than this is not prefiltered. */
#define MAX_SHAPES 4

/* The guard keys of a run. */
typedef struct Keys
{
	int count;
	uint64 values[MAX_RUN * NUM_VERSIONS * MAX_SHAPES];
	uint8 changes[MAX_RUN * NUM_VERSIONS * MAX_SHAPES]; /* for each key, its change's index */
} Keys;

/* True if a shape gives at most one key for a row, needs no bounds tree, and needs no sandbox. */
static bool
has_one_safe_key(const TableShape *compiled)
{
	const Shape *shape = compiled->shape;

	if (compiled->compiled == NULL || shape->trust != TRUST_SAFE || shape->nkeyed < shape->nparts)
		return false;
	for (int i = 0; i < shape->nparts; i++)
		if (part_has_many_hashes(&shape->parts[i]))
			return false;
	return true;
}

/* True if all of a table's guards are plain keys, and cheap enough to compute twice. */
bool
prefilter_suits(const CompiledTable *table)
{
	int nshapes = 0;
	dlist_iter iter;

	dlist_foreach(iter, unconstify(dlist_head *, &table->shapes))
		if (++nshapes > MAX_SHAPES ||
			!has_one_safe_key(dlist_container(TableShape, part.node, iter.cur)))
			return false;
	return nshapes > 0 && table->virtual_columns == NIL;
}

/*
 * Add one shape's keys for each change of a run, with "row" as scratch space.  An update that
 * leaves the shape's columns alone usually adds only one key.
 */
static void
add_keys(Keys *keys, const TableShape *shape, TupleTableSlot *row, const Run *run, TupleDesc desc,
		 const AttrNumber *attnums)
{
	int columns[MaxHeapAttributeNumber];
	int ncolumns = 0;

	foreach_column(attnum, shape->columns)
		columns[ncolumns++] = attnum - 1;

	for (int change = 0; change < run->count; change++)
	{
		for (int version = 0; version < NUM_VERSIONS; version++)
		{
			HeapTuple tuple = run->tuples[change][version];
			bool is_known = version == VERSION_NEW && run->tuples[change][VERSION_OLD] != NULL;
			ShapeReading reading;

			if (tuple == NULL)
				continue;
			for (int i = 0; i < ncolumns; i++)
			{
				int column = columns[i];
				bool isnull;
				Datum value = heap_getattr(tuple, attnums[column], desc, &isnull);

				is_known &= value == row->tts_values[column] && isnull == row->tts_isnull[column];
				row->tts_values[column] = value;
				row->tts_isnull[column] = isnull;
			}
			if (is_known)
				continue;
			reading_take(&reading, shape->compiled, row);
			if (reading.nkeys == 0)
				continue;
			keys->values[keys->count] = reading.key;
			keys->changes[keys->count++] = change;
		}
	}
}

/*
 * Return a bit for each change of a run that may have candidates; all bits, if some subscription
 * has no guard.  prefilter_suits() must hold for the table.  "attnums" says where each of the
 * table's columns is in the tuples.  This overwrites a row slot of the table, and takes
 * Database.lock.
 */
uint32
prefilter_run(CompiledTable *table, const Run *run, TupleDesc desc, const AttrNumber *attnums)
{
	const GuardIndex *index = &table->shared->guards;
	uint32 found = 0;
	dlist_iter iter;
	Keys keys;
	int held[lengthof(keys.values)];
	const GuardMember *members[lengthof(keys.values)];
	int nheld;
	int nmembers = 0;

	keys.count = 0;
	dlist_foreach(iter, &table->shapes)
		add_keys(&keys, dlist_container(TableShape, part.node, iter.cur), table->rows[VERSION_NEW],
				 run, desc, attnums);

	LWLockAcquire(&database->lock, LW_SHARED);
	if (table->shared->scans > 0)
		found = PG_UINT32_MAX;
	nheld = shared_map_prefetch(&index->buckets, keys.values, keys.count, held);
	for (int i = 0; i < nheld; i++)
	{
		const GuardMember *member = guard_index_probe(index, keys.values[held[i]]);

		if (member == NULL)
			continue;
		members[nmembers++] = member;
		found |= (uint32) 1 << keys.changes[held[i]];
	}
	LWLockRelease(&database->lock);

	/* A prefetch waits for its TLB miss, and those overlap only if little lies between them. */
	for (int i = 0; i < nmembers; i++)
		__builtin_prefetch(members[i]);
	for (int i = 0; i < nmembers; i++)
		candidate_prefetch(members[i]);
	return found;
}
