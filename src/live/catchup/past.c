/*
 * past.c
 *	  Resolving a filter as of the commits that it is behind by.
 *
 * This does afterwards what would have happened if there had been a cut at each commit.  The filter
 * is resolved as of one commit, with undo.h, and the history is then read on until a commit matches
 * one of the dependencies which that has shown, or comes after its timer.
 */
#include "postgres.h"

#include "access/relation.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/attempt.h"
#include "base/compat.h"
#include "base/local.h"
#include "base/settings.h"
#include "live/catalog/premise.h"
#include "live/catchup/history_file.h"
#include "live/catchup/past.h"
#include "live/catchup/undo.h"
#include "live/filter/filter.h"
#include "live/narrow/narrow.h"

/* The most predicates, and bytes of them, that one task keeps. */
#define MAX_CHANGES 5000
#define MAX_BYTES (INT64CONST(64) * 1024 * 1024)

struct Past
{
	Refresh *refresh;
	const Resolving *model; /* ready for resolve_source() */
	const TableInfo *table;
	const LoadItem *after; /* the predicate at the cut */
	MemoryContext context;
	Undo *undo;
	HistoryReader *reader;
	int64 bytes; /* of the predicates that have been kept */
};

/* Resolving the filter once.  The caller sets the first four fields. */
typedef struct Moment
{
	Past *past;
	int64 position; /* the history from here on is undone */
	TimestampTz time;
	bool finds_next;

	UndoOutcome outcome;
	Resolving resolving;
	Recording recording;
	TimestampTz due_at;
	List *dependencies; /* Matchers */
	int64 next;			/* where the first transaction begins that may change the predicate again */
} Moment;

/* A dependency, ready to be tested on the records of the history. */
typedef struct Matcher
{
	const Resolving *resolving;
	Filter *filter; /* NULL until it is first needed */
	TupleDesc desc;
	TupleTableSlot *slots[NUM_VERSIONS];
} Matcher;

/* Prepare for the other functions, whose results are in the current memory context. */
Past *
past_begin(Refresh *refresh, const Resolving *model, const TableInfo *table, const LoadItem *after)
{
	Past *past = palloc(sizeof(Past));

	*past = (Past){refresh,
				   model,
				   table,
				   after,
				   CurrentMemoryContext,
				   undo_begin(refresh),
				   history_file_open()};
	return past;
}

/* Could a record's change matter to a dependency?  This judges as the decoder would have. */
static bool
matches(Matcher *matcher, HistoryRecord *record)
{
	const SubscriptionRequest *request = &matcher->resolving->request;
	TupleTableSlot *rows[NUM_VERSIONS];
	bool accepts[NUM_VERSIONS];

	if (!history_file_fits(record, matcher->desc))
		return true;
	sandbox_become(template_persona(request->template));
	for (Version version = 0; version < NUM_VERSIONS; version++)
	{
		rows[version] = history_file_row(record, version, matcher->slots[version]);
		accepts[version] = rows[version] != NULL &&
						   filter_accepts(matcher->filter, request->constants->data, rows[version]);
	}
	return accepts[VERSION_OLD] != accepts[VERSION_NEW] ||
		   (accepts[VERSION_OLD] &&
			history_file_any_changed(rows, matcher->resolving->options.split_on));
}

