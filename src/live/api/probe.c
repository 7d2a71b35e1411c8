/*
 * probe.c
 *	  candidates() and matches(): asking the guard index about a row, from a backend.
 *
 * They follow the decoder's steps on copies, for the subscriptions that the caller may
 * manage.  Nothing here ends a subscription: a filter that raises just does not match.
 *
 * A subscription whose code could see the caller's session is deferred: a sandbox worker takes
 * the same steps for it.  Those that the caller's own transaction has made are the exception, since
 * their code has just run here, and may be unknown to other processes.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "lib/qunique.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/sqlcall.h"
#include "live/api/probe.h"
#include "live/catalog/catalog.h"
#include "live/channel/session.h"
#include "live/durable/recover.h"
#include "live/filter/harmless.h"
#include "live/sandbox/remote.h"
#include "live/sandbox/trial.h"
#include "live/subscription/candidate.h"
#include "live/subscription/enter.h"
#include "live/subscription/registry.h"
#include "live/watch/watch.h"

typedef struct Probe
{
	const TableInfo *table;
	HeapTupleHeader tuples[NUM_VERSIONS];
	TupleTableSlot *rows[NUM_VERSIONS];
	StringInfo deferred; /* their ids */
	const int64 *only;	 /* in the worker: those ids, ascending */
	int nonly;
} Probe;

/* How a request to the worker begins.  The deferred ids and the tuples follow. */
typedef struct Question
{
	uint64 layout;
	Oid relid;
	bool exact;
} Question;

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
	bool harmless;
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
read_row(HeapTupleHeader header, Relation rel, const TableInfo *table)
{
	HeapTupleData tuple = {.t_data = header};
	TupleTableSlot *row;

	if (header == NULL)
		return NULL;
	row = MakeSingleTupleTableSlot(table->desc, &TTSOpsVirtual);
	tuple.t_len = HeapTupleHeaderGetDatumLength(tuple.t_data);
	heap_deform_tuple(&tuple, RelationGetDescr(rel), row->tts_values, row->tts_isnull);
	return ExecStoreVirtualTuple(row);
}

/* Covers the types of the table's columns, which decide how a tuple is read. */
static uint64
layout_digest(const TableInfo *table)
{
	uint64 digest = 0;

	for (int i = 0; i < table->desc->natts; i++)
		digest = digest_add(digest, TupleDescAttr(table->desc, i)->atttypid);
	return digest;
}

/* Lock the table and read the probe's tuples.  A worker passes the layout that the caller saw. */
static void
open_rows(Probe *probe, Oid relid, const uint64 *layout)
{
	Relation rel;

	probe->table = table_lock(relid, &rel);
	if (layout != NULL && *layout != layout_digest(probe->table))
		probe->tuples[VERSION_OLD] = probe->tuples[VERSION_NEW] = NULL;
	for (int version = 0; version < NUM_VERSIONS; version++)
		probe->rows[version] = read_row(probe->tuples[version], rel, probe->table);
	relation_close(rel, NoLock);
}

static Probe
begin_probe(FunctionCallInfo fcinfo)
{
	Oid type = getBaseType(get_fn_expr_argtype(fcinfo->flinfo, 0));
	Oid relid = get_typ_typrelid(type);
	Probe probe = {.deferred = makeStringInfo()};

	live_enter();
	if (!OidIsValid(relid))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("type %s is not the row type of a table", format_type_be(type)),
						errhint("Pass a row of a watched table, or cast to its type.")));
	watch_require(relid);
	recover_await_briefly();
	live_await_own_work();

	probe.tuples[VERSION_NEW] = PG_ARGISNULL(0) ? NULL : PG_GETARG_HEAPTUPLEHEADER(0);
	probe.tuples[VERSION_OLD] = PG_ARGISNULL(1) ? NULL : PG_GETARG_HEAPTUPLEHEADER(1);
	open_rows(&probe, relid, NULL);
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
	candidates_add_from_trees(&candidates, table);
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

		if (probe->only != NULL ? bsearch(&copy->candidate.sub->id, probe->only, probe->nonly,
										  sizeof(int64), event_compare_ids) != NULL
								: session_may_manage(copy->candidate.sub->channel, copy->owner))
			managed = lappend(managed, copy);
	}
	return managed;
}

/* Leave these copies, which share some code, to the worker.  False if that code is to run here. */
static bool
defer(Probe *probe, List *copies)
{
	ListCell *cell;

	if (probe->only != NULL)
		return false;
	foreach(cell, copies)
		if (((Copy *) lfirst(cell))->candidate.sub->maker == MyProcPid)
			return false;
	foreach(cell, copies)
		appendBinaryStringInfo(probe->deferred,
							   (char *) &((Copy *) lfirst(cell))->candidate.sub->id, sizeof(int64));
	return true;
}

