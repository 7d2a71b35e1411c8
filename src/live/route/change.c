/*
 * change.c
 *	  Turning a change of a leaf's tuples into rows of the compiled tables that it belongs to.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "live/decoder/control_event.h"
#include "live/route/change.h"
#include "live/sandbox/trial.h"

/*
 * change_context() keeps this much memory from one change to the next, so that few changes call
 * malloc().
 */
#define CHANGE_MEMORY ((Size) 512 * 1024)

/* True if some CompiledTable has its "gap" set. */
static bool any_gaps;

/* The memory context to route one change in.  Each user resets it afterwards. */
static inline MemoryContext
change_context(void)
{
	static MemoryContext context;

	if (unlikely(context == NULL))
		context = AllocSetContextCreate(TopMemoryContext, "pushidx change", CHANGE_MEMORY,
										CHANGE_MEMORY, ALLOCSET_DEFAULT_MAXSIZE);
	return context;
}

/* Deform a leaf's tuple into a slot that has the ancestor's columns.  Unknown ones become NULL. */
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
 * Replace the new row's on-disk TOAST pointers with the values in the version that it replaced,
 * which has them inline.  Such a pointer stands for a value that the UPDATE left alone.  Its data
 * may be gone, so it must never be followed.  Returns false if a value cannot be found.
 */
static bool
fill_unchanged_toast(const Ancestor *ancestor, TupleDesc desc, HeapTuple replaced,
					 TupleTableSlot *new)
{
	for (int i = 0; i < new->tts_tupleDescriptor->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(new->tts_tupleDescriptor, i);
		bool isnull = true;

		if (column->attisdropped || column->attlen != -1 || new->tts_isnull[i] ||
			!VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(new->tts_values[i])))
			continue;
		if (replaced != NULL)
			new->tts_values[i] = heap_getattr(replaced, ancestor->leaf_attnums[i], desc, &isnull);
		if (isnull)
			return false;
	}
	return true;
}

/* Compute a virtual column in each version of the row.  trial_run_all() calls this. */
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

/*
 * Set a virtual column that could not be computed to NULL, and reset the subscriptions that read
 * it.  Their load will raise the same error, if their query really does reach the row.
 */
static void
give_up_column(const Change *change, AttrNumber attnum)
{
	dlist_iter iter;

	for (int version = 0; version < NUM_VERSIONS; version++)
		if (change->rows[version] != NULL)
			change->rows[version]->tts_isnull[attnum - 1] = true;
	compiled_note_unkept(change->table);

	dlist_foreach(iter, &change->table->templates)
	{
		CompiledTemplate *template = dlist_container(CompiledTemplate, node, iter.cur);

		if (route_is_for(change, template->spec) &&
			(bms_is_member(attnum, template_columns_read(template->spec, change->table->info)) ||
			 bms_is_member(attnum, template_columns(template->spec, USE_POLICY))))
			control_reset_all(compiled_template_subscriptions(template), CAUSE_ERROR,
							  "a virtual generated column could not be computed for a row");
	}
}

/* Compute the table's virtual columns for a change, in the sandbox. */
static void
compute_virtual_columns(Change *change)
{
	List *trials = NIL;

	foreach_ptr(VirtualColumn, column, change->table->virtual_columns)
		trials = trial_add(trials, column, (Persona){SANDBOX_NOBODY}, SANDBOX_NOBODY);
	trial_run_all(trials, compute_virtual_column, change);
	foreach_ptr(Trial, trial, trials)
		if (trial->failure.message != NULL)
			give_up_column(change, ((VirtualColumn *) trial->subject)->attnum);
}

/* Fill in the rows of a change.  Returns false if they cannot be known. */
static bool
read_rows(Change *change, const Leaf *leaf, const Ancestor *ancestor, const LeafChange *source)
{
	if (!ancestor->readable)
		return false;
	for (int version = 0; version < NUM_VERSIONS; version++)
	{
		HeapTuple tuple = source->tuples[version];

		if (tuple == NULL)
			continue;
		change->rows[version] = change->table->rows[version];
		change->rows[version]->tts_tableOid = leaf->relid;
		change->is_large |= HeapTupleHasExternal(tuple) || tuple->t_len > BLCKSZ;
		deform(ancestor, leaf->desc, tuple, change->rows[version]);
	}
	if (change->is_large && change->rows[VERSION_NEW] != NULL &&
		!fill_unchanged_toast(ancestor, leaf->desc, source->replaced, change->rows[VERSION_NEW]))
		return false;
	if (change->table->virtual_columns != NIL && change->unknown == NULL)
		compute_virtual_columns(change);
	return true;
}

/* Have change_report_gaps() reset a table's subscriptions.  The first cause is the one reported. */
static void
leave_gap(CompiledTable *table, EventCause cause)
{
	if (table->gap == CAUSE_NONE)
		table->gap = cause;
	compiled_note_unkept(table);
	any_gaps = true;
}

