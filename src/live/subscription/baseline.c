/*
 * baseline.c
 *	  What the subscribers of a query hold: for each row its key, a digest and its rank.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "live/subscription/baseline.h"
#include "shmem/database.h"

/* Return a buffer that holds a Baseline with no rows. */
StringInfo
baseline_begin(uint64 shape)
{
	StringInfo local = makeStringInfo();
	Baseline empty = {.size = sizeof(Baseline), .refcount = 1, .shape = shape};

	appendBinaryStringInfo(local, (const char *) &empty, sizeof(empty));
	return local;
}

/* Append a row to the Baseline in a buffer. */
void
baseline_add(StringInfo local, const char *key, uint32 key_length, RowDigest128 digest, float8 rank)
{
	int size = MAXALIGN(offsetof(BaselineRow, key) + key_length);
	Baseline *baseline;
	BaselineRow *row;

	enlargeStringInfo(local, size);
	row = memset(local->data + local->len, 0, size);
	row->digest = digest;
	row->rank = rank;
	row->key_length = key_length;
	memcpy(row->key, key, key_length);
	local->len += size;

	baseline = (Baseline *) local->data;
	baseline->size = local->len;
	baseline->nrows++;
	baseline->sum += hash_bytes_extended((const unsigned char *) row, size, 0);
}

/* True if the holders of one baseline have just what the holders of the other have. */
bool
baseline_equal(const Baseline *a, const Baseline *b)
{
	return a->size == b->size && a->nrows == b->nrows && a->shape == b->shape && a->sum == b->sum;
}

/* Copy the Baseline in a buffer to shared memory.  The caller gets the one reference to it. */
dsa_pointer
baseline_share(StringInfo local)
{
	dsa_pointer pointer = shmem_alloc(ACCOUNT_SUBSCRIPTIONS, local->len);

	memcpy(shmem_address(pointer), local->data, local->len);
	return pointer;
}

/* Have *holder refer to a baseline in place of its present one.  Either may be invalid. */
void
baseline_assign(dsa_pointer *holder, dsa_pointer baseline)
{
	Baseline *old = shmem_address(*holder);

	AssertLockedExclusively();
	if (DsaPointerIsValid(baseline))
		((Baseline *) shmem_address(baseline))->refcount++;
	if (old != NULL && --old->refcount == 0)
		shmem_free(ACCOUNT_SUBSCRIPTIONS, *holder, old->size);
	*holder = baseline;
}
