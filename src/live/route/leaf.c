/*
 * leaf.c
 *	  The tables and partitions that rows are written to, and the compiled tables they belong to.
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/local.h"
#include "live/catalog/catalog.h"
#include "live/route/leaf.h"

/* An entry of a LeafSet's hash table. */
typedef struct LeafEntry
{
	Oid relid;
	Leaf *leaf;
} LeafEntry;

/* Leaves by the OID of their relation, in a memory context of their own. */
typedef struct LeafSet
{
	MemoryContext context;
	HTAB *leaves; /* NULL while it is empty */
} LeafSet;

/* A leaf for each compiled table and each of its partitions, as of the last commit. */
static LeafSet members;
static uint64 members_generation; /* the compiled_generation that they are for */
static Leaf *last_member;		  /* the leaf that find_member() last returned */

/* The newest leaf of each relation that this transaction has written to, if it has run DDL. */
static LeafSet altered;

static void
clear_set(LeafSet *set)
{
	if (set->leaves != NULL)
		MemoryContextDelete(set->context);
	set->leaves = NULL;
}

static Leaf *
find_in_set(const LeafSet *set, Oid relid)
{
	LeafEntry *entry =
		set->leaves != NULL ? hash_search(set->leaves, &relid, HASH_FIND, NULL) : NULL;

	return entry != NULL ? entry->leaf : NULL;
}

/* Make a leaf with no ancestors, which takes the place of any earlier one for the relation. */
static Leaf *
add_to_set(LeafSet *set, Oid relid)
{
	Leaf *leaf;

	if (set->leaves == NULL)
	{
		set->context = TOP_CONTEXT("pushidx leaves");
		set->leaves = HASH_CREATE("pushidx leaves", 16, Oid, LeafEntry, set->context);
	}
	leaf = MemoryContextAllocZero(set->context, sizeof(Leaf));
	leaf->relid = relid;
	((LeafEntry *) hash_search(set->leaves, &relid, HASH_ENTER, NULL))->leaf = leaf;
	return leaf;
}

/* A digest of the virtual columns among a table's first "ncolumns". */
static uint64
virtuals_digest(const TableInfo *info, int ncolumns)
{
	uint64 digest = 0;

	for (int i = 0; i < ncolumns; i++)
		if (info->columns[i].virtual_expr != NULL)
			digest = digest_add(digest, info->columns[i].digest);
	return digest;
}

/* Record that a leaf belongs to a table, with the virtual columns that the table has now. */
static void
add_ancestor(Leaf *leaf, CompiledTable *table, bool joined)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(leaf));
	Ancestor *ancestor = palloc(sizeof(Ancestor));
	int ncolumns = table->virtual_columns != NIL ? table->info->desc->natts : 0;

	*ancestor = (Ancestor){table, joined, table->info->key_index, ncolumns,
						   virtuals_digest(table->info, ncolumns)};
	leaf->ancestors = lappend(leaf->ancestors, ancestor);
	MemoryContextSwitchTo(caller);
}

/* Rebuild "members" from the compiled tables. */
static void
list_members(void)
{
	dlist_iter iter;

	clear_set(&members);
	last_member = NULL;
	dlist_foreach(iter, &compiled_tables)
	{
		CompiledTable *table = dlist_container(CompiledTable, node, iter.cur);

		foreach_ptr(const MemberStorage, member, table->info->storage)
		{
			Leaf *leaf = find_in_set(&members, member->relid);

			if (leaf == NULL)
				leaf = add_to_set(&members, member->relid);
			leaf->file = member->file;
			add_ancestor(leaf, table, false);
		}
	}
	members_generation = compiled_generation;
}

/* Return a relation's leaf as of the last commit, or NULL if it belongs to no compiled table. */
static Leaf *
find_member(Oid relid)
{
	if (members_generation != compiled_generation)
		list_members();
	if (last_member == NULL || last_member->relid != relid)
		last_member = find_in_set(&members, relid);
	return last_member;
}

/* True if the table is among the leaf's ancestors.  The leaf may be NULL. */
static bool
belongs_to(const Leaf *leaf, const CompiledTable *table)
{
	foreach_ptr(Ancestor, ancestor, leaf != NULL ? leaf->ancestors : NIL)
		if (ancestor->table == table)
			return true;
	return false;
}

/* List the CompiledTables of a relation and of the tables that it is now a partition of. */
static List *
find_tables(Relation rel)
{
	Oid relid = RelationGetRelid(rel);
	List *lineage = lcons_oid(relid, get_partition_ancestors(relid));
	List *tables = NIL;

	foreach_oid(parent, lineage)
	{
		const Leaf *member = find_member(parent);

		foreach_ptr(Ancestor, ancestor, member != NULL ? member->ancestors : NIL)
			if (ancestor->table->relid == member->relid)
				tables = lappend(tables, ancestor->table);
	}
	return tables;
}

/*
 * Return the number of the column with the name and the type of "wanted", or InvalidAttrNumber.
 * The search starts at the same number, which is usually right.
 */
