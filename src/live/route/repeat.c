/*
 * repeat.c
 *	  Finding the keys that the journaled transaction has changed more than once.
 *
 * All touches are sorted by a hash of their key.  Only those that share a hash are read again, to
 * compare the keys themselves.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "common/hashfn.h"
#include "common/pg_prng.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "live/route/repeat.h"

/* The touches of one key that have been seen so far. */
typedef struct Chain
{
	Touch first;
	Touch last;
} Chain;

/*
 * Return a column of the key in one version of an entry's row.  A TOASTed value that an update left
 * alone is taken from the old version.
 */
static inline Datum
key_value(JournalEntry *entry, Version version, AttrNumber attnum, bool *isnull)
{
	TupleDesc desc = entry->leaf->desc;
	Datum value = heap_getattr(&entry->tuples[version], attnum, desc, isnull);

	if (unlikely(HeapTupleHasExternal(&entry->tuples[version])) && !*isnull &&
		TupleDescAttr(desc, attnum - 1)->attlen == -1 &&
		VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(value)))
	{
		*isnull = entry->cause != CAUSE_UPDATE;
		return *isnull ? 0 : heap_getattr(&entry->tuples[VERSION_OLD], attnum, desc, isnull);
	}
	return value;
}

/*
 * True if two versions, from entries of one leaf, have the same key.  A column can be NULL if the
 * transaction added the key later.
 */
static bool
keys_are_equal(JournalEntry *a, Version a_version, JournalEntry *b, Version b_version)
{
	const Leaf *leaf = a->leaf;

	for (int i = 0; i < leaf->nkeys; i++)
	{
		Form_pg_attribute column = TupleDescAttr(leaf->desc, leaf->key[i] - 1);
		bool a_null;
		bool b_null;
		Datum x = key_value(a, a_version, leaf->key[i], &a_null);
		Datum y = key_value(b, b_version, leaf->key[i], &b_null);

		if (a_null != b_null ||
			(!a_null && x != y && !datum_image_eq(x, y, column->attbyval, column->attlen)))
			return false;
	}
	return true;
}

/*
 * Hash the leaf and the key of one version of an entry's row.  The seed is secret, so that no
 * writer can choose many keys with one hash.
 */
static uint64
hash_key(JournalEntry *entry, Version version)
{
	static uint64 seed;
	const Leaf *leaf = entry->leaf;
	uint64 hash;

	if (unlikely(seed == 0))
		seed = pg_prng_uint64(&pg_global_prng_state);
	hash = seed + (uintptr_t) leaf;
	for (int i = 0; i < leaf->nkeys; i++)
	{
		Form_pg_attribute column = TupleDescAttr(leaf->desc, leaf->key[i] - 1);
		bool isnull;
		Datum value = key_value(entry, version, leaf->key[i], &isnull);

		if (isnull)
			continue;
		if (column->attbyval)
			hash = hash_mix(hash ^ value);
		else if (column->attlen > 0)
			hash = hash_bytes_extended((uint8 *) DatumGetPointer(value), column->attlen, hash);
		else
		{
			struct varlena *bytes = PG_DETOAST_DATUM_PACKED(value);

			hash =
				hash_bytes_extended((uint8 *) VARDATA_ANY(bytes), VARSIZE_ANY_EXHDR(bytes), hash);
		}
	}
	return hash;
}

/* A version of the entry's row that has the touch's key. */
static inline Version
version_with_key(Touch touch)
{
	return (touch & TOUCH_OLD) != 0 ? VERSION_OLD : VERSION_NEW;
}

/*
 * Fill in an entry's touches, in ascending order, and return their number.  The entry's leaf must
 * have been prepared.
 */
