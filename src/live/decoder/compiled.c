/*
 * compiled.c
 *	  The decoder's private, executable form of the tables and templates that have subscriptions.
 */
#include "postgres.h"

#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "live/catalog/premise.h"
#include "live/decoder/compiled.h"
#include "live/subscription/failure.h"
#include "live/subscription/registry.h"

dlist_head compiled_tables = DLIST_STATIC_INIT(compiled_tables);
uint64 compiled_generation;
uint64 compiled_commit_at;
XLogRecPtr compiled_position;
bool compiled_history_wanted;

/* The argument and the result of a compile_*() function, which runs in the sandbox. */
typedef struct Compilation
{
	const TableInfo *table;
	const void *source; /* a Template, a Shape or an expression */
	void *result;
} Compilation;

static MemoryContext
make_context(void)
{
	return AllocSetContextCreate(TopMemoryContext, "pushidx routing", ALLOCSET_SMALL_SIZES);
}

/*
 * Compile a template's filter.  Planning evaluates functions of constants, so even compiling can
 * raise an error or loop, and is timed.
 */
static void
compile_filter(void *arg)
{
	Compilation *job = arg;

	sandbox_start_filter_clock();
	job->result = filter_compile(job->source, job->table);
	sandbox_stop_clock();
}

/* Compile the expressions that compute a shape's keys from a row. */
static void
compile_shape(void *arg)
{
	Compilation *job = arg;

	sandbox_start_filter_clock();
	job->result = shape_compile(job->source, job->table, registry_find_order_maps);
	sandbox_stop_clock();
}

/* Compile a virtual generated column's expression. */
static void
compile_expression(void *arg)
{
	Compilation *job = arg;

	job->result = expression_compile(copyObjectImpl(job->source));
}

/*
 * Run one of the compile_*() functions in the sandbox.  Returns its result, or NULL with "*failure"
 * set.
 */
static void *
compile(SandboxBody body, Persona persona, const void *source, const CompiledTable *table,
		Failure *failure)
{
	Compilation job = {table->info, source};

	*failure = sandbox_run(persona, body, &job);
	return failure->message == NULL ? job.result : NULL;
}

/* Allocate a part in a memory context of its own, add it to a list, and switch to that context. */
static void *
begin_part(dlist_head *list, Size size)
{
	CompiledPart *part;

	MemoryContextSwitchTo(make_context());
	part = palloc0(size);
	part->refcount = 1;
	dlist_push_tail(list, &part->node);
	return part;
}

/* Drop a reference to a shape or a payload, and free it with the last. */
static void
release_part(CompiledPart *part)
{
	if (--part->refcount > 0)
		return;
	dlist_delete(&part->node);
	MemoryContextDelete(GetMemoryChunkContext(part));
}

/* Take a reference to the table's compiled form of a shape, and make that if there is none. */
static TableShape *
acquire_shape(CompiledTable *table, dsa_pointer pointer)
{
	MemoryContext caller = CurrentMemoryContext;
	TableShape *shape;
	Failure failure;
	dlist_iter iter;

	dlist_foreach(iter, &table->shapes)
	{
		shape = dlist_container(TableShape, part.node, iter.cur);
		if (shape->pointer == pointer)
		{
			shape->part.refcount++;
			return shape;
		}
	}
	shape = begin_part(&table->shapes, sizeof(TableShape));
	shape->pointer = pointer;
	shape->shape = guard_index_shape(pointer);
	shape->columns = shape_columns(shape->shape);
	shape->compiled =
		compile(compile_shape, shape_persona(shape->shape), shape->shape, table, &failure);
	MemoryContextSwitchTo(caller);
	return shape;
}

/*
 * Take a reference to the payload for a template's columns, and make it if there is none.  If
 * encoding can run code that is not built in, only templates of one subscriber share a payload.
 */