static AttrNumber
find_column_like(TupleDesc desc, Form_pg_attribute wanted)
{
	for (int n = 0; n < desc->natts && !wanted->attisdropped; n++)
	{
		Form_pg_attribute attr = TupleDescAttr(desc, (wanted->attnum - 1 + n) % desc->natts);

		if (attr->atttypid == wanted->atttypid &&
			strcmp(NameStr(attr->attname), NameStr(wanted->attname)) == 0)
			return attr->attnum;
	}
	return InvalidAttrNumber;
}

/*
 * Find each of the table's columns in the leaf.  Columns can be matched by name only while the
 * leaf's file is part of the table, so their numbers are kept for use after a detach or a rewrite.
 */
static void
map_columns(Ancestor *ancestor, const Leaf *leaf)
{
	MemoryContext context = GetMemoryChunkContext(ancestor);
	Relation table = RelationIdGetRelation(ancestor->table->relid);

	if (table == NULL)
		return;
	if (ancestor->leaf_attnums != NULL)
	{
		pfree(ancestor->leaf_attnums);
		pfree(ancestor->layouts);
	}
	ancestor->ncolumns = RelationGetNumberOfAttributes(table);
	ancestor->leaf_attnums = MemoryContextAlloc(context, ancestor->ncolumns * sizeof(AttrNumber));
	ancestor->layouts = MemoryContextAlloc(context, ancestor->ncolumns * sizeof(uint64));
	for (int i = 0; i < ancestor->ncolumns; i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(table), i);

		ancestor->leaf_attnums[i] = find_column_like(leaf->desc, column);
		ancestor->layouts[i] = catalog_type_layout(column->atttypid);
	}
	RelationClose(table);
}

/*
 * Copy the relation's tuple descriptor into the leaf.  Columns are only ever added to a file, so
 * its latest layout can read all its tuples.
 */
static void
copy_layout(Leaf *leaf, Relation rel)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(leaf));

	if (leaf->desc != NULL)
		FreeTupleDesc(leaf->desc);
	leaf->desc = CreateTupleDescCopyConstr(RelationGetDescr(rel));
	MemoryContextSwitchTo(caller);
}

/* True if the leaf stands for the relation's present file, as a part of exactly these tables. */
static bool
is_current(const Leaf *leaf, Relation rel, List *tables)
{
	foreach_ptr(CompiledTable, table, tables)
		if (!belongs_to(leaf, table))
			return false;
	return leaf->file == rel->rd_rel->relfilenode &&
		   list_length(leaf->ancestors) == list_length(tables);
}

/*
 * Bring a relation's leaf, which may be NULL, up to date with the transaction's DDL, and return it.
 * If the relation has a new file or belongs to other tables, the result is a new leaf.
 */
static Leaf *
follow_ddl(Leaf *leaf, Relation rel)
{
	List *tables = find_tables(rel);

	if (leaf == NULL || !is_current(leaf, rel, tables))
	{
		const Leaf *member = find_member(RelationGetRelid(rel));
		bool is_first = leaf == NULL;
		bool untouched = is_first && member != NULL && member->file == rel->rd_rel->relfilenode;

		if (leaf != NULL)
			leaf->incomplete = true;
		leaf = add_to_set(&altered, RelationGetRelid(rel));
		leaf->file = rel->rd_rel->relfilenode;
		leaf->altered = true;
		leaf->is_first = is_first;
		foreach_ptr(CompiledTable, table, tables)
			add_ancestor(leaf, table, !untouched || !belongs_to(member, table));
	}
	if (leaf->ancestors != NIL)
		copy_layout(leaf, rel);
	foreach_ptr(Ancestor, ancestor, leaf->ancestors)
		map_columns(ancestor, leaf);
	return leaf;
}

/*
 * Return the leaf that a relation has at this point of a transaction that has run DDL, or NULL if
 * the relation belongs to no compiled table.
 */
static Leaf *
find_altered(Relation rel)
{
	Oid relid = RelationGetRelid(rel);
	Leaf *leaf = find_in_set(&altered, relid);
	CommandId command = GetCatalogSnapshot(InvalidOid)->curcid; /* rises with each DDL */

	if (leaf == NULL && !rel->rd_rel->relispartition && find_member(relid) == NULL)
		return NULL;
	if (leaf == NULL || leaf->seen_at != command || leaf->file != rel->rd_rel->relfilenode)
	{
		MemoryContext caller = MemoryContextSwitchTo(CHILD_CONTEXT("pushidx leaf"));

		leaf = follow_ddl(leaf, rel);
		leaf->seen_at = command;
		MemoryContextDelete(MemoryContextSwitchTo(caller));
	}
	return leaf->ancestors != NIL ? leaf : NULL;
}

/*
 * Return the leaf for a change that is being replayed, or NULL if nobody has subscribed to the
 * relation or to a table that it is part of.  "ran_ddl" says whether the transaction has changed
 * the catalog.
 */
