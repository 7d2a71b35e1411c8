/*
 * probe_search.c
 *	  Finding the subscriptions that a row would reach, outside the decoder.
 *
 * This serves the SQL functions candidates() and matches() of probe.c, in a backend or in its
 * sandbox worker.  For the subscriptions that the caller may manage, it takes the same steps as the
 * decoder: compute each shape (live/index/shape.h) from the row, look the results up in the guard
 * index, and run the filters of the candidates found there.  Only the decoder may use a
 * subscription without Database.lock, so the work is done on copies.  Nothing here ends a
 * subscription: a filter that raises an error just does not match.
 *
 * A backend defers to the worker each subscription whose code could look at the backend's session.
 * The subscriptions that its own transaction has made are the exception, since their code has just
 * run in this session, and may be unknown to other processes.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/guc.h"

#include "base/compat.h"
#include "live/api/probe_search.h"
#include "live/channel/session.h"
#include "live/filter/harmless.h"
#include "live/sandbox/trial.h"
#include "live/subscription/registry.h"

/* A copy of one of the table's shapes, and what it computes from each version of the row. */
typedef struct ProbedShape
{
	Shape *shape;
	bool no_readings; /* if so, every subscription with the shape is a candidate */
	ShapeReading readings[NUM_VERSIONS];
} ProbedShape;

/*
 * A template, which is copied, checked and compiled to a Filter once for all the candidates that
 * share it.
 */
typedef struct TemplateCopy
{
	Template *spec;
	bool checked;	/* have the next two been set? */
	bool usable;	/* does it suit the table as it is now? */
	bool harmless;	/* may its filter run in any session? */
	Filter *filter; /* NULL until it is compiled */
} TemplateCopy;

/* A candidate whose parts have been copied out of shared memory. */
typedef struct CandidateCopy
{
	Candidate candidate;
	TemplateCopy *template;
	Oid owner; /* of the subscription's channel */
} CandidateCopy;

/* The callback for Candidates.wanted, which keeps the subscriptions that this session sees. */
static bool
is_visible(const Subscription *sub, const Binding *binding)
{
	return subscription_is_visible(sub);
}

/* Order Candidates so that those with the same template are together. */
static int
compare_templates(const void *a, const void *b)
{
	dsa_pointer x = ((const Candidate *) a)->sub->template;
	dsa_pointer y = ((const Candidate *) b)->sub->template;

	return (x > y) - (x < y);
}

/*
 * Copy a candidate out of shared memory, with Database.lock held.  It shares the template's copy
 * with the previous candidate if it can.
 */
static CandidateCopy *
copy_candidate(const Candidate *candidate, const CandidateCopy *previous)
{
	const Subscription *sub = candidate->sub;
	CandidateCopy *copy = palloc0(sizeof(CandidateCopy));

	copy->candidate.sub = memcpy(palloc(sub->size), sub, sub->size);
	if (candidate->binding != NULL)
		copy->candidate.binding = binding_copy(candidate->binding);
	if (previous != NULL && previous->candidate.sub->template == sub->template)
		copy->template = previous->template;
	else
	{
		copy->template = palloc0(sizeof(TemplateCopy));
		copy->template->spec = template_copy(subscription_template(sub));
	}
	copy->owner = subscription_channel(sub)->owner;
	return copy;
}

/*
 * Return copies of the candidates that the guard index has under these ProbedShapes and, if asked,
 * in the table's scan set.  The scan set has the subscriptions without a guard.  A backend gets the
 * candidates that the current user may manage, and the worker gets the candidates that were
 * deferred to it.  Takes Database.lock.
 */
static List *
copy_candidates(const Probe *probe, List *shapes, bool scan_set)
{
	Candidates candidates = {is_visible};
	List *copies = NIL;
	List *managed = NIL;
	LiveTable *table;

	LWLockAcquire(&database->lock, LW_SHARED);
	table = registry_find_table(probe->table->relid);
	if (table != NULL && scan_set)
		candidates_add_bucket(&candidates, table, GUARD_SCAN_KEY);
	foreach_ptr(const ProbedShape, probed, table != NULL ? shapes : NIL)
	{
		dsa_pointer shape = intern_find(&table->guards.shapes, probed->shape, probed->shape->size);

		if (probed->no_readings)
			candidates_add_shape(&candidates, table, shape);
		else
			candidates_add_readings(&candidates, table, shape, probed->readings);
	}
	candidates_add_from_trees(&candidates, table);
	candidates_make_unique(&candidates);
	if (candidates.count > 1)
		qsort(candidates.items, candidates.count, sizeof(Candidate), compare_templates);
	for (int i = 0; i < candidates.count; i++)
		copies =
			lappend(copies, copy_candidate(&candidates.items[i], i > 0 ? llast(copies) : NULL));
	LWLockRelease(&database->lock);

	foreach_ptr(CandidateCopy, copy, copies)
		if (probe->only != NULL ? bsearch(&copy->candidate.sub->id, probe->only, probe->nonly,
										  sizeof(int64), event_compare_ids) != NULL
								: session_may_manage(copy->candidate.sub->channel, copy->owner))
			managed = lappend(managed, copy);
	return managed;
}

/* Append the ids of the subscriptions of these CandidateCopies. */
static void
append_ids(StringInfo ids, List *copies)
{
	foreach_ptr(CandidateCopy, copy, copies)
		appendBinaryStringInfo(ids, (char *) &copy->candidate.sub->id, sizeof(int64));
}