static CompiledPayload *
acquire_payload(CompiledTable *table, const Template *template)
{
	MemoryContext caller = CurrentMemoryContext;
	Bitmapset *columns = template_payload(template, table->info);
	Trust trust = payload_trust(table->info, columns);
	Oid role = trust >= TRUST_EXTENSION ? template->subscriber : SANDBOX_NOBODY;
	CompiledPayload *payload;
	dlist_iter iter;

	dlist_foreach(iter, &table->payloads)
	{
		payload = dlist_container(CompiledPayload, part.node, iter.cur);
		if (payload->role == role && bms_equal(payload->columns, columns))
		{
			payload->part.refcount++;
			return payload;
		}
	}
	payload = begin_part(&table->payloads, sizeof(CompiledPayload));
	payload->columns = bms_copy(columns);
	payload->trust = trust;
	payload->role = role;
	payload->encoder = payload_compile(table->info, columns);
	MemoryContextSwitchTo(caller);
	return payload;
}

/* Add subscriptions to those that a template or a shape serves.  It runs as this role. */
static void
add_served(Served *served, Served more, Oid role)
{
	if (more.count > 0)
		served->payer = served->count == 0 || served->payer == more.payer ? more.payer : role;
	served->count += more.count;
}

/* Release a template's shapes and payload.  Its filter stays, for can_keep_filter(). */
void
compiled_unprepare_template(CompiledTemplate *template)
{
	if (template->payload != NULL)
		release_part(&template->payload->part);
	foreach_ptr(TableShape, shape, template->shapes)
	{
		shape->each_change -= template_gets_each_change(template->spec);
		shape->served.count -= template->served.count;
		release_part(&shape->part);
	}
	list_free(template->shapes);
	bms_free(template->filter_columns);
	bms_free(template->split_columns);
	template->payload = NULL;
	template->shapes = NIL;
	template->filter_columns = template->split_columns = NULL;
}

/*
 * True if a template's compiled filter is still good.  This matters because compiling is most of
 * the cost of a review, and even ANALYZE causes a review.  A TRUST_SAFE filter holds nothing but
 * built-in operators and columns, so it is good for as long as its subscriber may call those.
 */
static bool
can_keep_filter(const CompiledTemplate *template)
{
	return template->filter != NULL && template->spec->trust == TRUST_SAFE &&
		   filter_is_permitted(template->filter, template->spec->subscriber);
}

/*
 * If a premise's table or column has been renamed, set "*question" to the lookup of the present
 * name, and return true.
 */
static bool
find_new_name(const Premise *premise, const TableInfo *table, Question *question)
{
	Question first = premise_question(premise);

	*question = first;
	if (premise->kind == PREMISE_TABLE)
	{
		question->schema = get_namespace_name(table->schema);
		question->name = table->name;
	}
	else if (premise->kind == PREMISE_COLUMN)
		question->name = get_attname(table->relid, premise->answer, true);
	return question->name != NULL &&
		   (strcmp(question->name, first.name) != 0 ||
			(first.schema != NULL && strcmp(question->schema, first.schema) != 0));
}

/*
 * Update a template's later_names.  A subscription that has followed a rename also depends on each
 * name that its table or column has had since, until the rename is undone.
 */
static void
follow_renames(CompiledTemplate *template, List *premises)
{
	List *names = list_copy(template->later_names);
	bool renamed = false;
	MemoryContext caller;

	foreach_ptr(Premise, premise, premises)
	{
		Question question;

		if (!find_new_name(premise, template->table->info, &question))
			continue;
		names = premises_add_known(names, &question, premise->answer);
		renamed = true;
	}
	caller = MemoryContextSwitchTo(TopMemoryContext);
	names = renamed ? premises_copy(names) : NIL;
	MemoryContextSwitchTo(caller);
	list_free_deep(template->later_names);
	template->later_names = names;
}

/*
 * Look a template's names up again.  If a name now means another object, mark the template outdated
 * if resolving again can follow the change, and otherwise return the problem.
 */
static Problem
check_premises(CompiledTemplate *template)
{
	List *premises = template_premises(template->spec);
	const Premise *failed;

	follow_renames(template, premises);
	failed = premises_find_failed(list_concat(premises, template->later_names));
	if (failed != NULL && (failed->vital || template->spec->kind == TEMPLATE_FIXED))
		return (Problem){premise_describe_failure(failed)};
	template->outdated = failed != NULL;
	return (Problem){NULL};
}

