/*
 * catchup.c
 *	  The body of a task for a filter that is behind; see README.
 *
 * The filter is resolved again as of the cut, if its predicate may have changed.  It is then
 * sent the changes that it has missed, and the other rows on which the two predicates differ.
 */
#include "postgres.h"

#include "access/relation.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/settings.h"
#include "live/catalog/catalog.h"
#include "live/catalog/premise.h"
#include "live/catchup/catchup.h"
#include "live/catchup/difference.h"
#include "live/catchup/missed.h"
#include "live/catchup/past.h"
#include "live/load/fetch.h"
#include "live/narrow/narrow.h"
#include "live/query/depend.h"
#include "live/resolve/resolve.h"

static const char merged[] =
	"what the feed may see has changed more than once, so it has got the net effect of some commits";

/* The state of catchup_filter(). */
typedef struct Catchup
{
	Refresh *refresh;
	const TableInfo *table;
	const LoadItem *before; /* the old predicate */
	const LoadItem *after;	/* the new one; the same pointer if they accept the same rows */
	Node *entering;			/* if they do not, difference_condition() each way */
	Node *leaving;
	Missed *missed;
	Resolving model; /* the filter's source, before it is resolved */

	/* For a feed, from list_changes(). */
	List *changes;		/* PredicateChanges */
	int64 known_until;	/* the position in the history up to which that list is complete */
	bool has_one_cause; /* has at most one transaction changed the predicate? */
} Catchup;

/* Index a new predicate as the filter's successor, which is pending until the decoder takes it. */
static void
register_successor(Task *task, Resolving *resolving, const LoadItem *before)
{
	const SubscriptionRequest *request = &resolving->request;
	Subscription *successor;

	resolve_guard_and_lock(resolving);
	successor = registry_add(request);
	task->filter.successor = successor->self;
	if (request->template->size + request->constants->len >
		before->template->size + before->constants_size)
		subscription_require_growth(successor, 0);
	LWLockRelease(&database->lock);
}

/* Return a digest of what a template watches in the catalog. */
static uint64
inputs_digest(const Template *template)
{
	return digest_add_bytes(
			   digest_add(template->policy_digest.stored, template->policy_digest.exact),
			   (const char *) template + template->premises_offset,
			   template->size - template->premises_offset) |
		   1;
}

/*
 * Resolve the filter under the cut's snapshot, and leave its successor and dependencies in the
 * task. Returns the new predicate, or NULL if the run is of no use.
 */
static const LoadItem *
resolve_again(Catchup *catchup)
{
	Refresh *refresh = catchup->refresh;
	const SelectSource *terms = &refresh->source;
	const LoadItem *before = catchup->before;
	Recording *recording = &refresh->execution.recording;
	LoadItem *after = memcpy(palloc(sizeof(LoadItem)), before, sizeof(LoadItem));
	Relation rel = relation_open(catchup->table->relid, NoLock);
	Resolving resolving = {.options = template_options(before->template)};

	resolving.source = terms_filter_source(terms, before->template);
	resolving.source.recording = recording;
	resolving.request = (SubscriptionRequest){.id = -before->ids[0],
											  .channel = live_query_channel(refresh->query),
											  .filter = resolving.source.filter,
											  .params = terms->params,
											  .admitted = true};
	catchup->model = resolving;
	catchup->model.source.former = premises_copy(resolving.source.former);
	narrow_enable_filter(recording);
	resolve_source(&resolving, rel, catchup->table);
	relation_close(rel, NoLock);
	if (!refresh_check_run(refresh))
		return NULL;
	after->template = resolving.request.template;
	after->constants = resolving.request.constants->data;
	after->constants_size = resolving.request.constants->len;
	refresh->task->filter.digest = resolving.digest;

	narrow_finish_filter(recording, catchup->table, &resolving.resolution);
	refresh->task->due_at = narrow_due_at(recording);
	depend_register_filter(refresh->task, resolving.resolution.reads,
						   inputs_digest(after->template));

	/* A plain filter keeps its parameters nowhere else, so it needs a successor for those. */
	if (!resolving.resolution.renewable || after->template->size != before->template->size ||
		after->constants_size != before->constants_size ||
		memcmp(after->template, before->template, after->template->size) != 0 ||
		memcmp(after->constants, before->constants, after->constants_size) != 0)
		register_successor(refresh->task, &resolving, before);
	return after;
}

