/*
 * fetch.c
 *	  Running the query for one item of a load plan, and spooling its rows as events.
 *
 * This runs in the channel's reader or in the reader's sandbox worker; offload.c decides which.
 * A worker that catches a filter up uses it too.
 * The query goes through the planner, so it can use the table's indexes.  It is built from the
 * template's tree and never from text, so it means what the decoder's filter means, whatever has
 * been renamed since.
 */
#include "postgres.h"

#include "access/table.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_relation.h"
#include "tcop/tcopprot.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/local.h"
#include "base/pack.h"
#include "base/settings.h"
#include "live/filter/policy_order.h"
#include "live/filter/tree.h"
#include "live/load/fetch.h"
#include "live/lookup/rows.h"
#include "live/sandbox/remote.h"
#include "live/subscription/payload.h"

#define QUERY_TEXT "/* pushidx load */"

/*
 * Planning calls a filter's operators, so it is timed too.  But with many partitions it can rightly
 * take longer than pushidx.filter_timeout.
 */
#define MIN_PLANNING_TIMEOUT_MS 10000

/* The state of fetch_item(), which is also the receiver of the query's rows. */
typedef struct Fetch
{
	DestReceiver receiver; /* must come first */
	const LoadItem *item;
	const TableInfo *table;
	const FetchTarget *target; /* NULL if there is a part */
	const FetchPart *part;
	EventOp op;			 /* of the present query's events: EVENT_ADD or EVENT_REMOVE */
	Bitmapset *columns;	 /* those that the query returns */
	Payload *payload;	 /* encodes a row as JSON */
	bool time_filter;	 /* can the filter take long, with no clock running? */
	bool time_payload;	 /* can encoding run code that is not the server's? */
	TupleTableSlot *row; /* the present one, in the table's layout */
	MemoryContext row_context;
} Fetch;

/* A reference to a column of the query's only table. */
static Var *
make_column(const TableInfo *table, int attnum)
{
	Form_pg_attribute attr = TupleDescAttr(table->desc, attnum - 1);

	return makeVar(1, attnum, attr->atttypid, attr->atttypmod, attr->attcollation, 0);
}

/* Make the clause "bind_on = ANY (values)", or an OR if the column's type has no array type. */
static Expr *
make_bound_clause(const Fetch *fetch, ValueList list)
{
	const Template *template = fetch->item->template;
	Form_pg_attribute attr = TupleDescAttr(fetch->table->desc, template->bind_on - 1);
	Var *column = make_column(fetch->table, template->bind_on);
	Oid type = getBaseType(attr->atttypid);
	ArrayExpr *array = makeNode(ArrayExpr);
	ScalarArrayOpExpr *any = makeNode(ScalarArrayOpExpr);
	ListCell *cell;

	for (int i = 0; i < list.count; i++)
		array->elements =
			lappend(array->elements, makeConst(type, -1, attr->attcollation, attr->attlen,
											   pack_next(&list.values), false, attr->attbyval));
	array->element_typeid = type;
	array->array_typeid = get_array_type(type);
	array->array_collid = attr->attcollation;

	if (!OidIsValid(array->array_typeid))
	{
		foreach(cell, array->elements)
			lfirst(cell) = make_opclause(template->bind_operator, BOOLOID, false, (Expr *) column,
										 lfirst(cell), InvalidOid, attr->attcollation);
		return list.count > 1 ? make_orclause(array->elements) : linitial(array->elements);
	}
	any->opno = template->bind_operator;
	any->useOr = true;
	any->inputcollid = attr->attcollation;
	any->args = list_make2(column, array);
	return (Expr *) any;
}

/* Return the AND of those clauses of a condition that may be applied to any row. */
static Node *
keep_safe_clauses(Node *condition)
{
	List *kept = NIL;

	foreach_ptr(Node, clause, make_ands_implicit((Expr *) condition))
		if (trust_expression(clause) == TRUST_SAFE)
			kept = lappend(kept, clause);
	return (Node *) make_ands_explicit(kept);
}

/*
 * Make the SELECT of the payload's columns from the rows that the item's policy and filter accept.
 * Unless "bound" is NULL, it returns only the rows that have one of those values in the bind_on
 * column.
 */