/*
 * Check a template against the catalog, and make it executable.  If it cannot be served, set its
 * end_cause instead, or mark it outdated if its subscriptions must be resolved again.  The caller
 * acts on either through review_admit().
 */
void
compiled_prepare_template(CompiledTemplate *template)
{
	MemoryContext caller = CurrentMemoryContext;
	CompiledTable *table = template->table;
	Problem problem = template_check(template->spec, table->info);
	Failure failure = {0};
	int nshapes;
	const dsa_pointer *shapes = shared_template_shapes(template->shared, &nshapes);

	Assert(HistoricSnapshotActive());
	template->end_cause = CAUSE_NONE;
	template->outdated = false;
	if (problem.message == NULL)
		problem = check_premises(template);
	if (problem.message == NULL && !template->outdated)
		template->outdated = !template_policies_hold(template->spec, table->info);
	if (problem.message == NULL)
	{
		template->digest = template_digest(template->spec, table->info);
		template->code_digest = template_code_digest(template->spec);
		template->stored_inputs = template_stored_inputs(template->spec, table->info);
	}

	/* The old filter cannot be evaluated any more, and its digest must show that. */
	if (problem.is_renewable)
	{
		problem = (Problem){NULL};
		template->outdated = true;
		template->digest = 0;
	}
	if (problem.message == NULL && !template->outdated)
		problem = template_check_trust(template->spec);
	if (problem.message != NULL || template->outdated || !can_keep_filter(template))
	{
		template->filter = NULL;
		MemoryContextReset(template->context);
	}
	MemoryContextSwitchTo(template->context);
	if (problem.message == NULL && !template->outdated && template->filter == NULL)
		template->filter = compile(compile_filter, template_persona(template->spec), template->spec,
								   table, &failure);

	if (problem.message != NULL)
	{
		template->end_cause = problem.about_access ? CAUSE_ACCESS : CAUSE_SCHEMA;
		template->end_detail = pstrdup(problem.message);
	}
	else if (failure.sqlerrcode == ERRCODE_INTERNAL_ERROR ||
			 failure.sqlerrcode == ERRCODE_INVALID_OBJECT_DEFINITION)
	{
		template->end_cause = CAUSE_SCHEMA;
		template->end_detail =
			psprintf("something that the filter uses has changed: %s", failure.message);
	}
	else if (failure.message != NULL)
	{
		template->end_cause = failure_routing_cause(failure);
		template->end_detail = failure_clip_detail(failure.message);
	}
	else if (!template->outdated)
	{
		template->filter_columns =
			template_columns(template->spec, USE_POLICY | USE_FILTER | USE_BIND);
		template->split_columns = template_columns(template->spec, USE_SPLIT);
		for (int i = 0; i < nshapes; i++)
		{
			TableShape *shape = acquire_shape(table, shapes[i]);

			shape->each_change += template_gets_each_change(template->spec);
			add_served(&shape->served, template->served, shape->shape->role);
			template->shapes = lappend(template->shapes, shape);
		}

		/* The call below leaves garbage, and the template's context may outlast many reviews. */
		MemoryContextSwitchTo(caller);
		if (template->spec->kind < TEMPLATE_DEPENDENCY)
			template->payload = acquire_payload(table, template->spec);
	}
	MemoryContextSwitchTo(caller);
}

/*
 * Read a table's description from the catalog, and make its row slots and virtual columns.  The
 * former description goes to the current memory context.
 */
void
compiled_describe_table(CompiledTable *table)
{
	MemoryContext caller = CurrentMemoryContext;
	TableInfo *info;

	if (table->context != NULL)
		MemoryContextSetParent(table->context, caller);
	MemoryContextSwitchTo(table->context = make_context());
	table->live_scans = NULL;
	table->info = info = table_describe(table->relid);
	table->virtual_columns = NIL;
	table->unkept_at = compiled_commit_at;
	compiled_generation++;

	for (int version = 0; version < NUM_VERSIONS && info->desc != NULL; version++)
		table->rows[version] =
			ExecStoreAllNullTuple(MakeSingleTupleTableSlot(info->desc, &TTSOpsVirtual));

	for (int i = 0; info->desc != NULL && i < info->desc->natts; i++)
	{
		VirtualColumn *column;
		Failure failure;

		if (info->columns[i].virtual_expr == NULL)
			continue;
		column = palloc(sizeof(VirtualColumn));
		column->attnum = i + 1;
		column->state = compile(compile_expression, (Persona){SANDBOX_NOBODY},
								info->columns[i].virtual_expr, table, &failure);
		table->virtual_columns = lappend(table->virtual_columns, column);
	}
	MemoryContextSwitchTo(caller);
}

