/*
 * catchup.c
 *	  The body of a task for a filter that is behind; see README.
 *
 * The filter is resolved again as of the cut, if its predicate may have changed.  It is then sent
 *the changes that it has missed, and the other rows on which the old and the new predicate differ.
 */
#include "postgres.h"

#include "access/relation.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "live/catalog/catalog.h"
#include "live/catalog/premise.h"
#include "live/catchup/catchup.h"
#include "live/catchup/difference.h"
#include "live/catchup/missed.h"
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
	task->filter.digest = resolving->digest;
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
resolve_again(const Catchup *catchup)
{
	Refresh *refresh = catchup->refresh;
	const SelectSource *terms = &refresh->source;
	const LoadItem *before = catchup->before;
	Recording *recording = &refresh->execution.recording;
	LoadItem *after = memcpy(palloc(sizeof(LoadItem)), before, sizeof(LoadItem));
	Relation rel = relation_open(catchup->table->relid, NoLock);
	Resolving resolving = {.options = template_options(before->template)};

	resolving.source = (Source){.filter = *terms->text != '\0' ? terms->text : NULL,
								.params = terms->params,
								.former = premises_copy(template_premises(before->template)),
								.recording = recording,
								.saved = true,
								.renewable = true,
								.names = terms->names,
								.frozen = terms->frozen,
								.claims = terms->claims};
	resolving.request = (SubscriptionRequest){.id = -before->ids[0],
											  .channel = live_query_channel(refresh->query),
											  .filter = resolving.source.filter,
											  .params = terms->params,
											  .admitted = true};
	narrow_enable_filter(recording);
	resolve_source(&resolving, rel, catchup->table);
	relation_close(rel, NoLock);
	if (!refresh_check_run(refresh))
		return NULL;
	after->template = resolving.request.template;
	after->constants = resolving.request.constants->data;
	after->constants_size = resolving.request.constants->len;

	narrow_finish_filter(recording, catchup->table, &resolving.resolution);
	refresh->task->due_at = narrow_due_at(recording);
	depend_register_filter(refresh->task, resolving.resolution.reads,
						   inputs_digest(after->template));
	if (after->template->size != before->template->size ||
		after->constants_size != before->constants_size ||
		memcmp(after->template, before->template, after->template->size) != 0 ||
		memcmp(after->constants, before->constants, after->constants_size) != 0)
		register_successor(refresh->task, &resolving, before);
	return after;
}

/* The sink of fetch_rows(). */
static void
add_unless_settled(Event *event, void *arg)
{
	const Catchup *catchup = arg;

	if (catchup->missed == NULL || !missed_has_settled(catchup->missed, event->texts[FIELD_KEY]))
		refresh_add_event(event, catchup->refresh);
}

/* Send the rows that a predicate accepts at the cut, and that meet a condition if there is one. */
static void
fetch_rows(Catchup *catchup, const LoadItem *item, Node *condition, EventOp op, EventCause cause)
{
	fetch_part(item, catchup->table,
			   &(FetchPart){condition, op, cause, !catchup->refresh->is_per_row, add_unless_settled,
							catchup});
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

/*
 * Send a feed each commit that it has missed, as far as its predicate at that commit is known. That
 * is so up to the first commit which may have changed the predicate, and beyond if no other may
 * have.
 */
static void
catch_up_feed(const Catchup *catchup)
{
	Refresh *refresh = catchup->refresh;
	const FilterTask *task = &refresh->task->filter;
	int64 cut = refresh->batch->history_position;
	int64 change = task->outdating.any ? Max(task->outdating.first, task->since) : cut;
	Event ready = {EVENT_READY, CAUSE_REFRESH, .relid = catchup->table->relid};

	if (catchup->missed != NULL)
	{
		missed_send_commits(catchup->missed, task->since, change, catchup->before, catchup->before);
		if (task->outdating.first == task->outdating.last && !has_new_dependency(refresh->task))
			missed_send_commits(catchup->missed, change, cut, catchup->before, catchup->after);
		else if (missed_send_net_effect(catchup->missed, change, cut, catchup->before,
										catchup->after))
			ready.texts[FIELD_DETAIL] = event_text(merged);
	}
	if (catchup->after != catchup->before || ready.texts[FIELD_DETAIL].data != NULL)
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

	if (DsaPointerIsValid(refresh->task->filter.successor))
	{
		refresh->is_comparing = true;
		catchup->entering = difference_condition(catchup->after, catchup->before);
		catchup->leaving = difference_condition(catchup->before, catchup->after);
	}
	if (catchup->entering == NULL && catchup->leaving == NULL)
	{
		refresh->is_comparing = false;
		catchup->before = catchup->after;
	}
	if (refresh->task->filter.since < refresh->batch->history_position)
		catchup->missed = missed_begin(refresh, catchup->table);
	if (template->initial)
		catch_up_rows(catchup);
	else
		catch_up_feed(catchup);
}

/* The RefreshBody for a filter. */
void
catchup_filter(Refresh *refresh)
{
	Task *task = refresh->task;
	const LoadItem *before = linitial(load_plan_read(task->filter.plan));
	Catchup catchup = {refresh, .before = before, .after = before};
	Relation rel;

	refresh->execution.recording.persona = statement_separate_functions(&refresh->source);

	/* The decoder ends the filter if the table is unwatched, so its watch is not looked up. */
	catchup.table = table_lock(before->template->relid, &rel);
	relation_close(rel, NoLock);
	problem_raise(template_check(before->template, catchup.table));
	if (task->nholders > 0 && template_digest(before->template, catchup.table) != before->digest)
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