static Query *
make_query(const Fetch *fetch, const ValueList *bound)
{
	const Template *template = fetch->item->template;
	Relation rel = table_open(template->relid, NoLock);
	ParseState *pstate = make_parsestate(NULL);
	Query *query = makeNode(Query);
	RangeTblRef *from = makeNode(RangeTblRef);
	Bitmapset *read = template_columns_read(template, fetch->table);
	List *trees = (List *) tree_lower_constants(
		(Node *) list_make2(template_policy(template), template_tree(template)),
		fetch->item->constants, template->nconstants);
	Node *filter = lsecond(trees);

	from->rtindex =
		addRangeTableEntryForRelation(pstate, rel, AccessShareLock, NULL,
									  rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE, true)
			->p_rtindex;
	table_close(rel, NoLock);

	/*
	 * The policy becomes security barrier conditions, as in the subscriber's own queries, so that
	 * the planner keeps the filter away from hidden rows.
	 */
	linitial_node(RangeTblEntry, pstate->p_rtable)->securityQuals = policy_barriers(
		table_fit_tree(fetch->table, linitial(trees)), template_policy_order(template));

	foreach_column(attnum, read)
		markVarForSelectPriv(pstate, make_column(fetch->table, attnum));
	foreach_column(attnum, fetch->columns)
		query->targetList = lappend(
			query->targetList, makeTargetEntry((Expr *) make_column(fetch->table, attnum),
											   list_length(query->targetList) + 1, NULL, false));
	if (fetch->part != NULL && fetch->part->defers_filter)
		filter = keep_safe_clauses(filter);
	if (fetch->part != NULL)
		filter = make_and_qual(filter, fetch->part->condition);
	if (bound != NULL)
		filter = make_and_qual((Node *) make_bound_clause(fetch, *bound), filter);

	filter = table_fit_tree(fetch->table, filter);
	query->commandType = CMD_SELECT;
	query->canSetTag = true;
	query->jointree = makeFromExpr(list_make1(from), filter);
	compat_adopt_range_table(query, pstate);
	return query;
}

/* Evaluate the condition that time_filters() has wrapped, under pushidx.filter_timeout. */
static Datum
evaluate_timed(ExprState *state, ExprContext *econtext, bool *isnull)
{
	Datum result;

	sandbox_start_filter_clock();
	result = ExecEvalExpr(state->evalfunc_private, econtext, isnull);
	sandbox_stop_clock();
	return result;
}

/*
 * Put the condition of each node of the plan under a timer.  A load may take any time in all, but
 * its filter is limited for each row.
 */
static bool
time_filters(PlanState *plan, void *context)
{
	if (plan->qual != NULL)
	{
		ExprState *timed = makeNode(ExprState);

		timed->flags = EEO_FLAG_IS_QUAL;
		timed->evalfunc = evaluate_timed;
		timed->evalfunc_private = plan->qual;
		plan->qual = timed;
	}
	return planstate_tree_walker(plan, time_filters, context);
}

/* Write an event to the spool or, in a sandbox worker, send it to the reader. */
static void
write_event(const FetchTarget *target, const Event *event)
{
	StringInfoData record;

	if (target->spool != NULL)
	{
		spool_write(target->spool, target->file, event);
		return;
	}
	initStringInfo(&record);
	event_append(event, &record);
	remote_send(record.data, record.len);
}

/* Turn the present row into an event. */
static void
send_row(const Fetch *fetch)
{
	Event event = {.op = fetch->op,
				   .cause = CAUSE_LOAD,
				   .relid = fetch->table->relid,
				   .nids = fetch->item->nids,
				   .ids = fetch->item->ids};
	RowJson json;

	if (fetch->time_payload)
		sandbox_start_filter_clock();
	json = payload_encode(fetch->payload, fetch->row->tts_values, fetch->row->tts_isnull, NULL);
	if (fetch->time_payload)
		sandbox_stop_clock();

	event.texts[FIELD_KEY] = json.key;
	if (fetch->op == EVENT_ADD || fetch->part == NULL || fetch->part->cause == CAUSE_LOAD)
		event.texts[fetch->op == EVENT_ADD ? FIELD_NEW : FIELD_OLD] = json.row;
	if (fetch->part != NULL)
	{
		event.cause = fetch->part->cause;
		fetch->part->sink(&event, fetch->part->arg);
	}
	else
	{
		event.commit_pos = fetch->target->cut;
		write_event(fetch->target, &event);
	}
}

/* The DestReceiver's callback for each row of the result. */
static bool
spool_row(TupleTableSlot *slot, DestReceiver *receiver)
{
	Fetch *fetch = (Fetch *) receiver;
	const FetchPart *part = fetch->part;
	MemoryContext caller;

	slot_getallattrs(slot);
	for (int i = 0, attnum = -1; (attnum = bms_next_member(fetch->columns, attnum)) >= 0; i++)
	{
		fetch->row->tts_values[attnum - 1] = slot->tts_values[i];
		fetch->row->tts_isnull[attnum - 1] = slot->tts_isnull[i];
	}

	caller = MemoryContextSwitchTo(fetch->row_context);
	if (part == NULL || part->screen == NULL ||
		part->screen(fetch->row, part->defers_filter, part->arg))
		send_row(fetch);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(fetch->row_context);
	return true;
}

