/*
 * change.c
 *	  From a decoded change of a table or partition to rows of the tables it belongs to.
 *
 * A transaction may alter a table and then write to it.  Our filters would misread such
 * rows, so we check the layout whenever the catalog has moved, and if it is not the one
 * we compiled for, skip the rest of the transaction and reset.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "port/pg_bitutils.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "filter/catalog.h"
#include "filter/trial.h"
#include "live/change.h"
#include "live/notice.h"
#include "live/route.h"

/* Kept from one change to the next, so that few go to the kernel for more. */
#define CHANGE_MEMORY ((Size) 512 * 1024)

/* One of the routed tables that a leaf belongs to. */
typedef struct Ancestor
{
	RoutedTable *table;
	List *relids; /* the table and the leaf */
	uint64 checked_at;
	bool same_layout;
	AttrNumber *leaf_attnums; /* for each of the table's columns */
} Ancestor;

struct Leaf
{
	Oid relid;
	List *ancestors;
};

static MemoryContext leaves_context;
static HTAB *leaves;
static uint64 leaves_generation;
static Leaf *last_leaf; /* that was found */
static MemoryContext change_context;
static bool any_gaps;

static void
add_leaves(RoutedTable *table)
{
	ListCell *cell;

	foreach(cell, table->info->members)
	{
		bool found;
		Leaf *leaf = hash_search(leaves, &lfirst_oid(cell), HASH_ENTER, &found);
		Ancestor *ancestor = palloc0(sizeof(Ancestor));

		ancestor->table = table;
		ancestor->relids = list_make2_oid(table->relid, leaf->relid);
		leaf->ancestors = lappend(found ? leaf->ancestors : NIL, ancestor);
	}
}

static void
rebuild_leaves(void)
{
	HASHCTL control = {.keysize = sizeof(Oid), .entrysize = sizeof(Leaf)};
	MemoryContext caller;
	dlist_iter iter;

	if (leaves_context == NULL)
	{
		leaves_context =
			AllocSetContextCreate(TopMemoryContext, "pushidx leaves", ALLOCSET_DEFAULT_SIZES);
		change_context = AllocSetContextCreate(TopMemoryContext, "pushidx change", CHANGE_MEMORY,
											   CHANGE_MEMORY, ALLOCSET_DEFAULT_MAXSIZE);
	}
	MemoryContextReset(leaves_context);
	last_leaf = NULL;
	caller = MemoryContextSwitchTo(leaves_context);
	control.hcxt = leaves_context;
	leaves = hash_create("pushidx leaves", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	dlist_foreach(iter, &routed_tables)
		add_leaves(dlist_container(RoutedTable, node, iter.cur));
	leaves_generation = routed_generation;
	MemoryContextSwitchTo(caller);
}

Leaf *
change_find_leaf(Oid relid)
{
	if (leaves == NULL || leaves_generation != routed_generation)
		rebuild_leaves();
	if (last_leaf == NULL || last_leaf->relid != relid)
		last_leaf = hash_search(leaves, &relid, HASH_FIND, NULL);
	return last_leaf;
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

/* Can the leaf's rows be read as the table that we described?  If so, find out how. */
static bool
map_columns(Ancestor *ancestor, Relation leaf)
{
	const TableInfo *info = ancestor->table->info;
	TupleDesc desc = RelationGetDescr(leaf);
	uint64 now = catalog_clock();
	Relation root;
	bool usable;

	if (!catalog_changed_since(ancestor->checked_at, ancestor->relids))
	{
		ancestor->checked_at = now;
		return true;
	}
	if ((root = RelationIdGetRelation(info->relid)) == NULL)
		return false;
	usable = table_has_layout(info, RelationGetDescr(root));
	RelationClose(root);

	if (ancestor->leaf_attnums == NULL)
		ancestor->leaf_attnums =
			MemoryContextAlloc(leaves_context, info->desc->natts * sizeof(AttrNumber));
	ancestor->same_layout = desc->natts == info->desc->natts;
	for (int i = 0; i < info->desc->natts && usable; i++)
	{
		Form_pg_attribute column = TupleDescAttr(info->desc, i);
		AttrNumber attnum =
			column->attisdropped ? InvalidAttrNumber : find_same_column(desc, column);

		ancestor->leaf_attnums[i] = attnum;
		usable = column->attisdropped || attnum != InvalidAttrNumber;
		ancestor->same_layout &= column->attisdropped || attnum == i + 1;
	}
	ancestor->checked_at = usable ? now : 0;
	return usable;
}

static bool
is_readable(Ancestor *ancestor, Relation leaf)
{
	return leaf->rd_rel->relreplident == REPLICA_IDENTITY_FULL && map_columns(ancestor, leaf);
}

static void
deform(const Ancestor *ancestor, TupleDesc desc, HeapTuple tuple, TupleTableSlot *row)
{
	Datum *values;
	bool *isnull;

	if (ancestor->same_layout)
	{
		heap_deform_tuple(tuple, desc, row->tts_values, row->tts_isnull);
		return;
	}
	values = palloc(desc->natts * sizeof(Datum));
	isnull = palloc(desc->natts * sizeof(bool));
	heap_deform_tuple(tuple, desc, values, isnull);
	for (int i = 0; i < row->tts_tupleDescriptor->natts; i++)
	{
		AttrNumber attnum = ancestor->leaf_attnums[i];

		row->tts_isnull[i] = attnum == InvalidAttrNumber || isnull[attnum - 1];
		row->tts_values[i] = row->tts_isnull[i] ? 0 : values[attnum - 1];
	}
}

/*
 * A TOASTed value that an UPDATE left alone is a pointer to data that may be gone, and
 * must never be followed.  The old version has it inline.
 */
static bool
fill_unchanged_toast(const Change *change)
{
	TupleTableSlot *old = change->rows[VERSION_OLD];
	TupleTableSlot *new = change->rows[VERSION_NEW];
	TupleDesc desc = new->tts_tupleDescriptor;

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);

		if (column->attisdropped || column->attlen != -1 || new->tts_isnull[i] ||
			!VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(new->tts_values[i])))
			continue;
		if (old == NULL || old->tts_isnull[i])
			return false;
		new->tts_values[i] = old->tts_values[i];
	}
	return true;
}