/* Return the compiled form of a table, and make it if there is none. */
static CompiledTable *
find_or_make_table(LiveTable *shared)
{
	CompiledTable *table = shared->compiled;

	if (table != NULL)
		return table;
	shared->compiled = table = MemoryContextAllocZero(TopMemoryContext, sizeof(CompiledTable));
	table->relid = shared->relid;
	table->shared = shared;
	table->changed_at = compiled_commit_at;
	table->kept_from = compiled_position;
	dlist_init(&table->templates);
	dlist_init(&table->shapes);
	dlist_init(&table->payloads);
	dlist_push_tail(&compiled_tables, &table->node);
	compiled_describe_table(table);
	return table;
}

/* Add a subscription to those that its template and shapes serve, or take it out with -1. */
void
compiled_count_served(const Subscription *sub, int delta)
{
	CompiledTemplate *template = compiled_template(sub);
	Served more = {delta, subscription_channel(sub)->owner};

	add_served(&template->served, more, template->spec->subscriber);
	foreach_ptr(TableShape, shape, template->shapes)
		add_served(&shape->served, more, shape->shape->role);
}

/* Count a subscription as a user of its template, and compile the template on first use. */
void
compiled_acquire(Subscription *sub)
{
	SharedTemplate *shared = subscription_shared_template(sub);
	CompiledTemplate *template = shared->compiled;

	AssertDecoder();
	if (template == NULL)
	{
		template = MemoryContextAllocZero(TopMemoryContext, sizeof(CompiledTemplate));
		template->table = find_or_make_table(subscription_table(sub));
		template->shared = shared;
		template->spec = shared_template_spec(shared);
		template->context = make_context();
		dlist_push_tail(&template->table->templates, &template->node);
		template->table->each_change += template_gets_each_change(template->spec);
		template->table->dependencies += template->spec->kind == TEMPLATE_DEPENDENCY;
		template->settings = premises_settings_digest(template_premises(template->spec));
		shared->compiled = template;
		compiled_prepare_template(template);
	}
	template->subscriptions++;
	compiled_count_served(sub, 1);
}

/*
 * Undo compiled_acquire() for a subscription that is about to be removed from the registry.  The
 * template goes with its last subscription, and the table with its last template.
 */
void
compiled_release(Subscription *sub)
{
	CompiledTemplate *template = compiled_template(sub);
	CompiledTable *table = template->table;

	compiled_count_served(sub, -1);
	if (--template->subscriptions > 0)
		return;
	compiled_unprepare_template(template);
	table->each_change -= template_gets_each_change(template->spec);
	table->dependencies -= template->spec->kind == TEMPLATE_DEPENDENCY;
	template->shared->compiled = NULL;
	dlist_delete(&template->node);
	MemoryContextDelete(template->context);
	list_free_deep(template->later_names);
	pfree(template);

	if (!dlist_is_empty(&table->templates))
		return;
	table->shared->compiled = NULL;
	dlist_delete(&table->node);
	MemoryContextDelete(table->context);
	pfree(table);
	compiled_generation++;
}

/* List a template's active subscriptions.  This takes Database.lock. */
List *
compiled_template_subscriptions(const CompiledTemplate *template)
{
	return registry_append_active(NIL, &template->shared->subscriptions);
}

/* List a table's active subscriptions, dependencies included.  This takes Database.lock. */
List *
compiled_table_subscriptions(CompiledTable *table)
{
	List *subs = NIL;
	dlist_iter iter;

	dlist_foreach(iter, &table->templates)
		subs = registry_append_active(
			subs, &dlist_container(CompiledTemplate, node, iter.cur)->shared->subscriptions);
	return subs;
}
