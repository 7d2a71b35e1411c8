/*
 * match.c
 *	  Finding the subscriptions whose filter accepts a version of a changed row.
 *
 * The decoder first computes the row's keys, then collects the candidates from the guard index
 * under Database.lock, and runs their filters after it has released the lock.  So no user's code
 * ever runs under the lock.  Code that is TRUST_SAFE runs directly, and all other code runs in the
 * sandbox, as trials (see live/sandbox/trial.h).  A shape's "reading" is what the shape computes
 * from one version of a row, to probe the guard index with.  route.h declares these functions.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/datum.h"

#include "base/compat.h"
#include "live/decoder/control_event.h"
#include "live/route/budget.h"
#include "live/route/route.h"
#include "live/sandbox/trial.h"
#include "live/subscription/lifecycle.h"
#include "live/subscription/live_query.h"

/* With more constants than this, even a safe filter is slow enough to be timed. */
#define MAX_UNTIMED_CONSTANTS 1024

/* After this many safe filters for one change, the others are timed if commits are kept waiting. */
#define MAX_UNTIMED_FILTERS 256

/* Values of Change.column_changes; zero is "not compared yet". */
#define COLUMN_SAME 1
#define COLUMN_CHANGED 2

/*
 * True if an update has changed a column.  Values are compared by binary image, so 1.0 to 1.00 is a
 * change, and NULL to NULL is none.
 */
bool
match_column_changed(Change *change, AttrNumber attnum)
{
	TupleTableSlot *old = change->rows[VERSION_OLD];
	TupleTableSlot *new = change->rows[VERSION_NEW];
	int i = attnum - 1;
	Form_pg_attribute column;

	if (old->tts_isnull[i] || new->tts_isnull[i])
		return old->tts_isnull[i] != new->tts_isnull[i];
	if (old->tts_values[i] == new->tts_values[i])
		return false;
	if ((column = TupleDescAttr(new->tts_tupleDescriptor, i))->attbyval)
		return !datum_image_eq(old->tts_values[i], new->tts_values[i], true, column->attlen);

	if (change->column_changes == NULL)
		change->column_changes = palloc0(new->tts_tupleDescriptor->natts);
	if (change->column_changes[i] == 0)
		change->column_changes[i] =
			datum_image_eq(old->tts_values[i], new->tts_values[i], false, column->attlen)
				? COLUMN_SAME
				: COLUMN_CHANGED;
	return change->column_changes[i] == COLUMN_CHANGED;
}

/* True if an update has changed any of these columns. */
bool
match_any_changed(Change *change, const Bitmapset *columns)
{
	foreach_column(attnum, columns)
		if (match_column_changed(change, attnum))
			return true;
	return false;
}

/*
 * True if the change adds or removes a row that a dependency accepts, or changes a column that was
 * read in such a row.
 */
bool
match_concerns_dependency(Change *change, const Candidate *candidate)
{
	return candidate->accepts[VERSION_OLD] != candidate->accepts[VERSION_NEW] ||
		   (candidate->accepts[VERSION_OLD] &&
			match_any_changed(change, compiled_template(candidate->sub)->split_columns));
}

/*
 * True if the change is an update that leaves these columns alone.  Whatever is computed from them
 * for one version then holds for both.
 */
static bool
is_unchanged_in(Change *change, const Bitmapset *columns)
{
	return change->cause == CAUSE_UPDATE && !match_any_changed(change, columns);
}

/* True if changes are routed to this subscription, and for this bound value if there is one. */
static bool
is_routed(const Subscription *sub, const Binding *binding)
{
	return sub->state == SUBSCRIPTION_LIVE && (binding == NULL || binding->accepted);
}

/*
 * Likewise for a replay, which is only for the queries and filters that it could yet tell more.  A
 * value counts if the filter may come to accept it.
 */