/*
 * The sink of fetch_rows().  The paced lane sets no limit on the rows, so the run stops once the
 * decoder has given it up.  That is so if it keeps no history for it, which is read without a lock.
 */
static void
add_event(Event *event, void *arg)
{
	Refresh *refresh = ((const Catchup *) arg)->refresh;

	if (((const volatile LiveQuery *) refresh->query)->behind.table == NULL)
	{
		refresh->is_comparing = true;
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("the subscription has ended or has been reset")));
	}
	refresh_add_event(event, refresh);
}

/* The screen of fetch_rows(), which passes the rows that have not changed. */
static bool
is_unsettled(TupleTableSlot *row, bool check_filter, void *arg)
{
	const Catchup *catchup = arg;

	return !missed_has_settled(catchup->missed, row) &&
		   (!check_filter || missed_accepts(catchup->missed, catchup->before, row));
}

/* Send the rows that a predicate accepts at the cut, and that meet a condition if there is one. */
static void
fetch_rows(Catchup *catchup, const LoadItem *item, Node *condition, EventOp op, EventCause cause)
{
	FetchPart part = {condition, op, cause, !catchup->refresh->is_per_row, add_event, catchup};

	/* A row that has changed may be hidden by now, so the old filter must not meet it. */
	if (catchup->missed != NULL && cause == CAUSE_REFRESH)
	{
		part.screen = is_unsettled;
		part.defers_filter = op == EVENT_REMOVE && item->template->trust != TRUST_SAFE;
	}
	part.bound = &item->held;
	fetch_part(item, catchup->table, &part);
}

/*
 * Once a filter has reached the cut, send the rows of the values that have been unbound and bound.
 * Its reader could load them only if it were live, which a busy filter may never be.
 */
static void
rebind(Catchup *catchup)
{
	const LoadItem *item = catchup->after;
	Refresh *refresh = catchup->refresh;
	FetchPart part = {NULL,	   EVENT_REMOVE,		   CAUSE_LOAD, !refresh->is_per_row, add_event,
					  catchup, .bound = &item->leaving};

	refresh->task->filter.has_rebound = true;
	if (!item->template->initial)
		return;
	fetch_part(item, catchup->table, &part);
	part.op = EVENT_ADD;
	part.bound = &item->entering;
	fetch_part(item, catchup->table, &part);
}

/* Does a task have a dependency that its filter lacked, and that has therefore seen no commit? */
static bool
has_new_dependency(const Task *task)
{
	const DependencySet *set = shmem_address(task->dependencies);

	for (int i = 0; set != NULL && i < set->count; i++)
		if (DsaPointerIsValid(set->items[i].sub))
			return true;
	return false;
}

/* Return the position in the history before which a task's old predicate is right. */
static int64
first_outdating(const Refresh *refresh)
{
	const FilterTask *task = &refresh->task->filter;

	return task->outdating.any ? Max(task->outdating.first, task->since)
							   : refresh->batch->history_position;
}

/*
 * Has a run's predicate been right ever since the last commit that outdated the old one?  That
 * takes dependencies which have seen all the commits, and no clock that has moved since.
 */
static bool
reaches_back(const Refresh *refresh)
{
	return !has_new_dependency(refresh->task) && TIMESTAMP_IS_NOEND(refresh->task->due_at) &&
		   !narrow_filter_reads_clock(&refresh->execution.recording);
}

/*
 * Find out which predicate a feed has had at each commit that it has missed.  If only one of them
 * can have changed it, that is known already.  Otherwise it is resolved as of each, which is right
 * unless the catalog or the terms have changed after the first.
 */