/* Note that a leaf's rows have changed in a way that no row event will tell. */
void
change_leave_gap(const Leaf *leaf, EventCause cause)
{
	foreach_ptr(Ancestor, ancestor, leaf->ancestors)
		leave_gap(ancestor->table, cause);
}

/* True if change_prefilter() can be used on a leaf's changes. */
bool
change_can_prefilter(const Leaf *leaf)
{
	foreach_ptr(const Ancestor, ancestor, leaf->ancestors)
		if (!ancestor->readable || ancestor->unknown != NULL || ancestor->outdated ||
			!prefilter_suits(ancestor->table))
			return false;
	return true;
}

/* Return a bit for each change of a run that has to be routed.  Higher bits may be set too. */
uint32
change_prefilter(const Leaf *leaf, const Run *run)
{
	MemoryContext caller = MemoryContextSwitchTo(change_context());
	uint32 wanted = 0;

	foreach_ptr(const Ancestor, ancestor, leaf->ancestors)
		wanted |= prefilter_run(ancestor->table, run, leaf->desc, ancestor->leaf_attnums);
	MemoryContextReset(MemoryContextSwitchTo(caller));
	return wanted;
}

/* Note that a leaf's tables have changed, and add the changes to the count in pushidx.workers. */
void
change_count(const Leaf *leaf, int count)
{
	database_add_to_counter(&database->changes, (uint64) count * list_length(leaf->ancestors));
	foreach_ptr(Ancestor, ancestor, leaf->ancestors)
	{
		ancestor->table->changed_at = database->cuts;
		if (!compiled_keeps_history(ancestor->table))
			ancestor->table->unkept_at = database->cuts;
	}
}

/*
 * Choose which of a table's subscriptions a change is for.  A net effect must be between versions
 * that the table really held before and after the transaction.  Where DDL or a second key has left
 * that in doubt, no net effect is routed, and the subscriptions are reset.
 */
static inline Recipients
choose_recipients(const Ancestor *ancestor, const LeafChange *source)
{
	Recipients recipients = source->recipients;

	if (ancestor->outdated || (ancestor->joined && source->cause != CAUSE_INSERT) ||
		(ancestor->other_key && recipients == TO_NET_EFFECT))
	{
		recipients &= TO_EACH_CHANGE;
		leave_gap(ancestor->table, CAUSE_SCHEMA);
	}
	return recipients == TO_EACH_CHANGE && ancestor->table->each_change == 0 ? TO_NOBODY
																			 : recipients;
}

/* Route a leaf's change to the subscriptions of each table that the leaf belongs to. */
void
change_route(const Leaf *leaf, const LeafChange *source, CommitPosition commit)
{
	MemoryContext caller = MemoryContextSwitchTo(change_context());

	foreach_ptr(const Ancestor, ancestor, leaf->ancestors)
	{
		Change change = {.table = ancestor->table,
						 .cause = source->cause,
						 .recipients = choose_recipients(ancestor, source),
						 .unknown = ancestor->unknown,
						 .commit_pos = commit};

		if (change.recipients == TO_NOBODY)
			continue;
		if (change.unknown != NULL)
			leave_gap(change.table, CAUSE_SCHEMA);
		if (!read_rows(&change, leaf, ancestor, source))
		{
			leave_gap(change.table, CAUSE_SCHEMA);
			continue;
		}
		route_change(&change);
	}
	MemoryContextReset(MemoryContextSwitchTo(caller));
}

/*
 * Hand a leaf's change to a callback for each table whose changes are kept in the history.  A
 * change that cannot be read has left a gap when it was routed.
 */
void
change_keep(const Leaf *leaf, const LeafChange *source, ChangeKeeper keep, void *arg)
{
	MemoryContext caller = MemoryContextSwitchTo(change_context());

	foreach_ptr(const Ancestor, ancestor, leaf->ancestors)
	{
		Change change = {ancestor->table, source->cause, TO_ALL};

		if (compiled_keeps_history(change.table) && !ancestor->outdated &&
			ancestor->unknown == NULL && read_rows(&change, leaf, ancestor, source))
			keep(&change, arg);
		else
			compiled_note_unkept(change.table);
	}
	MemoryContextReset(MemoryContextSwitchTo(caller));
}

/* Reset the subscriptions of the tables that this transaction has left a gap in. */
void
change_report_gaps(void)
{
	dlist_iter iter;

	if (!any_gaps)
		return;
	dlist_foreach(iter, &compiled_tables)
	{
		CompiledTable *table = dlist_container(CompiledTable, node, iter.cur);

		if (table->gap != CAUSE_NONE)
			control_reset_all(
				compiled_table_subscriptions(table), table->gap,
				table->gap == CAUSE_TRUNCATE
					? "the table, or a partition of it, was truncated"
					: "the table was altered in a way that left some changes unreadable");
		table->gap = CAUSE_NONE;
	}
	any_gaps = false;
}
