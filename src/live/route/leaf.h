/*
 * leaf.h
 *	  The tables and partitions that rows are written to, and the compiled tables they belong to.
 *
 * A "leaf" is a table or partition that holds rows itself.  Its "ancestors" are the CompiledTables
 * that it belongs to, which may include its own relation.
 *
 * While a transaction is replayed, each change is added to the journal (journal.h) with its leaf.
 * At the commit, the change is read as a row of each table that the leaf belongs to.  The
 * transaction's locks have kept others from altering the leaf in between, but the transaction may
 * have done so itself.  A transaction that has run DDL therefore gets leaves of its own: one for
 * each file that a relation had, and for each place that it had among the partitions, with a copy
 * of that file's layout.
 *
 * Only the decoder uses this module.
 */
#ifndef PUSHIDX_ROUTE_LEAF_H
#define PUSHIDX_ROUTE_LEAF_H

#include "utils/rel.h"

#include "live/decoder/compiled.h"

/* One of the compiled tables that a leaf belongs to, which may be the leaf's own relation. */
typedef struct Ancestor
{
	CompiledTable *table;
	bool joined;			/* the table did not hold the leaf's rows when the transaction began */
	Oid key_before;			/* the index of its key then */
	int columns_before;		/* how many columns the table had then, if any was virtual */
	uint64 virtuals_before; /* a digest of the virtual ones */

	/*
	 * These arrays have an element for each column that the table had when it last held the leaf.
	 */
	int ncolumns;
	AttrNumber *leaf_attnums; /* the column's number in the leaf */
	uint64 *layouts;		  /* catalog_type_layout() of the column's type */

	/* leaf_prepare() sets the rest, and fits "leaf_attnums" to the table's present columns. */
	Bitmapset *unknown; /* columns whose values the leaf's tuples do not tell */
	bool readable;		/* no unknown column is in the key */
	bool other_key;		/* its key is not the leaf's, by which net effects are found */
	bool outdated;		/* the leaf's changes do not give the table's rows at the commit */
	bool same_layout;	/* the columns are in the same places */
} Ancestor;

/* A relation that rows are written to, under one file and one layout. */
typedef struct Leaf
{
	Oid relid;
	Oid file;		   /* its relfilenode, as of its changes */
	bool altered;	   /* it belongs to a transaction that has run DDL */
	bool is_first;	   /* that transaction has had no earlier leaf for the relation */
	CommandId seen_at; /* the command of that transaction that it is up to date with */
	bool incomplete;   /* some changes could not be journaled, or went to a later leaf */
	List *ancestors;
	TupleDesc desc; /* that its tuples are read with */

	/* leaf_prepare() sets the rest. */
	bool prepared;
	int nkeys;						/* zero if no ancestor is readable */
	AttrNumber key[INDEX_MAX_KEYS]; /* where the key's columns are */
} Leaf;

extern Leaf *leaf_find(Relation rel, bool ran_ddl);
extern Leaf *leaf_truncate(Relation rel);
extern void leaf_prepare(Leaf *leaf);
extern void leaf_end_transaction(void);

#endif /* PUSHIDX_ROUTE_LEAF_H */