static void
list_changes(Catchup *catchup, Past *past)
{
	Refresh *refresh = catchup->refresh;
	const FilterTask *task = &refresh->task->filter;

	catchup->known_until = first_outdating(refresh);
	catchup->has_one_cause = task->outdating.first == task->outdating.last &&
							 task->standing == PREDICATE_KNOWN && reaches_back(refresh);
	if (!catchup->has_one_cause && task->outdating.redefined <= catchup->known_until)
		catchup->changes = past_list_changes(past, catchup->known_until, &catchup->known_until);
}

/*
 * Send a feed each commit that it has missed, as far as its predicate at that commit is known, and
 * then the net effect of the rest.  Returns whether there was such a rest.
 */
static bool
send_commits(const Catchup *catchup)
{
	const FilterTask *task = &catchup->refresh->task->filter;
	int64 cut = catchup->refresh->batch->history_position;
	const LoadItem *previous = catchup->before;
	const LoadItem *current = catchup->before;
	int64 from = task->since;

	foreach_ptr(const PredicateChange, change, catchup->changes)
	{
		missed_send_commits(catchup->missed, from, change->position, previous, current);
		from = change->position;
		previous = current;
		current = change->item;
	}
	missed_send_commits(catchup->missed, from, catchup->known_until, previous, current);
	if (catchup->has_one_cause)
	{
		missed_send_commits(catchup->missed, catchup->known_until, cut, current, catchup->after);
		return false;
	}

	/* A new feed's first predicate is only a guess until it has been resolved as of its commit. */
	if (task->standing == PREDICATE_NEW && catchup->known_until == task->since)
		current = NULL;
	return missed_send_net_effect(catchup->missed, catchup->known_until, cut, current,
								  catchup->after);
}

/* Send a feed its changes, and "ready" if its predicate has changed. */
static void
catch_up_feed(const Catchup *catchup)
{
	Refresh *refresh = catchup->refresh;
	const FilterTask *task = &refresh->task->filter;
	Event ready = {EVENT_READY, CAUSE_REFRESH, .relid = catchup->table->relid};
	bool has_changed = catchup->after != catchup->before || list_length(catchup->changes) > 1;

	/* The clock has always moved on since a feed was made, which is no news. */
	if (task->standing == PREDICATE_NEW && !TIMESTAMP_IS_NOEND(refresh->task->due_at))
		has_changed = false;
	has_changed |= task->is_altered;
	if (catchup->missed != NULL && send_commits(catchup))
		ready.texts[FIELD_DETAIL] = event_text(merged);
	if (has_changed || ready.texts[FIELD_DETAIL].data != NULL)
		refresh_add_event(&ready, refresh);
}

/* Send a subscriber who holds rows what turns those into the result at the cut. */
static void
catch_up_rows(Catchup *catchup)
{
	const Refresh *refresh = catchup->refresh;

	if (catchup->missed != NULL)
		(void) missed_send_net_effect(catchup->missed, refresh->task->filter.since,
									  refresh->batch->history_position, catchup->before,
									  catchup->after);
	if (catchup->leaving != NULL)
		fetch_rows(catchup, catchup->before, catchup->leaving, EVENT_REMOVE, CAUSE_REFRESH);
	if (catchup->entering != NULL)
		fetch_rows(catchup, catchup->after, catchup->entering, EVENT_ADD, CAUSE_REFRESH);
}

/*
 * Send a filter that is put off as much of the history as half of pushidx.filter_timeout allows, so
 * that the paced lane can serve others in between.
 */
static void
catch_up_in_part(const Catchup *catchup)
{
	Task *task = catchup->refresh->task;
	HistoryPoint from = {task->filter.since, task->filter.state.behind_lsn};

	task->filter.until = missed_send_stretch(
		catchup->missed, from, task->filter.until, catchup->before,
		TimestampTzPlusMilliseconds(task->started_at, setting_filter_timeout / 2));
}