/* Are the shape's keys to be computed here? */
static bool
admits_shape(Probe *probe, ProbedShape *probed)
{
	const Shape *shape = probed->shape;
	bool harmless = harmless_expressions(
		shape->trust == TRUST_EXTENSION ? shape_expressions(shape) : NIL, shape->trust);
	List *copies;

	if (harmless && shape->trust < TRUST_EXTENSION)
		return true;

	/* Never show the caller's row to a stranger's function. */
	copies = collect(probe, list_make1(probed), false);
	return copies != NIL && (harmless || !defer(probe, copies));
}

static void
compute_keys(void *subject, void *arg)
{
	ProbedShape *probed = subject;
	const Probe *probe = arg;
	CompiledShape *compiled = shape_compile(probed->shape, probe->table, registry_find_order_maps);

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
		if (!admits_shape(probe, probed))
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
	{
		template->usable = template_check(template->spec, table).message == NULL;
		template->harmless = harmless_filter(template->spec);
	}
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
			is_usable(copy->template, probe->table) &&
			(copy->template->harmless || !defer(probe, list_make1(copy))))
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

/* Append the ids of the candidates, or of the matches, that this process can judge. */
static void
judge(Probe *probe, bool exact, StringInfo ids)
{
	int level = sandbox_pin_settings();
	List *copies = find_candidates(probe);
	ListCell *cell;

	if (exact)
		copies = keep_matches(probe, copies);
	AtEOXact_GUC(false, level);
	foreach(cell, copies)
		appendBinaryStringInfo(ids, (char *) &((Copy *) lfirst(cell))->candidate.sub->id,
							   sizeof(int64));
}

/* Sort the ids in the buffer, drop duplicates, and return how many are left. */
static int
sort_ids(StringInfo ids)
{
	int count = ids->len / sizeof(int64);

	qsort(ids->data, count, sizeof(int64), event_compare_ids);
	return qunique(ids->data, count, sizeof(int64), event_compare_ids);
}

/* Append the worker's answer for the subscriptions that were deferred. */
static void
judge_remotely(const Probe *probe, bool exact, StringInfo ids)
{
	StringInfo request = makeStringInfo();
	Question question = {layout_digest(probe->table), probe->table->relid, exact};
	StringInfo result;

	remote_put(request, &question, sizeof(question));
	remote_put(request, probe->deferred->data, sort_ids(probe->deferred) * sizeof(int64));
	for (int version = 0; version < NUM_VERSIONS; version++)
	{
		HeapTupleHeader tuple = probe->tuples[version];

		remote_put(request, tuple, tuple != NULL ? HeapTupleHeaderGetDatumLength(tuple) : 0);
	}

	if (!remote_acquire(TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DECODER_PATIENCE_MS)))
		ereport(ERROR, (errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
						errmsg("no background worker is free to run subscribers' functions"),
						errhint("Raise max_worker_processes.")));
	result = remote_call(REMOTE_PROBE, request, NULL, NULL);
	remote_release();
	if (result == NULL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("the worker that ran subscribers' functions was stopped"),
						errhint("Call the function again, and see the server's log.")));
	if (!*(bool *) remote_get(result, NULL))
		ereport(
			ERROR,
			(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			 errmsg(
				 "cannot run subscribers' functions on a table that this transaction has altered"),
			 errhint("Commit first.")));
	appendBinaryStringInfo(ids, result->data + result->cursor, result->len - result->cursor);
}

/* The result says whether the rows could be read, and goes on with the ids. */
void
probe_serve(StringInfo request, StringInfo result)
{
	const Question *question = remote_get(request, NULL);
	Size size;
	Probe probe = {.only = remote_get(request, &size)};
	bool readable;

	probe.nonly = size / sizeof(int64);
	for (int version = 0; version < NUM_VERSIONS; version++)
	{
		HeapTupleHeader tuple = remote_get(request, &size);

		probe.tuples[version] = size > 0 ? tuple : NULL;
	}

	registry_attach();
	PushActiveSnapshot(GetTransactionSnapshot());
	open_rows(&probe, question->relid, &question->layout);
	readable = probe.rows[VERSION_OLD] != NULL || probe.rows[VERSION_NEW] != NULL;
	remote_put(result, &readable, sizeof(readable));
	judge(&probe, question->exact, result);
	PopActiveSnapshot();
}

static Datum
answer(FunctionCallInfo fcinfo, bool exact)
{
	Probe probe = begin_probe(fcinfo);
	StringInfo ids = makeStringInfo();

	judge(&probe, exact, ids);
	if (probe.deferred->len > 0)
		judge_remotely(&probe, exact, ids);
	return result_id_array((int64 *) ids->data, sort_ids(ids));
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