/*
 * Leave these candidates, which share some code that is not harmless (see live/filter/harmless.h),
 * to the sandbox worker.  Returns false if the code is to run here instead: in the worker itself,
 * or if this transaction made one of the subscriptions.
 */
static bool
defer_to_worker(Probe *probe, List *copies)
{
	if (probe->only != NULL)
		return false;
	foreach_ptr(CandidateCopy, copy, copies)
		if (copy->candidate.sub->maker == MyProcPid)
			return false;
	append_ids(probe->deferred, copies);
	return true;
}

/*
 * True if this process is to compute the shape from the row.  If the worker is to do so, the
 * shape's subscriptions are deferred.
 */
static bool
computes_shape_here(Probe *probe, ProbedShape *probed)
{
	const Shape *shape = probed->shape;
	bool harmless = harmless_expressions(
		shape->trust == TRUST_EXTENSION ? shape_expressions(shape) : NIL, shape->trust);
	List *copies;

	if (harmless && shape->trust < TRUST_EXTENSION)
		return true;

	/* The row must not be shown to a function that only other users' subscriptions call. */
	copies = copy_candidates(probe, list_make1(probed), false);
	return copies != NIL && (harmless || !defer_to_worker(probe, copies));
}

/*
 * Callback for trial_run_all(), with a ProbedShape: compute the shape from each version of the row.
 */
static void
compute_keys(void *subject, void *arg)
{
	ProbedShape *probed = subject;
	const Probe *probe = arg;
	CompiledShape *compiled = shape_compile(probed->shape, probe->table, registry_find_order_maps);

	for (int version = 0; version < NUM_VERSIONS && compiled != NULL; version++)
		reading_take(&probed->readings[version], compiled, probe->rows[version]);
	probed->no_readings = compiled == NULL;
}

/*
 * Compute the table's shapes in the sandbox, and return copies of the candidates that they lead to.
 */
static List *
find_candidates(Probe *probe)
{
	List *shapes = NIL;
	List *probed_shapes = NIL;
	List *trials = NIL;
	LiveTable *table;

	if (probe->rows[VERSION_OLD] == NULL && probe->rows[VERSION_NEW] == NULL)
		return NIL;

	LWLockAcquire(&database->lock, LW_SHARED);
	if ((table = registry_find_table(probe->table->relid)) != NULL)
		shapes = guard_index_copy_shapes(&table->guards);
	LWLockRelease(&database->lock);

	foreach_ptr(Shape, shape, shapes)
	{
		ProbedShape *probed = palloc(sizeof(ProbedShape));

		*probed = (ProbedShape){.shape = shape, .no_readings = true};
		if (!computes_shape_here(probe, probed))
			continue;
		probed_shapes = lappend(probed_shapes, probed);
		trials = trial_add(trials, probed, shape_persona(shape), shape_owner(shape));
	}
	trial_run_all(trials, compute_keys, probe);
	return copy_candidates(probe, probed_shapes, true);
}

/*
 * Callback for trial_run_all(), with a CandidateCopy: run the exact filter on each version of the
 * row.
 */
static void
evaluate_candidate(void *subject, void *arg)
{
	CandidateCopy *copy = subject;
	const Probe *probe = arg;
	Filter *filter = copy->template->filter;

	/* An error may leave the compiled filter unusable, so it is put back only after a success. */
	copy->template->filter = NULL;
	if (filter == NULL)
		filter = filter_compile(copy->template->spec, probe->table);
	candidate_evaluate(&copy->candidate, filter, probe->rows);
	copy->template->filter = filter;
}

/* True if the template suits the table.  The first call also sets TemplateCopy.harmless. */
static bool
is_usable(TemplateCopy *template, const TableInfo *table)
{
	if (!template->checked)
	{
		template->usable = template_check(template->spec, table).message == NULL;
		template->harmless = harmless_filter(template->spec);
	}
	template->checked = true;
	return template->usable;
}

/*
 * Return the candidates whose filter accepts either version of the row, except for those that are
 * deferred to the worker.  A value counts as bound even if the decoder has yet to apply the bind.
 */
static List *
keep_matches(Probe *probe, List *copies)
{
	List *trials = NIL;
	List *matches = NIL;

	foreach_ptr(CandidateCopy, copy, copies)
	{
		const Binding *binding = copy->candidate.binding;

		if ((binding == NULL || binding->stacked + binding->binds > binding->unbinds) &&
			is_usable(copy->template, probe->table) &&
			(copy->template->harmless || !defer_to_worker(probe, list_make1(copy))))
			trials = trial_add(trials, copy, template_persona(copy->template->spec), copy->owner);
	}
	trial_run_all(trials, evaluate_candidate, probe);
	foreach_ptr(Trial, trial, trials)
	{
		CandidateCopy *copy = trial->subject;

		if (copy->candidate.accepts[VERSION_OLD] || copy->candidate.accepts[VERSION_NEW])
			matches = lappend(matches, copy);
	}
	return matches;
}

/*
 * Append to "ids" the id of each candidate for the probe's rows or, if "exact", of each
 * subscription that matches.  The ids are in no order, and may repeat.  A backend appends to
 * Probe.deferred the ids that it leaves to the worker.
 */
void
probe_search(Probe *probe, bool exact, StringInfo ids)
{
	int level = sandbox_pin_settings();
	List *copies = find_candidates(probe);

	if (exact)
		copies = keep_matches(probe, copies);
	AtEOXact_GUC(false, level);
	append_ids(ids, copies);
}