static void
compute_virtual_column(void *subject, void *arg)
{
	const VirtualColumn *column = subject;
	const Change *change = arg;

	if (column->state == NULL)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a virtual generated column cannot be computed")));
	for (int version = 0; version < NUM_VERSIONS; version++)
	{
		TupleTableSlot *row = change->rows[version];

		if (row != NULL)
			row->tts_values[column->attnum - 1] =
				expression_evaluate(column->state, row, &row->tts_isnull[column->attnum - 1]);
	}
}

/* Their load will raise the same error, if their query really does reach it. */
static void
give_up_column(const Change *change, AttrNumber attnum)
{
	dlist_iter iter;

	for (int version = 0; version < NUM_VERSIONS; version++)
		if (change->rows[version] != NULL)
			change->rows[version]->tts_isnull[attnum - 1] = true;

	dlist_foreach(iter, &change->table->templates)
	{
		RoutedTemplate *template = dlist_container(RoutedTemplate, node, iter.cur);

		if (bms_is_member(attnum, template_columns_read(template->spec, change->table->info)) ||
			bms_is_member(attnum, template_columns(template->spec, USE_POLICY)))
			notice_reset_all(routed_template_subscriptions(template), CAUSE_ERROR,
							 "a virtual generated column could not be computed for a row");
	}
}

static void
compute_virtual_columns(Change *change)
{
	List *trials = NIL;
	ListCell *cell;

	foreach(cell, change->table->virtual_columns)
		trials = trial_add(trials, lfirst(cell), (Persona){SANDBOX_NOBODY}, SANDBOX_NOBODY);
	trial_run_all(trials, compute_virtual_column, change);
	foreach(cell, trials)
	{
		Trial *trial = lfirst(cell);

		if (trial->failure.message != NULL)
			give_up_column(change, ((VirtualColumn *) trial->subject)->attnum);
	}
}