/* The sandbox body that writes the events. */
static void
write_events(void *arg)
{
	Catchup *catchup = arg;
	Refresh *refresh = catchup->refresh;
	const Template *template = catchup->after->template;

	sandbox_become(template_persona(template));
	if (refresh->task->nholders == 0)
	{
		if (template->initial)
			fetch_rows(catchup, catchup->after, NULL, EVENT_ADD, CAUSE_LOAD);
		return;
	}

	if (DsaPointerIsValid(refresh->task->filter.successor) ||
		refresh->task->filter.standing == PREDICATE_LOST)
	{
		refresh->is_comparing = true;
		catchup->entering = difference_condition(catchup->after, catchup->before, catchup->table);
		catchup->leaving = difference_condition(catchup->before, catchup->after, catchup->table);
	}
	if (catchup->entering == NULL && catchup->leaving == NULL)
	{
		refresh->is_comparing = false;
		catchup->before = catchup->after;
	}
	if (refresh->task->filter.since < refresh->batch->history_position)
		catchup->missed = missed_begin(refresh, catchup->table);
	if (catchup->missed != NULL && refresh->task->filter.is_put_off &&
		!refresh->task->filter.outdating.any && refresh->batch->lane == LANE_PACED)
		catch_up_in_part(catchup);
	else if (template->initial)
		catch_up_rows(catchup);
	else
		catch_up_feed(catchup);
	if (refresh->task->filter.must_rebind &&
		refresh->task->filter.until.position == refresh->batch->history_position)
		rebind(catchup);
}

/*
 * Find the predicates that the filter has had before the cut, where those are needed and not known.
 * Returns false if that of its client's rows cannot be found.
 */
static bool
look_back(Catchup *catchup)
{
	const FilterTask *task = &catchup->refresh->task->filter;
	bool is_feed = !catchup->after->template->initial;
	Past *past;

	if (catchup->refresh->task->nholders == 0 || (!is_feed && task->standing != PREDICATE_LOST))
		return true;
	past = past_begin(catchup->refresh, &catchup->model, catchup->table, catchup->after);
	if (task->standing == PREDICATE_LOST)
	{
		Assert(task->outdating.any);
		catchup->before = task->digest == task->state.digest ? catchup->after : past_recall(past);
		if (catchup->before == NULL)
			return false;
	}
	if (is_feed)
		list_changes(catchup, past);
	return true;
}

/* The RefreshBody for a filter. */
void
catchup_filter(Refresh *refresh)
{
	Task *task = refresh->task;
	const LoadItem *before = linitial(load_plan_read(task->filter.plan));
	Catchup catchup = {refresh, .before = before, .after = before};
	Problem problem;
	Relation rel;

	refresh->execution.recording.persona = statement_separate_functions(&refresh->source);

	/* The decoder ends the filter if the table is unwatched, so its watch is not looked up. */
	catchup.table = table_lock(before->template->relid, &rel);
	relation_close(rel, NoLock);
	problem = template_check(before->template, catchup.table);
	if (!problem.is_renewable)
		problem_raise(problem);
	if (task->nholders > 0 && (problem.is_renewable ||
							   template_digest(before->template, catchup.table) != before->digest))
	{
		refresh->result = RUN_RESHAPED;
		return;
	}

	task->due_at = refresh->query->due_at;
	if (task->filter.outdating.any)
	{
		if ((catchup.after = resolve_again(&catchup)) == NULL)
			return;
		task->filter.resolve_time = Max(GetCurrentTimestamp() - task->started_at, 1);
	}
	refresh->is_comparing = true;
	if (!look_back(&catchup))
	{
		refresh->result = RUN_RESHAPED;
		return;
	}
	refresh->is_comparing = false;
	if (catchup.after->template->trust == TRUST_PROCEDURAL ||
		before->template->trust == TRUST_PROCEDURAL)
		refresh->execution.recording.calls.uses |= USES_FUNCTIONS;
	refresh_resign_claims(refresh);

	/* Like a load, a paced filter may take any time in all, but not for one row. */
	if (refresh->batch->lane == LANE_PACED)
	{
		sandbox_stop_clock();
		refresh->is_per_row = true;
	}
	refresh->ids = before->ids;
	refresh->nids = 1;
	sandbox_run_inline(write_events, &catchup);
	refresh_end_events(refresh);
}