/* The sandbox body that sets Moment.next. */
static void
find_next(void *arg)
{
	Moment *moment = arg;
	MemoryContext scratch = CHILD_CONTEXT("pushidx past record");
	int64 cut = moment->past->refresh->batch->history_position;
	MemoryContext caller;

	foreach_ptr(Matcher, matcher, moment->dependencies)
	{
		sandbox_become(template_persona(matcher->resolving->request.template));
		matcher->filter =
			filter_compile(matcher->resolving->request.template, matcher->resolving->table);
	}
	caller = MemoryContextSwitchTo(scratch);
	moment->next = cut;
	for (int64 position = moment->position; position < cut && moment->next == cut;)
	{
		HistoryRecord *record =
			history_file_read(moment->past->reader, position, InvalidOid, &position);
		bool concerns = record->commit_pos.time >= moment->due_at;

		CHECK_FOR_INTERRUPTS();
		foreach_ptr(Matcher, matcher, moment->dependencies)
			concerns = concerns || (matcher->resolving->request.template->relid == record->relid &&
									matches(matcher, record));
		if (concerns)
			moment->next = record->commit_start;
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(caller);
}

/* Return a Matcher for a Read of a table, or NULL for a view. */
static Matcher *
make_matcher(const Moment *moment, const Read *read)
{
	const Resolving *resolving =
		resolve_dependency(read, moment->resolving.request.channel, USES_CONSTRAINTS);
	Matcher *matcher;

	if (resolving->table->is_view)
		return NULL;
	matcher = palloc(sizeof(Matcher));
	*matcher = (Matcher){resolving, .desc = CreateTupleDescCopy(resolving->table->desc)};
	for (Version version = 0; version < NUM_VERSIONS; version++)
		matcher->slots[version] =
			ExecStoreAllNullTuple(MakeSingleTupleTableSlot(matcher->desc, &TTSOpsVirtual));
	return matcher;
}

/* The body of undo_run(). */
static void
resolve_undone(void *arg)
{
	Moment *moment = arg;
	const Past *past = moment->past;
	Relation rel = relation_open(past->table->relid, NoLock);

	/* With no persona in the recording, no plan of a subquery is kept or used again. */
	moment->recording = (Recording){0};
	moment->resolving = *past->model;
	moment->resolving.source.former = premises_copy(past->model->source.former);
	moment->resolving.source.recording = &moment->recording;
	narrow_enable_filter(&moment->recording);
	resolve_source(&moment->resolving, rel, past->table);
	relation_close(rel, NoLock);
	if (moment->finds_next)
		narrow_finish_filter(&moment->recording, past->table, &moment->resolving.resolution);
	moment->due_at = narrow_due_at(&moment->recording);
}

/* The body of a Moment's subtransaction. */
static void
run_moment(void *arg)
{
	Moment *moment = arg;
	List *settings = moment->past->refresh->source.settings;

	moment->outcome = undo_run(moment->past->undo, moment->position, resolve_undone, moment);

	/* This process was chosen for the settings that the filter is known to read. */
	if (refresh_merge_settings(settings, moment->resolving.resolution.settings) != settings)
		moment->outcome = UNDO_IMPOSSIBLE;
	if (moment->outcome != UNDO_DONE || !moment->finds_next)
		return;
	foreach_ptr(const Read, table_read, moment->resolving.resolution.reads)
	{
		Matcher *matcher = make_matcher(moment, table_read);

		if (matcher != NULL)
			moment->dependencies = lappend(moment->dependencies, matcher);
	}
	sandbox_run_inline(find_next, moment);
}

/*
 * Resolve the filter at a Moment, in the current memory context, and return whether that could be
 * done.  An error is not passed on, since it may come from a row that the subscriber never saw.
 * The exceptions are a timeout and a refused lock, after which the whole task is tried again.
 */
static bool
resolve_moment(Moment *moment)
{
	Refresh *refresh = moment->past->refresh;

	/* undo_run() has dropped the cached plans before the second try. */
	for (int tries = 0; tries == 0 || (tries == 1 && moment->outcome == UNDO_BYPASSED); tries++)
	{
		Attempt attempt;

		compat_set_transaction_time(moment->time);
		attempt = attempt_run(run_moment, moment);
		attempt_undo(&attempt);
		compat_set_transaction_time(refresh->batch->cut.time);
		refresh->execution.recording.calls.uses |= moment->recording.calls.uses;
		if (attempt.error == NULL)
			continue;
		if (attempt.error->sqlerrcode != ERRCODE_QUERY_CANCELED &&
			!resolve_was_locked_out((Failure){.sqlerrcode = attempt.error->sqlerrcode}))
			return false;
		ReThrowError(attempt.error);
	}
	return moment->outcome == UNDO_DONE;
}

/* Return a lasting copy of a Moment's predicate.  It shares the template of "like" if it can. */
static const LoadItem *
keep_predicate(const Moment *moment, const LoadItem *like)
{
	Past *past = moment->past;
	const Template *template = moment->resolving.request.template;
	StringInfo constants = moment->resolving.request.constants;
	LoadItem *item = memcpy(MemoryContextAlloc(past->context, sizeof(*like)), like, sizeof(*like));

	if (template->size != like->template->size ||
		memcmp(template, like->template, template->size) != 0)
	{
		item->template =
			memcpy(MemoryContextAlloc(past->context, template->size), template, template->size);
		past->bytes += template->size;
	}
	item->constants =
		memcpy(MemoryContextAlloc(past->context, constants->len), constants->data, constants->len);
	item->constants_size = constants->len;
	past->bytes += constants->len;
	return item;
}

/*
 * Return the predicate that a filter with PREDICATE_LOST had where it fell behind, or NULL if it
 * cannot be found.  The digest proves that nothing but rows and the clock has changed since.
 */
const LoadItem *
past_recall(Past *past)
{
	const FilterTask *task = &past->refresh->task->filter;
	Moment moment = {past, task->since, task->state.resolved_at};

	if (!resolve_moment(&moment) || moment.resolving.digest != task->state.digest)
		return NULL;
	return keep_predicate(&moment, past->after);
}

/* Return the Moment just after the transaction that begins at a position. */
static Moment
moment_after(Past *past, int64 start)
{
	Moment moment = {past, start, .finds_next = true};

	while (moment.position < past->refresh->batch->history_position)
	{
		int64 next;
		HistoryRecord *record = history_file_read(past->reader, moment.position, InvalidOid, &next);

		CHECK_FOR_INTERRUPTS();
		if (record->commit_start != start)
			break;
		moment.position = next;
		moment.time = record->commit_pos.time;
		pfree(record);
	}
	return moment;
}

/*
 * True if a task may resolve its filter once more.  In the common lane it goes on until it is moved
 * to the paced lane.  There it leaves half of its time for the rest of its work.
 */
static bool
is_within_budget(const Past *past, List *changes)
{
	return list_length(changes) < MAX_CHANGES && past->bytes < MAX_BYTES &&
		   !TimestampDifferenceExceeds(past->refresh->task->started_at, GetCurrentTimestamp(),
									   setting_query_timeout / 2);
}

/*
 * List the PredicateChanges of a feed whose predicate is that of FilterTask.state until "from",
 * where a transaction begins.  The list is complete up to *known_until, which is the cut if all has
 * gone well.
 */
List *
past_list_changes(Past *past, int64 from, int64 *known_until)
{
	MemoryContext scratch = CHILD_CONTEXT("pushidx past");
	uint64 digest = past->refresh->task->filter.state.digest;
	const LoadItem *item = past->after;
	List *changes = NIL;

	while (from < past->refresh->batch->history_position && is_within_budget(past, changes))
	{
		MemoryContext caller = MemoryContextSwitchTo(scratch);
		Moment moment = moment_after(past, from);
		bool is_resolved = moment.position > from && resolve_moment(&moment);

		MemoryContextSwitchTo(caller);
		if (!is_resolved)
			break;
		if (moment.resolving.digest != digest)
		{
			PredicateChange *change = palloc(sizeof(PredicateChange));

			*change = (PredicateChange){from, item = keep_predicate(&moment, item)};
			changes = lappend(changes, change);
			digest = moment.resolving.digest;
		}
		from = moment.next;
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);
	*known_until = from;
	return changes;
}