static bool
is_replayed(const Subscription *sub, const Binding *binding)
{
	const LiveQuery *query;

	if (subscription_is_dependency(sub))
		return sub->state == SUBSCRIPTION_LIVE && (query = shmem_address(sub->query))->running &&
			   (query->is_filter || !query->stale) && !query->is_counter;
	return sub->state == SUBSCRIPTION_STALE &&
		   (binding == NULL || binding->accepted || binding->changed) &&
		   (query = subscription_query(sub)) != NULL && query->running && !query->stale &&
		   !query->behind.is_put_off && compiled_template(sub)->filter != NULL;
}

/* Compute a TableShape's readings for a change.  This can be the body of a trial. */
static void
compute_keys(void *subject, void *arg)
{
	TableShape *shape = subject;
	Change *change = arg;

	if (!is_unchanged_in(change, shape->columns))
		reading_take(&shape->readings[VERSION_OLD], shape->compiled, change->rows[VERSION_OLD]);
	reading_take(&shape->readings[VERSION_NEW], shape->compiled, change->rows[VERSION_NEW]);
}

/*
 * End the subscriptions that use a shape which has timed out.  Its expression is part of their
 * filters, and would hold up every later change as well.  But a policy may hide this row, so
 * subscriptions under a policy are left to their filters, which check the policy first.  So are all
 * those of a shape without an expression, since a filter need not read the whole of a document.
 */
static void
end_shape(const Change *change, TableShape *shape, Failure failure)
{
	dlist_iter iter;

	dlist_foreach(iter, &change->table->templates)
	{
		CompiledTemplate *template = dlist_container(CompiledTemplate, node, iter.cur);

		if (template->spec->policy_offset == 0 && route_is_for(change, template->spec) &&
			list_member_ptr(template->shapes, shape))
			control_end_all(compiled_template_subscriptions(template), CAUSE_ERROR,
							failure.message);
	}
}

/* Compute the readings of the table's shapes, and return the shapes that have none. */
static List *
compute_shapes(Change *change)
{
	List *unanswered = NIL;
	List *trials = NIL;
	dlist_iter iter;

	dlist_foreach(iter, &change->table->shapes)
	{
		TableShape *shape = dlist_container(TableShape, part.node, iter.cur);

		shape->readings[VERSION_OLD].nkeys = shape->readings[VERSION_NEW].nkeys = 0;
		if (change->recipients == TO_EACH_CHANGE && shape->each_change == 0)
			continue;
		if (shape->compiled == NULL)
			unanswered = lappend(unanswered, shape);
		else if (shape->shape->trust == TRUST_SAFE)
			compute_keys(shape, change);
		else if (shape->served.count > 0)
		{
			trials =
				trial_add(trials, shape, shape_persona(shape->shape),
						  OidIsValid(shape_owner(shape->shape)) ? shape->served.payer : InvalidOid);
			((Trial *) llast(trials))->serves = shape->served.count;
		}
	}

	/*
	 * A shape's error ends no subscription: the filter may never evaluate that expression.  If a
	 * shape is put off, its filters are evaluated, and put off in turn by their owners' budgets.
	 */
	budget_run_trials(trials, compute_keys, change);
	foreach_ptr(Trial, trial, trials)
	{
		if (trial->failure.timed_out &&
			OidIsValid(shape_owner(((TableShape *) trial->subject)->shape)))
			end_shape(change, trial->subject, trial->failure);
		if (trial->failure.message != NULL || trial->is_put_off)
			unanswered = lappend(unanswered, trial->subject);
	}
	return unanswered;
}

/* Drop the candidates that the change is not for; see route_is_for(). */
static void
keep_recipients(Candidates *candidates, const Change *change)
{
	int kept = 0;

	for (int i = 0; i < candidates->count; i++)
		if (route_is_for(change, subscription_template(candidates->items[i].sub)))
			candidates->items[kept++] = candidates->items[i];
	candidates->count = kept;
}