Leaf *
leaf_find(Relation rel, bool ran_ddl)
{
	AssertDecoder();
	return ran_ddl ? find_altered(rel) : find_member(RelationGetRelid(rel));
}

/* Note that the transaction has truncated a relation.  Returns its leaf until then, or NULL. */
Leaf *
leaf_truncate(Relation rel)
{
	Oid relid = RelationGetRelid(rel);
	Leaf *leaf = find_altered(rel);

	/* A file that the transaction has made is truncated in place, so force a new leaf. */
	if (leaf != NULL)
	{
		leaf->incomplete = true;
		(void) hash_search(altered.leaves, &relid, HASH_REMOVE, NULL);
	}
	return leaf;
}

/* Find which of the columns that the table has at the commit cannot be read from the leaf. */
static void
find_unknown_columns(Ancestor *ancestor, const Leaf *leaf)
{
	const TableInfo *info = ancestor->table->info;
	MemoryContext context = GetMemoryChunkContext(ancestor);
	AttrNumber *attnums = MemoryContextAllocZero(context, info->desc->natts * sizeof(AttrNumber));
	Bitmapset *unknown = NULL;
	Bitmapset *virtuals = NULL;
	MemoryContext caller;

	ancestor->same_layout = leaf->desc->natts == info->desc->natts;
	for (int i = 0; i < info->desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(info->desc, i);

		if (column->attisdropped)
			continue;
		if (i < ancestor->ncolumns && ancestor->layouts[i] == catalog_type_layout(column->atttypid))
			attnums[i] = ancestor->leaf_attnums[i];
		if (attnums[i] == InvalidAttrNumber)
			unknown = bms_add_member(unknown, i + 1);
		if (info->columns[i].virtual_expr != NULL)
			virtuals = bms_add_member(virtuals, i + 1);
		ancestor->same_layout &= attnums[i] == i + 1;
	}

	/*
	 * A virtual column is unknown too if it may read an unknown column, or if its expression is
	 * new, since that would give old rows values that they never had.
	 */
	if (!bms_is_empty(unknown) ||
		ancestor->virtuals_before != virtuals_digest(info, ancestor->columns_before))
		unknown = bms_join(unknown, virtuals);

	caller = MemoryContextSwitchTo(context);
	ancestor->leaf_attnums = attnums;
	ancestor->unknown = bms_copy(unknown);
	ancestor->readable = !bms_overlap(unknown, info->key);
	MemoryContextSwitchTo(caller);
}

/*
 * Find the key's columns in the leaf, or note that the ancestor's key is another.  A partition has
 * its parents' primary key, but tables without one may have chosen different unique indexes.
 */
static void
map_key(Leaf *leaf, Ancestor *ancestor)
{
	const Bitmapset *key = ancestor->table->info->key;
	Bitmapset *columns = NULL;

	foreach_column(attnum, key)
		columns = bms_add_member(columns, ancestor->leaf_attnums[attnum - 1]);
	if (leaf->nkeys == 0)
		foreach_column(attnum, columns)
			leaf->key[leaf->nkeys++] = attnum;

	ancestor->other_key = leaf->nkeys != bms_num_members(columns);
	for (int i = 0; i < leaf->nkeys; i++)
		ancestor->other_key |= !bms_is_member(leaf->key[i], columns);
}

/*
 * Work out how to read a leaf's tuples as rows of its tables.  This needs the catalog as of the
 * commit.
 *
 * A leaf is prepared only once.  A later change to its layout has its table described again, and
 * then list_members() makes all the leaves anew.
 */
void
leaf_prepare(Leaf *leaf)
{
	Relation rel;
	bool has_file;

	if (leaf->prepared)
		return;
	rel = RelationIdGetRelation(leaf->relid);
	has_file = rel != NULL && (!leaf->altered || leaf->file == rel->rd_rel->relfilenode);
	if (has_file)
		copy_layout(leaf, rel);
	if (rel != NULL)
		RelationClose(rel);
	if (leaf->desc == NULL)
		elog(ERROR, "could not open relation with OID %u", leaf->relid);

	foreach_ptr(Ancestor, ancestor, leaf->ancestors)
	{
		const TableInfo *info = ancestor->table->info;
		bool is_held = has_file && (!leaf->altered || list_member_oid(info->members, leaf->relid));

		/* If the key was dropped and added again, two rows may have had the same key in between. */
		ancestor->outdated =
			!is_held || leaf->incomplete || ancestor->key_before != info->key_index;
		ancestor->joined &= !(leaf->is_first && ancestor->table->kept_rows);
		if (info->problem.message != NULL)
			continue;
		if (is_held)
			map_columns(ancestor, leaf);
		find_unknown_columns(ancestor, leaf);
		if (ancestor->readable)
			map_key(leaf, ancestor);
	}
	leaf->prepared = true;
}

/* Free the leaves of a transaction that has run DDL, once it has been routed. */
void
leaf_end_transaction(void)
{
	clear_set(&altered);
}
