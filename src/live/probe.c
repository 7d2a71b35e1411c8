/*
 * probe.c
 *	  candidates() and matches(): asking the guard index about a row, from a backend.
 *
 * They follow the decoder's steps on copies, for the subscriptions that the caller may
 * manage.  Nothing here ends a subscription: a filter that raises just does not match.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "lib/qunique.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/sqlcall.h"
#include "channel/session.h"
#include "filter/trial.h"
#include "live/candidate.h"
#include "live/restore.h"
#include "live/transaction.h"
#include "live/watch.h"

typedef struct Probe
{
	const TableInfo *table;
	TupleTableSlot *rows[NUM_VERSIONS];
} Probe;

typedef struct ProbedShape
{
	Shape *shape;
	bool unanswered;
	ShapeReading readings[NUM_VERSIONS];
} ProbedShape;

/* Copied, checked and compiled once for all the candidates that share it. */
typedef struct TemplateCopy
{
	Template *spec;
	bool checked;
	bool usable;
	Filter *filter;
} TemplateCopy;

/* A candidate whose parts have been copied out of shared memory. */
typedef struct Copy
{
	Candidate candidate;
	TemplateCopy *template;
	Oid owner;
} Copy;

PG_FUNCTION_INFO_V1(pushidx_candidates);
PG_FUNCTION_INFO_V1(pushidx_matches);

static TupleTableSlot *
read_row(FunctionCallInfo fcinfo, int n, Relation rel, const TableInfo *table)
{
	HeapTupleData tuple = {0};
	TupleTableSlot *row;

	if (PG_ARGISNULL(n))
		return NULL;
	row = MakeSingleTupleTableSlot(table->desc, &TTSOpsVirtual);
	tuple.t_data = PG_GETARG_HEAPTUPLEHEADER(n);
	tuple.t_len = HeapTupleHeaderGetDatumLength(tuple.t_data);
	heap_deform_tuple(&tuple, RelationGetDescr(rel), row->tts_values, row->tts_isnull);
	return ExecStoreVirtualTuple(row);
}

static Probe
begin_probe(FunctionCallInfo fcinfo)
{
	Oid type = getBaseType(get_fn_expr_argtype(fcinfo->flinfo, 0));
	Oid relid = get_typ_typrelid(type);
	Relation rel;
	Probe probe;

	live_enter();
	if (!OidIsValid(relid))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("type %s is not the row type of a table", format_type_be(type)),
						errhint("Pass a row of a watched table, or cast to its type.")));
	watch_require(relid);
	restore_await_briefly();
	live_await_own_work();

	probe.table = table_lock(relid, &rel);
	probe.rows[VERSION_NEW] = read_row(fcinfo, 0, rel, probe.table);
	probe.rows[VERSION_OLD] = read_row(fcinfo, 1, rel, probe.table);
	relation_close(rel, NoLock);
	return probe;
}

static bool
is_visible(const Subscription *sub, const Binding *binding)
{
	return subscription_is_visible(sub);
}

static int
compare_templates(const void *a, const void *b)
{
	dsa_pointer x = ((const Candidate *) a)->sub->template;
	dsa_pointer y = ((const Candidate *) b)->sub->template;

	return (x > y) - (x < y);
}