/*
 * True for a live subscription without a guard.  Another's key may equal GUARD_SCAN_KEY by chance.
 */
static bool
is_live_scan(const Subscription *sub, const Binding *binding)
{
	return sub->scan && sub->state == SUBSCRIPTION_LIVE;
}

/*
 * Return the table's live subscriptions that have no guard.  The list is kept from row to row, so
 * that those which have been put off cost nothing.  The caller holds Database.lock.
 */
static Candidates
copy_live_scans(CompiledTable *table)
{
	Candidates *kept = table->live_scans;
	Candidates copy;

	if (kept == NULL || table->live_scans_at != subscription_changes)
	{
		MemoryContext caller = MemoryContextSwitchTo(table->context);

		if (kept == NULL)
			kept = table->live_scans = palloc0(sizeof(Candidates));
		*kept = (Candidates){is_live_scan, .items = kept->items, .capacity = kept->capacity};
		candidates_add_bucket(kept, table->shared, GUARD_SCAN_KEY);
		table->live_scans_at = subscription_changes;
		MemoryContextSwitchTo(caller);
	}
	copy = (Candidates){is_routed, .count = kept->count, .capacity = kept->count,
						.sources = kept->sources};
	if (kept->count > 0)
		copy.items = memcpy(palloc(kept->count * sizeof(Candidate)), kept->items,
							kept->count * sizeof(Candidate));
	return copy;
}

/* Collect the candidates for a change from the guard index, each of them once. */
static Candidates
find_candidates(Change *change)
{
	LiveTable *table = change->table->shared;
	List *unanswered = compute_shapes(change);
	Candidates candidates = {change->is_replay ? is_replayed : is_routed};
	dlist_iter iter;

	LWLockAcquire(&database->lock, LW_SHARED);
	if (table->scans > 0 && change->is_replay)
		candidates_add_bucket(&candidates, table, GUARD_SCAN_KEY);
	else if (table->scans > 0)
		candidates = copy_live_scans(change->table);
	dlist_foreach(iter, &change->table->shapes)
	{
		TableShape *shape = dlist_container(TableShape, part.node, iter.cur);

		candidates_add_readings(&candidates, table, shape->pointer, shape->readings);
	}
	candidates_add_from_trees(&candidates, table);
	foreach_ptr(TableShape, shape, unanswered)
		candidates_add_shape(&candidates, table, shape->pointer);
	LWLockRelease(&database->lock);

	if (change->recipients != TO_ALL || change->unknown != NULL)
		keep_recipients(&candidates, change);
	candidates_make_unique(&candidates);
	return candidates;
}

/* Set a Candidate's "accepts" for a change.  This can be the body of a trial. */
static void
evaluate(void *subject, void *arg)
{
	Candidate *candidate = subject;
	Change *change = arg;
	const CompiledTemplate *template = compiled_template(candidate->sub);

	if (!is_unchanged_in(change, template->filter_columns))
	{
		candidate_evaluate(candidate, template->filter, change->rows);
		return;
	}
	candidate_evaluate(candidate, template->filter,
					   (TupleTableSlot *[NUM_VERSIONS]){[VERSION_NEW] = change->rows[VERSION_NEW]});
	candidate->accepts[VERSION_OLD] = candidate->accepts[VERSION_NEW];
}

/*
 * True if two candidates have the same template and constants, and no bound value.  That is common
 * when many clients subscribe to the same rows, and such subscriptions lie side by side in one
 * bucket.
 */
static inline bool
has_same_filter(const Candidate *a, const Candidate *b)
{
	const uintptr_t *ours = (const uintptr_t *) subscription_constants(a->sub);
	const uintptr_t *theirs = (const uintptr_t *) subscription_constants(b->sub);

	if (a->sub->template != b->sub->template || a->binding != NULL ||
		a->sub->constants_size != b->sub->constants_size)
		return false;

	/* Packed values are aligned, and too short for memcmp() to pay. */
	for (Size i = 0; i < a->sub->constants_size / sizeof(uintptr_t); i++)
		if (ours[i] != theirs[i])
			return false;
	return true;
}

