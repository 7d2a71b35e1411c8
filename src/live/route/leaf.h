/*
 * leaf.h
 *	  The tables and partitions that rows are written to, and the routed tables that they belong to.
 *
 * A change is journaled under its leaf while the transaction is replayed, and is read at the commit
 * as a row of each routed table.  The transaction's locks have kept others from altering the leaf
 * in between, but it may have done so itself.  Such a transaction gets leaves of its own: one for
 * each file that a relation had, and for each place among the partitions, with a copy of that
 *file's layout.  This module is the decoder's.
 */
#ifndef PUSHIDX_ROUTE_LEAF_H
#define PUSHIDX_ROUTE_LEAF_H

#include "utils/rel.h"

#include "live/decoder/compiled.h"

/* One of the routed tables that a leaf belongs to. */
typedef struct Ancestor
{
	CompiledTable *table;
	bool joined;			/* the table did not hold the leaf's rows when the transaction began */
	int columns_before;		/* how many the table had then */
	uint64 virtuals_before; /* a digest of the virtual ones */

	/* For each column that the table had when it last held the leaf. */
	int ncolumns;
	AttrNumber *leaf_attnums;
	uint64 *layouts; /* of their types */

	/* leaf_prepare() sets the rest, and fits "leaf_attnums" to the table's present columns. */
	Bitmapset *unknown; /* columns whose values the leaf's tuples do not tell */
	bool readable;		/* none of those is in the key */
	bool outdated;		/* the leaf's changes do not tell what the table holds in the end */
	bool same_layout;	/* the columns are in the same places */
} Ancestor;

typedef struct Leaf
{
	Oid relid;
	Oid file;		   /* as of its changes */
	bool altered;	   /* it belongs to a transaction that has run DDL */
	CommandId seen_at; /* the command of that transaction that it is up to date with */
	bool incomplete;   /* some changes could not be journaled, or went to a later leaf */
	List *ancestors;
	TupleDesc desc; /* that its tuples are read with */

	/* leaf_prepare() sets the rest. */
	bool prepared;
	int nkeys; /* zero if no ancestor is readable */
	AttrNumber key[INDEX_MAX_KEYS];
} Leaf;

/*
 * The leaf for a change that is being replayed, or NULL if nobody has subscribed to the relation or
 * to a table that it is part of.  "ran_ddl" says whether the transaction has changed the catalog.
 */
extern Leaf *leaf_find(Relation rel, bool ran_ddl);

/* The transaction has truncated the relation.  Returns the leaf that it had until then, or NULL. */
extern Leaf *leaf_truncate(Relation rel);

/* Work out how to read the leaf's tuples.  This needs the catalog as of the commit. */
extern void leaf_prepare(Leaf *leaf);

/* The transaction has been routed. */
extern void leaf_end_transaction(void);

#endif /* PUSHIDX_ROUTE_LEAF_H */
