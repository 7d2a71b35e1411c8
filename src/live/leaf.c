/*
 * leaf.c
 *	  The tables and partitions that rows are written to, and the routed tables that they belong to.
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "live/leaf.h"

typedef struct LeafEntry
{
	Oid relid;
	Leaf *leaf;
} LeafEntry;

typedef struct LeafSet
{
	MemoryContext context;
	HTAB *leaves; /* NULL while it is empty */
} LeafSet;

/* The members of all routed tables, as of the last commit. */
static LeafSet members;
static uint64 members_generation;
static Leaf *last_member; /* that was found */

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
		HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(LeafEntry)};

		control.hcxt = set->context =
			AllocSetContextCreate(TopMemoryContext, "pushidx leaves", ALLOCSET_DEFAULT_SIZES);
		set->leaves =
			hash_create("pushidx leaves", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	}
	leaf = MemoryContextAllocZero(set->context, sizeof(Leaf));
	leaf->relid = relid;
	((LeafEntry *) hash_search(set->leaves, &relid, HASH_ENTER, NULL))->leaf = leaf;
	return leaf;
}

static void
add_ancestor(Leaf *leaf, RoutedTable *table, bool joined)
{
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(leaf));
	Ancestor *ancestor = palloc(sizeof(Ancestor));

	*ancestor = (Ancestor){table, joined};
	leaf->ancestors = lappend(leaf->ancestors, ancestor);
	MemoryContextSwitchTo(caller);
}

static void
list_members(void)
{
	dlist_iter iter;
	ListCell *cell;

	clear_set(&members);
	last_member = NULL;
	dlist_foreach(iter, &routed_tables)
	{
		RoutedTable *table = dlist_container(RoutedTable, node, iter.cur);

		foreach(cell, table->info->members)
		{
			Leaf *leaf = find_in_set(&members, lfirst_oid(cell));

			add_ancestor(leaf != NULL ? leaf : add_to_set(&members, lfirst_oid(cell)), table,
						 false);
		}
	}
	members_generation = routed_generation;
}

static Leaf *
find_member(Oid relid)
{
	if (members_generation != routed_generation)
		list_members();
	if (last_member == NULL || last_member->relid != relid)
		last_member = find_in_set(&members, relid);
	return last_member;
}

/* Give the leaf the routed tables of a relation, which is the leaf itself or a parent of it. */
static void
inherit_ancestors(Leaf *leaf, Oid relid)
{
	const Leaf *member = find_member(relid);
	ListCell *theirs;
	ListCell *ours;

	foreach(theirs, member != NULL ? member->ancestors : NIL)
	{
		RoutedTable *table = ((Ancestor *) lfirst(theirs))->table;
		bool known = false;

		foreach(ours, leaf->ancestors)
			known |= ((Ancestor *) lfirst(ours))->table == table;
		if (!known)
			add_ancestor(leaf, table, relid != leaf->relid);
	}
}

/* The leaf for the file that the relation has at this point of a transaction that has run DDL. */
static Leaf *
find_altered(Relation rel)
{
	Oid relid = RelationGetRelid(rel);
	Leaf *leaf = find_in_set(&altered, relid);
	ListCell *cell;

	if (leaf == NULL && !rel->rd_rel->relispartition && find_member(relid) == NULL)
		return NULL;
	if (leaf == NULL || leaf->file != rel->rd_rel->relfilenode)
	{
		leaf = add_to_set(&altered, relid);
		leaf->file = rel->rd_rel->relfilenode;
		inherit_ancestors(leaf, relid);
		foreach(cell, get_partition_ancestors(relid))
			inherit_ancestors(leaf, lfirst_oid(cell));
	}
	if (leaf->ancestors == NIL)
		return NULL;

	/* Columns are only ever added to a file, and the latest layout can read all its tuples. */
	if (leaf->desc == NULL || leaf->desc->natts != RelationGetNumberOfAttributes(rel))
	{
		MemoryContext caller = MemoryContextSwitchTo(altered.context);

		leaf->desc = CreateTupleDescCopyConstr(RelationGetDescr(rel));
		MemoryContextSwitchTo(caller);
	}
	return leaf;
}