static Copy *
copy_candidate(const Candidate *candidate, const Copy *previous)
{
	const Subscription *sub = candidate->sub;
	Copy *copy = palloc0(sizeof(Copy));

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

/* Copies of the caller's candidates under these shapes, and if asked in the scan set. */
static List *
collect(const Probe *probe, List *shapes, bool scan_set)
{
	Candidates candidates = {is_visible};
	List *copies = NIL;
	List *managed = NIL;
	LiveTable *table;
	ListCell *cell;

	LWLockAcquire(&database->lock, LW_SHARED);
	table = registry_find_table(probe->table->relid);
	if (table != NULL && scan_set)
		candidates_add_bucket(&candidates, table, GUARD_SCAN_KEY);
	foreach(cell, table != NULL ? shapes : NIL)
	{
		const ProbedShape *probed = lfirst(cell);
		dsa_pointer shape = intern_find(&table->guards.shapes, probed->shape, probed->shape->size);

		if (probed->unanswered)
			candidates_add_shape(&candidates, table, shape);
		else
			candidates_add_readings(&candidates, table, shape, probed->readings);
	}
	candidates_add_nested(&candidates, table);
	candidates_make_unique(&candidates);
	if (candidates.count > 1)
		qsort(candidates.items, candidates.count, sizeof(Candidate), compare_templates);
	for (int i = 0; i < candidates.count; i++)
		copies =
			lappend(copies, copy_candidate(&candidates.items[i], i > 0 ? llast(copies) : NULL));
	LWLockRelease(&database->lock);

	foreach(cell, copies)
	{
		Copy *copy = lfirst(cell);

		if (session_may_manage(copy->candidate.sub->channel, copy->owner))
			managed = lappend(managed, copy);
	}
	return managed;
}

static void
compute_keys(void *subject, void *arg)
{
	ProbedShape *probed = subject;
	const Probe *probe = arg;
	CompiledShape *compiled = shape_compile(probed->shape, probe->table, registry_find_ladders);

	for (int version = 0; version < NUM_VERSIONS && compiled != NULL; version++)
		reading_take(&probed->readings[version], compiled, probe->rows[version]);
	probed->unanswered = compiled == NULL;
}

static List *
find_candidates(Probe *probe)
{
	List *shapes = NIL;
	List *probed_shapes = NIL;
	List *trials = NIL;
	LiveTable *table;
	ListCell *cell;

	if (probe->rows[VERSION_OLD] == NULL && probe->rows[VERSION_NEW] == NULL)
		return NIL;

	LWLockAcquire(&database->lock, LW_SHARED);
	if ((table = registry_find_table(probe->table->relid)) != NULL)
		shapes = guard_index_copy_shapes(&table->guards);
	LWLockRelease(&database->lock);

	foreach(cell, shapes)
	{
		ProbedShape *probed = palloc(sizeof(ProbedShape));
		Shape *shape = lfirst(cell);

		*probed = (ProbedShape){.shape = shape, .unanswered = true};

		/* Never show the caller's row to a stranger's function. */
		if (shape->trust >= TRUST_EXTENSION && collect(probe, list_make1(probed), false) == NIL)
			continue;
		probed_shapes = lappend(probed_shapes, probed);
		trials = trial_add(trials, probed, shape_persona(shape), shape_owner(shape));
	}
	trial_run_all(trials, compute_keys, probe);
	return collect(probe, probed_shapes, true);
}

static void
evaluate(void *subject, void *arg)
{
	Copy *copy = subject;
	const Probe *probe = arg;
	Filter *filter = copy->template->filter;

	/* An error may leave it in a state that is of no use to the next. */
	copy->template->filter = NULL;
	if (filter == NULL)
		filter = filter_compile(copy->template->spec, probe->table);
	candidate_evaluate(&copy->candidate, filter, probe->rows);
	copy->template->filter = filter;
}

static bool
is_usable(TemplateCopy *template, const TableInfo *table)
{
	if (!template->checked)
		template->usable = template_check(template->spec, table).message == NULL;
	template->checked = true;
	return template->usable;
}

static List *
keep_matches(Probe *probe, List *copies)
{
	List *trials = NIL;
	List *matches = NIL;
	ListCell *cell;

	foreach(cell, copies)
	{
		Copy *copy = lfirst(cell);
		const Binding *binding = copy->candidate.binding;

		if ((binding == NULL || binding->stacked + binding->binds > binding->unbinds) &&
			is_usable(copy->template, probe->table))
			trials = trial_add(trials, copy, template_persona(copy->template->spec), copy->owner);
	}
	trial_run_all(trials, evaluate, probe);
	foreach(cell, trials)
	{
		Copy *copy = ((Trial *) lfirst(cell))->subject;

		if (copy->candidate.accepts[VERSION_OLD] || copy->candidate.accepts[VERSION_NEW])
			matches = lappend(matches, copy);
	}
	return matches;
}

static Datum
answer(FunctionCallInfo fcinfo, bool exact)
{
	Probe probe = begin_probe(fcinfo);
	int level = sandbox_pin_settings();
	List *copies = find_candidates(&probe);
	int64 *ids;
	int nids = 0;
	ListCell *cell;

	if (exact)
		copies = keep_matches(&probe, copies);
	AtEOXact_GUC(false, level);

	ids = palloc(list_length(copies) * sizeof(int64));
	foreach(cell, copies)
		ids[nids++] = ((Copy *) lfirst(cell))->candidate.sub->id;
	qsort(ids, nids, sizeof(int64), event_compare_ids);
	return result_id_array(ids, qunique(ids, nids, sizeof(int64), event_compare_ids));
}

Datum
pushidx_candidates(PG_FUNCTION_ARGS)
{
	return answer(fcinfo, false);
}

Datum
pushidx_matches(PG_FUNCTION_ARGS)
{
	return answer(fcinfo, true);
}