int
repeat_list_touches(JournalEntry *entry, int64 position, Touch touches[NUM_VERSIONS])
{
	if (entry->cause != CAUSE_UPDATE)
		touches[0] = position | (entry->cause == CAUSE_DELETE ? TOUCH_OLD : TOUCH_NEW);
	else if (keys_are_equal(entry, VERSION_OLD, entry, VERSION_NEW))
		touches[0] = position | TOUCH_BOTH;
	else
	{
		touches[0] = position | TOUCH_OLD;
		touches[1] = position | TOUCH_NEW;
		return 2;
	}
	return 1;
}

/* Pair each touch of the journal with the hash of its key. */
static void
hash_touches(PairSort *hashes, MemoryContext scratch)
{
	int64 end = journal_end();

	for (int64 position = 0; position < end;)
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		JournalEntry *entry = journal_read(position);
		Touch touches[NUM_VERSIONS];
		uint64 keys[NUM_VERSIONS];
		int count;

		CHECK_FOR_INTERRUPTS();
		leaf_prepare(entry->leaf);
		count = entry->leaf->nkeys > 0 ? repeat_list_touches(entry, position, touches) : 0;
		for (int i = 0; i < count; i++)
			keys[i] = hash_key(entry, version_with_key(touches[i]));
		position += (int64) entry->size;
		MemoryContextSwitchTo(caller);
		MemoryContextReset(scratch);

		for (int i = 0; i < count; i++)
			pair_sort_add(hashes, (Pair){(int64) keys[i], touches[i]});
	}
}

/* True if two touches are of one key in one leaf.  This resets the scratch context. */
static bool
have_same_key(Touch a, Touch b, MemoryContext scratch)
{
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	JournalEntry *x = journal_read(touch_position(a));
	JournalEntry *y = journal_read(touch_position(b));
	bool same =
		x->leaf == y->leaf && keys_are_equal(x, version_with_key(a), y, version_with_key(b));

	MemoryContextSwitchTo(caller);
	MemoryContextReset(scratch);
	return same;
}

/*
 * Add a touch to the chain of its key, among the chains that have its hash, and return the list.
 * The key's previous touch goes into "repeats" as superseded.
 */
static List *
extend_chains(List *chains, Touch touch, PairSort *repeats, MemoryContext scratch)
{
	Chain *added;

	CHECK_FOR_INTERRUPTS();
	foreach_ptr(Chain, chain, chains)
	{
		if (have_same_key(chain->last, touch, scratch))
		{
			pair_sort_add(repeats, (Pair){chain->last, TOUCH_SUPERSEDED});
			chain->last = touch;
			return chains;
		}
	}
	added = palloc(sizeof(Chain));
	*added = (Chain){touch, touch};
	return lappend(chains, added);
}

/* Pair the last touch of each repeated key with its first in "repeats", and free the chains. */
static void
finish_chains(List *chains, PairSort *repeats)
{
	foreach_ptr(const Chain, chain, chains)
		if (chain->last != chain->first)
			pair_sort_add(repeats, (Pair){chain->last, chain->first});
	list_free_deep(chains);
}

/*
 * Fill an empty sort with a pair for each touch of each key that has several, in the journal's
 * order.  The last touch of a key is paired with its first, and the others with TOUCH_SUPERSEDED.
 * This resets the scratch context as it goes.
 */
void
repeat_find(PairSort *repeats, MemoryContext scratch)
{
	PairSort hashes = {0};
	Pair next;
	bool more;

	hash_touches(&hashes, scratch);
	if (!pair_sort_may_have_ties(&hashes))
		pair_sort_end(&hashes);
	pair_sort_perform(&hashes);
	for (more = pair_sort_next(&hashes, &next); more;)
	{
		Pair first = next;
		List *chains;

		if (!(more = pair_sort_next(&hashes, &next)) || next.a != first.a)
			continue;
		chains = extend_chains(NIL, first.b, repeats, scratch);
		do
			chains = extend_chains(chains, next.b, repeats, scratch);
		while ((more = pair_sort_next(&hashes, &next)) && next.a == first.a);
		finish_chains(chains, repeats);
	}
	pair_sort_perform(repeats);
}
