/*
 * journal.h
 *	  The changes of the transaction that the decoder is replaying, kept until its commit.
 *
 * Only at the commit is it known which versions of a row have survived, and what the transaction's
 * DDL has made of their tables.  The journal is in memory up to logical_decoding_work_mem, and past
 * that in a file beside those that the server has spilled the same transaction to.
 */
#ifndef PUSHIDX_ROUTE_JOURNAL_H
#define PUSHIDX_ROUTE_JOURNAL_H

#include "live/route/leaf.h"

/* One insert, update or delete.  The next entry's position is this one's plus its size. */
typedef struct JournalEntry
{
	Size size; /* a multiple of MAXIMUM_ALIGNOF */
	Leaf *leaf;
	EventCause cause;
	bool is_copy; /* the tuples follow; otherwise they lie in the server's memory */
	int nvalues;  /* TOASTed values that the change wrote, which follow the tuples */
	HeapTupleData tuples[NUM_VERSIONS]; /* of length zero for a version that there is not */
} JournalEntry;

/* Add a change whose tuples will stay in place until it is routed, and have no external values. */
extern void journal_append(Leaf *leaf, EventCause cause, HeapTuple old, HeapTuple new);

/* Add a copy of any other.  "desc" is the layout of its tuples. */
extern void journal_append_copy(Leaf *leaf, TupleDesc desc, EventCause cause, HeapTuple old,
								HeapTuple new);

/* The position after the last entry.  The first is at zero. */
extern int64 journal_end(void);

/* Can two entries concern one row?  Not if there is only one, or all insert, or all delete. */
extern bool journal_may_repeat(void);

/* An entry that has to be read from the file is allocated in the current context. */
extern JournalEntry *journal_read(int64 position);

/* Forget all entries, in the transaction that has read them. */
extern void journal_clear(void);

static inline HeapTuple
journal_tuple(JournalEntry *entry, Version version)
{
	return entry->tuples[version].t_len > 0 ? &entry->tuples[version] : NULL;
}

#endif /* PUSHIDX_ROUTE_JOURNAL_H */