/*
 * Make and plan the query.  In a worker (see sandbox_is_isolated()), planning is timed unless the
 * template is TRUST_SAFE.
 */
static PlannedStmt *
plan_query(const Fetch *fetch, const ValueList *bound)
{
	Query *query = make_query(fetch, bound);
	bool timed = sandbox_is_isolated() && fetch->time_filter;
	PlannedStmt *plan;

	if (timed)
		sandbox_start_clock(Max(setting_filter_timeout, MIN_PLANNING_TIMEOUT_MS));
	plan = pg_plan_query(query, QUERY_TEXT, 0, NULL);
	if (timed)
		sandbox_stop_clock();
	return plan;
}

/*
 * Run one query under the active snapshot, and write its rows as events with this op.  "bound" is
 * as for make_query().
 */
static void
run_query(Fetch *fetch, EventOp op, const ValueList *bound)
{
	PlannedStmt *plan;
	QueryDesc *query;

	if (bound != NULL && bound->count == 0)
		return;
	plan = plan_query(fetch, bound);
	query = CreateQueryDesc(plan, QUERY_TEXT, GetActiveSnapshot(), InvalidSnapshot,
							&fetch->receiver, NULL, NULL, 0);
	fetch->op = op;

	sandbox_allow_tables(true);
	ExecutorStart(query, 0);
	sandbox_allow_tables(false);
	if (fetch->time_filter)
		(void) time_filters(query->planstate, NULL);
	compat_executor_run(query);
	ExecutorFinish(query);
	ExecutorEnd(query);
	FreeQueryDesc(query);
}

/* Prepare to send these columns of the rows.  "is_timed" is as in FetchPart. */
static void
prepare_rows(Fetch *fetch, Bitmapset *columns, bool is_timed)
{
	const TableInfo *table = fetch->table;

	fetch->receiver.receiveSlot = spool_row;
	fetch->columns = columns;
	fetch->payload = payload_compile(table, columns);
	fetch->time_filter = !is_timed && fetch->item->template->trust != TRUST_SAFE;
	fetch->time_payload = !is_timed && payload_trust(table, columns) >= TRUST_EXTENSION;
	fetch->row = ExecStoreAllNullTuple(MakeSingleTupleTableSlot(table->desc, &TTSOpsVirtual));
	fetch->row_context = CHILD_CONTEXT("pushidx load row");
}

/*
 * The body that runs in the sandbox.  An item with bind_on needs two queries: one removes the rows
 * of the values that were unbound, and one adds the rows of the new values.
 */
static void
run_queries(void *arg)
{
	Fetch *fetch = arg;
	const LoadItem *item = fetch->item;

	sandbox_forbid_procedures();
	rows_pin_scan_settings();
	PushActiveSnapshot(fetch->target->snapshot);
	if (item->template->bind_on == 0)
		run_query(fetch, EVENT_ADD, NULL);
	else
	{
		run_query(fetch, EVENT_REMOVE, &item->leaving);
		run_query(fetch, EVENT_ADD, &item->entering);
	}
	PopActiveSnapshot();
	if (fetch->target->spool != NULL)
		spool_flush(fetch->target->file);
}

/*
 * Write the item's rows to the target, running as its subscriber in the sandbox.  An error is
 * returned as the Failure, and may leave some of the rows written.  The caller has locked the
 * table, and the reader checks that the table suits the template.
 */
Failure
fetch_item(const LoadItem *item, const TableInfo *table, const FetchTarget *target)
{
	Fetch fetch = {*None_Receiver, item, table, target};

	/*
	 * A subscription without initial rows is in a plan only to get its "ready", after a durable
	 * channel has overflowed.
	 */
	if (!item->template->initial)
		return (Failure){NULL};
	prepare_rows(&fetch, template_payload(item->template, table), false);
	return sandbox_run(template_persona(item->template), run_queries, &fetch);
}

/*
 * Hand some of an item's rows to a callback.  The caller is within sandbox_run_inline(), acts as
 * the subscriber, and has made the cut the active snapshot.  Errors are raised.
 */
void
fetch_part(const LoadItem *item, const TableInfo *table, const FetchPart *part)
{
	Fetch fetch = {*None_Receiver, item, table, NULL, part};

	prepare_rows(&fetch,
				 part->op == EVENT_ADD || part->cause == CAUSE_LOAD
					 ? template_payload(item->template, table)
					 : table->key,
				 part->is_timed);
	if (part->defers_filter)
		fetch.columns = bms_join(template_columns_read(item->template, table),
								 template_columns(item->template, USE_POLICY));
	rows_pin_scan_settings();
	run_query(&fetch, part->op, item->template->bind_on != 0 ? part->bound : NULL);
}
