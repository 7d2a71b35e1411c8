/*
 * baseline.h
 *	  What the subscribers of a query hold: for each row its key, a digest and its rank.
 *
 * A baseline is one allocation in shared memory.  It is counted by reference, and does not change
 * once it is complete.  A refresh compares its result with the baseline, and makes the next one.
 */
#ifndef PUSHIDX_SUBSCRIPTION_BASELINE_H
#define PUSHIDX_SUBSCRIPTION_BASELINE_H

#include "lib/stringinfo.h"

#include "live/store/baseline_digest.h"
#include "shmem/heap.h"

/* One row.  The next one follows, aligned. */
typedef struct BaselineRow
{
	RowDigest128 digest;
	float8 rank; /* zero if the query has no order */
	uint32 key_length;
	char key[FLEXIBLE_ARRAY_MEMBER]; /* JSON, with no terminator */
} BaselineRow;

typedef struct Baseline
{
	Size size;		/* with its rows, which follow */
	int64 refcount; /* under Database.lock */
	int64 nrows;
	uint64 shape; /* a digest of the columns' names, the key, and whether there is an order */
	uint64 sum;	  /* of a hash of each row, so that it does not depend on their order */
} Baseline;

static inline const BaselineRow *
baseline_first(const Baseline *baseline)
{
	return (const BaselineRow *) (baseline + 1);
}

static inline const BaselineRow *
baseline_next(const BaselineRow *row)
{
	return (const BaselineRow *) ((const char *) row +
								  MAXALIGN(offsetof(BaselineRow, key) + row->key_length));
}

/* Building a baseline in local memory. */
extern StringInfo baseline_begin(uint64 shape);
extern void baseline_add(StringInfo local, const char *key, uint32 key_length, RowDigest128 digest,
						 float8 rank);
extern bool baseline_equal(const Baseline *a, const Baseline *b);

/* These need Database.lock exclusively, except the first. */
extern dsa_pointer baseline_share(StringInfo local);
extern void baseline_assign(dsa_pointer *holder, dsa_pointer baseline);

#endif /* PUSHIDX_SUBSCRIPTION_BASELINE_H */