Leaf *
leaf_find(Relation rel, bool ran_ddl)
{
	return ran_ddl ? find_altered(rel) : find_member(RelationGetRelid(rel));
}

Leaf *
leaf_truncate(Relation rel)
{
	Oid relid = RelationGetRelid(rel);
	Leaf *leaf = find_altered(rel);

	/* A file that the transaction has made is truncated in place. */
	if (leaf != NULL)
	{
		leaf->incomplete = true;
		(void) hash_search(altered.leaves, &relid, HASH_REMOVE, NULL);
	}
	return leaf;
}

static AttrNumber
find_same_column(TupleDesc desc, Form_pg_attribute wanted)
{
	for (int n = 0; n < desc->natts; n++)
	{
		Form_pg_attribute attr = TupleDescAttr(desc, (wanted->attnum - 1 + n) % desc->natts);

		if (attr->atttypid == wanted->atttypid &&
			strcmp(NameStr(attr->attname), NameStr(wanted->attname)) == 0)
			return attr->attnum;
	}
	return InvalidAttrNumber;
}

/* Find each column of the ancestor's table in a leaf's layout. */
static void
map_columns(Ancestor *ancestor, TupleDesc desc)
{
	const TableInfo *info = ancestor->table->info;

	if (!(ancestor->readable = info->problem.message == NULL))
		return;
	ancestor->leaf_attnums = palloc(info->desc->natts * sizeof(AttrNumber));
	ancestor->same_layout = desc->natts == info->desc->natts;
	for (int i = 0; i < info->desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(info->desc, i);
		AttrNumber attnum =
			column->attisdropped ? InvalidAttrNumber : find_same_column(desc, column);

		ancestor->leaf_attnums[i] = attnum;
		ancestor->readable &= column->attisdropped || attnum != InvalidAttrNumber;
		ancestor->same_layout &= column->attisdropped || attnum == i + 1;
	}
}

/* A partition has its parents' primary key, so any ancestor's will do. */
static void
map_key(Leaf *leaf, const Ancestor *ancestor)
{
	leaf->nkeys = 0;
	for (int attnum = -1; (attnum = bms_next_member(ancestor->table->info->key, attnum)) >= 0;)
		leaf->key[leaf->nkeys++] = ancestor->leaf_attnums[attnum - 1];
}

/* Take the relation's present layout, unless it has lost the file that the tuples are from. */
static bool
copy_layout(Leaf *leaf)
{
	Relation rel = RelationIdGetRelation(leaf->relid);
	bool has_file;

	if (rel == NULL)
		return false;
	has_file = !OidIsValid(leaf->file) || leaf->file == rel->rd_rel->relfilenode;
	if (has_file)
		leaf->desc = CreateTupleDescCopyConstr(RelationGetDescr(rel));
	RelationClose(rel);
	return has_file;
}

/*
 * A change to a member's layout has its table described again, which renews all the members.  So a
 * leaf is prepared only once.
 */
void
leaf_prepare(Leaf *leaf)
{
	MemoryContext caller;
	bool has_file;
	ListCell *cell;

	if (leaf->prepared)
		return;
	caller = MemoryContextSwitchTo(GetMemoryChunkContext(leaf));
	has_file = copy_layout(leaf);
	if (leaf->desc == NULL)
		elog(ERROR, "could not open relation with OID %u", leaf->relid);
	foreach(cell, leaf->ancestors)
	{
		Ancestor *ancestor = lfirst(cell);

		ancestor->outdated = !has_file || leaf->incomplete ||
							 (OidIsValid(leaf->file) &&
							  !list_member_oid(ancestor->table->info->members, leaf->relid));
		map_columns(ancestor, leaf->desc);
		if (ancestor->readable)
			map_key(leaf, ancestor);
	}
	leaf->prepared = true;
	MemoryContextSwitchTo(caller);
}

void
leaf_end_transaction(void)
{
	clear_set(&altered);
}