/* Fill in the change's rows.  False if we cannot know them. */
static bool
read_rows(Change *change, Ancestor *ancestor, Relation rel, HeapTuple const *tuples)
{
	bool wanted[NUM_VERSIONS] = {change->cause != CAUSE_INSERT, change->cause != CAUSE_DELETE};

	if (!is_readable(ancestor, rel))
		return false;
	for (int version = 0; version < NUM_VERSIONS; version++)
	{
		if (!wanted[version])
			continue;
		if (tuples[version] == NULL)
			return false;
		change->rows[version] = change->table->rows[version];
		change->is_large |=
			HeapTupleHasExternal(tuples[version]) || tuples[version]->t_len > BLCKSZ;
		deform(ancestor, RelationGetDescr(rel), tuples[version], change->rows[version]);
	}
	if (change->is_large && wanted[VERSION_NEW] && !fill_unchanged_toast(change))
		return false;
	if (change->table->virtual_columns != NIL)
		compute_virtual_columns(change);
	return true;
}

static void
leave_gap(RoutedTable *table, EventCause cause)
{
	if (table->gap == CAUSE_NONE)
		table->gap = cause;
	any_gaps = true;
}

bool
change_can_sift(const Leaf *leaf)
{
	ListCell *cell;

	foreach(cell, leaf->ancestors)
	{
		const RoutedTable *table = ((Ancestor *) lfirst(cell))->table;

		if (table->gap != CAUSE_NONE || !sieve_suits(table))
			return false;
	}
	return true;
}

uint32
change_sift(Leaf *leaf, Relation rel, const Run *run)
{
	MemoryContext caller = MemoryContextSwitchTo(change_context);
	uint32 all = PG_UINT32_MAX >> (32 - run->count);
	uint32 wanted = 0;
	ListCell *cell;

	foreach(cell, leaf->ancestors)
	{
		Ancestor *ancestor = lfirst(cell);

		wanted |=
			is_readable(ancestor, rel)
				? sieve_sift(ancestor->table, run, RelationGetDescr(rel), ancestor->leaf_attnums)
				: all;
	}
	database_tally(&database->changes,
				   (uint64) pg_popcount32(all & ~wanted) * list_length(leaf->ancestors));
	MemoryContextSwitchTo(caller);
	MemoryContextReset(change_context);
	return wanted;
}

void
change_route(Leaf *leaf, Relation rel, EventCause cause, HeapTuple old, HeapTuple new,
			 Moment moment)
{
	MemoryContext caller = MemoryContextSwitchTo(change_context);
	HeapTuple tuples[NUM_VERSIONS] = {old, new};
	ListCell *cell;

	foreach(cell, leaf->ancestors)
	{
		Ancestor *ancestor = lfirst(cell);
		Change change = {.table = ancestor->table, .cause = cause, .moment = moment};

		if (change.table->gap != CAUSE_NONE)
			continue;
		if (read_rows(&change, ancestor, rel, tuples))
			route_change(&change);
		else
			leave_gap(change.table, CAUSE_SCHEMA);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(change_context);
}

void
change_truncate(Leaf *leaf)
{
	ListCell *cell;

	foreach(cell, leaf->ancestors)
		leave_gap(((Ancestor *) lfirst(cell))->table, CAUSE_TRUNCATE);
}

void
change_report_gaps(void)
{
	dlist_iter iter;

	if (!any_gaps)
		return;
	dlist_foreach(iter, &routed_tables)
	{
		RoutedTable *table = dlist_container(RoutedTable, node, iter.cur);

		if (table->gap != CAUSE_NONE)
			notice_reset_all(routed_table_subscriptions(table), table->gap,
							 table->gap == CAUSE_TRUNCATE
								 ? "the table, or a partition of it, was truncated"
								 : "the table was altered and written to in one transaction");
		table->gap = CAUSE_NONE;
	}
	any_gaps = false;
}