/*
 * Charge for the nth safe filter that a change has met, and put it off if need be.  A dependency
 * stays, since it would only be replaced with another like it.
 */
static void
time_safe_filter(Subscription *sub, int n, TimestampTz *clock)
{
	if (n == MAX_UNTIMED_FILTERS)
		*clock = budget_begin_safe_run();
	else if (*clock != 0 && !budget_charge_safe(subscription_channel(sub)->owner, clock) &&
			 !subscription_is_dependency(sub))
		control_put_off(sub);
}

#ifdef USE_ASSERT_CHECKING
/* Check the guard index against brute force, where that is safe and cheap. */
static void
assert_none_missed(Change *change, const Candidates *candidates)
{
	if (change->table->shared->subscriptions > 200 || change->recipients != TO_ALL ||
		change->is_replay)
		return;
	foreach_ptr(Subscription, sub, compiled_table_subscriptions(change->table))
	{
		Candidate skipped = {sub};
		bool found = false;

		for (int i = 0; i < candidates->count && !found; i++)
			found = candidates->items[i].sub == skipped.sub;
		if (found || skipped.sub->state != SUBSCRIPTION_LIVE ||
			subscription_template(skipped.sub)->trust != TRUST_SAFE ||
			subscription_template(skipped.sub)->bind_on != 0)
			continue;
		evaluate(&skipped, change);
		Assert(!skipped.accepts[VERSION_OLD] && !skipped.accepts[VERSION_NEW]);
	}
}
#endif

/*
 * Return the candidates for a change, with "accepts" set.  A subscription whose filter fails is
 * handed to control_fail(), and so is no longer live.  Nor is one that is put off.
 */
Candidates
match_change(Change *change)
{
	Candidates candidates = find_candidates(change);
	const Candidate *evaluated = NULL;
	List *trials = NIL;
	int nsafe = 0;
	TimestampTz clock = 0;

	for (int i = 0; i < candidates.count; i++)
	{
		Candidate *candidate = &candidates.items[i];
		const Template *template;

		if (evaluated != NULL && has_same_filter(candidate, evaluated))
		{
			memcpy(candidate->accepts, evaluated->accepts, sizeof(candidate->accepts));

			/* If it accepts the row, a worker would only have to list it in an event of its own. */
			if (!candidate->accepts[VERSION_OLD] && !candidate->accepts[VERSION_NEW] &&
				unlikely(++nsafe >= MAX_UNTIMED_FILTERS))
				time_safe_filter(candidate->sub, nsafe, &clock);
			continue;
		}
		CHECK_FOR_INTERRUPTS();
		template = subscription_template(candidate->sub);
		if (template->trust == TRUST_SAFE &&
			candidate->sub->constants_size <= MAX_UNTIMED_CONSTANTS)
		{
			evaluate(candidate, change);
			evaluated = candidate;
			if (unlikely(++nsafe >= MAX_UNTIMED_FILTERS))
				time_safe_filter(candidate->sub, nsafe, &clock);
		}
		else
			trials = trial_add(trials, candidate, template_persona(template),
							   subscription_channel(candidate->sub)->owner);
	}

	budget_run_trials(trials, evaluate, change);
	foreach_ptr(Trial, trial, trials)
	{
		Candidate *candidate = trial->subject;

		if (trial->is_put_off)
			control_put_off(candidate->sub);
		if (trial->failure.message == NULL)
			continue;
		control_fail(candidate->sub, trial->failure);

		/* A stale filter meets the error again as it catches up. */
		candidate->accepts[VERSION_NEW] |= change->is_replay;
	}

#ifdef USE_ASSERT_CHECKING
	assert_none_missed(change, &candidates);
#endif
	return candidates;
}
