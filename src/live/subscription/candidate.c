/*
 * candidate.c
 *	  Collecting the subscriptions that the guard index offers for a change.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"

#include "live/subscription/candidate.h"

/* Append a candidate, unless the caller's "wanted" callback rejects it. */
static void
add_candidate(Candidates *candidates, Subscription *sub, Binding *binding)
{
	AssertLocked();
	if (!candidates->wanted(sub, binding))
		return;
	if (candidates->count == candidates->capacity)
	{
		Size size = (candidates->capacity = Max(candidates->capacity * 2, 8)) * sizeof(Candidate);

		candidates->items =
			candidates->items == NULL ? palloc(size) : repalloc_huge(candidates->items, size);
	}
	candidates->items[candidates->count++] = (Candidate){sub, binding};
}

/* Add the subscriptions that the table's guard index holds under one key. */
void
candidates_add_bucket(Candidates *candidates, const LiveTable *table, uint64 key)
{
	int before = candidates->count;

	for (GuardMember *member = guard_index_probe(&table->guards, key); member != NULL;
		 member = guard_index_next(member))
	{
		Subscription *sub;

		candidate_prefetch(member);
		sub = shmem_address(member->owner);

		/* A subscription with bind_on has no members of its own: they are its bindings. */
		add_candidate(candidates, sub, sub->nmembers == 0 ? (Binding *) member : NULL);
	}
	candidates->sources += candidates->count > before;
}

/* Queue a search of a shape's bounds trees for candidates_add_from_trees(). */
static void
defer_tree_search(Candidates *candidates, dsa_pointer shape, const ShapeReading *reading)
{
	BoundsTreeQuestion *question = palloc(sizeof(BoundsTreeQuestion));

	*question = (BoundsTreeQuestion){shape, reading};
	candidates->questions = lappend(candidates->questions, question);
	candidates->sources++;
}

/*
 * Run all the queued searches of bounds trees at once, and add the subscriptions that they find.
 * This must follow the last call of candidates_add_readings().
 */
void
candidates_add_from_trees(Candidates *candidates, const LiveTable *table)
{
	MemberList found = {0};

	if (candidates->questions == NIL)
		return;
	guard_index_search(&table->guards, candidates->questions, &found);
	candidates->questions = NIL;
	for (Size i = 0; i < found.count; i++)
		candidate_prefetch(shmem_address(found.members[i]));
	for (Size i = 0; i < found.count; i++)
	{
		Subscription *sub = shmem_address(((GuardMember *) shmem_address(found.members[i]))->owner);

		add_candidate(candidates, sub, NULL);
		candidates->sources += sub->nmembers > 1;
	}
}

/* Add the subscriptions with a guard of this shape that may accept either version of the row. */
void
candidates_add_readings(Candidates *candidates, const LiveTable *table, dsa_pointer shape,
						const ShapeReading readings[NUM_VERSIONS])
{
	for (int version = 0; version < NUM_VERSIONS; version++)
	{
		const ShapeReading *reading = &readings[version];

		if (reading->nkeys == 0 ||
			(version == VERSION_NEW && reading_equal(&readings[VERSION_OLD], reading)))
			continue;
		if (reading->probe != NULL)
			defer_tree_search(candidates, shape, reading);
		else
			for (int i = 0; i < reading->nkeys; i++)
				candidates_add_bucket(candidates, table, reading_key(reading, i));
	}
}

/* Add every subscription of a template; those with bind_on, once for each bound value. */
static void
add_template(Candidates *candidates, const SharedTemplate *template)
{
	shared_list_foreach(pointer, &template->subscriptions)
	{
		Subscription *sub = shmem_address(pointer);

		if (sub->nmembers > 0)
			add_candidate(candidates, sub, NULL);
		shared_list_foreach(binding, &sub->bindings)
			add_candidate(candidates, sub, shmem_address(binding));
	}
}

/*
 * Add every subscription with a guard of this shape, when the shape cannot be computed for a row.
 */
void
candidates_add_shape(Candidates *candidates, const LiveTable *table, dsa_pointer shape)
{
	shared_map_foreach(entry, &table->templates.objects)
	{
		SharedTemplate *template = shmem_address(entry->value);
		int nshapes;
		const dsa_pointer *shapes = shared_template_shapes(template, &nshapes);

		for (int i = 0; i < nshapes; i++)
			if (shapes[i] == shape)
				add_template(candidates, template);
	}
	candidates->sources++;
}

/*
 * Remove duplicates, and keep the order.  No candidate is twice in one bucket, but it can be in
 * several.  This needs no lock.
 */
void
candidates_make_unique(Candidates *candidates)
{
	Candidate *items = candidates->items;
	int kept = 0;
	Size mask;
	int *slots; /* open addressing; holds an index into "items", plus one */

	if (candidates->sources <= 1 || candidates->count <= 1)
		return;
	mask = pg_nextpower2_64((uint64) candidates->count * 4) - 1;
	slots = palloc_extended((mask + 1) * sizeof(int), MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	for (int i = 0; i < candidates->count; i++)
	{
		Candidate item = items[i];
		Size slot = hash_mix((uintptr_t) item.sub + (uintptr_t) item.binding) & mask;

		while (slots[slot] != 0 && (items[slots[slot] - 1].sub != item.sub ||
									items[slots[slot] - 1].binding != item.binding))
			slot = (slot + 1) & mask;
		if (slots[slot] == 0)
		{
			items[kept++] = item;
			slots[slot] = kept;
		}
	}
	candidates->count = kept;
	pfree(slots);
}

/*
 * Run the exact filter on each version of the row that is not NULL, and set "accepts".  The filter
 * can be user's code, so the caller must not hold Database.lock.
 */
void
candidate_evaluate(Candidate *candidate, Filter *filter, TupleTableSlot *const *rows)
{
	AssertUnlocked();
	for (int version = 0; version < NUM_VERSIONS; version++)
		candidate->accepts[version] =
			rows[version] != NULL &&
			(candidate->binding == NULL ||
			 filter_value_is_bound(filter, binding_value(candidate->binding), rows[version])) &&
			filter_accepts(filter, subscription_constants(candidate->sub), rows[version]);
}
