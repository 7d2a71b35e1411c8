/*
 * journal.h
 *	  The changes of the transaction that the decoder is replaying, kept until its commit.
 *
 * Only at the commit is it known which versions of a row have survived, and what the transaction's
 * DDL has made of their tables.  The journal is in memory up to logical_decoding_work_mem.  Past
 * that it goes to a file in the slot's directory, where the server spills the same transaction.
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
	HeapTupleData tuples[NUM_VERSIONS]; /* of length zero for a missing version */
} JournalEntry;

extern void journal_append(Leaf *leaf, EventCause cause, HeapTuple old, HeapTuple new);
extern void journal_append_copy(Leaf *leaf, TupleDesc desc, EventCause cause, HeapTuple old,
								HeapTuple new);
extern int64 journal_end(void);
extern bool journal_may_repeat(void);
extern JournalEntry *journal_read(int64 position);
extern void journal_clear(void);

/* Return one version of an entry's row, or NULL if it has no such version. */
static inline HeapTuple
journal_tuple(JournalEntry *entry, Version version)
{
	return entry->tuples[version].t_len > 0 ? &entry->tuples[version] : NULL;
}

#endif /* PUSHIDX_ROUTE_JOURNAL_H */
