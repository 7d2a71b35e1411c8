/*
 * fetch.c
 *	  Running the query for one item of a load, through the planner.
 *
 * The query is built from the template's tree and never from text, so it means what
 * the decoder's filter means, whatever has been renamed since.
 */
#include "postgres.h"

#include "access/table.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_relation.h"
#include "tcop/tcopprot.h"
#include "utils/array.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/pack.h"
#include "base/settings.h"
#include "live/filter/policy_order.h"
#include "live/filter/tree.h"
#include "live/load/fetch.h"
#include "live/sandbox/remote.h"
#include "live/subscription/payload.h"

#define QUERY_TEXT "/* pushidx load */"

/* The planner calls a filter's operators too, but may need a while for many partitions. */
#define MIN_PLANNING_TIMEOUT_MS 10000

/* These could make a scan miss rows.  A constraint may have been validated only since the cut. */
static const char *const scan_settings[][2] = {
	{"constraint_exclusion", "off"},
	{"gin_fuzzy_search_limit", "0"},
	{"pushidx.exact", "on"},
	{"row_security", "on"},
};

typedef struct Fetch
{
	DestReceiver receiver; /* must come first */
	const LoadItem *item;
	const TableInfo *table;
	const FetchTarget *target;
	EventOp op;
	Bitmapset *columns;
	Payload *payload;
	bool time_payload;
	Datum *values; /* by attnum - 1 */
	bool *isnull;
	MemoryContext row_context;
} Fetch;

static Var *
make_column(const TableInfo *table, int attnum)
{
	Form_pg_attribute attr = TupleDescAttr(table->desc, attnum - 1);

	return makeVar(1, attnum, attr->atttypid, attr->atttypmod, attr->attcollation, 0);
}

/* "column = ANY (values)", or an OR where the column's type has no array type. */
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
	int attnum = -1;

	from->rtindex =
		addRangeTableEntryForRelation(pstate, rel, AccessShareLock, NULL,
									  rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE, true)
			->p_rtindex;
	table_close(rel, NoLock);

	/* The planner keeps the filter from the rows that these hide, as for the subscriber's own. */
	linitial_node(RangeTblEntry, pstate->p_rtable)->securityQuals =
		policy_barriers(linitial(trees), template_policy_order(template));

	while ((attnum = bms_next_member(read, attnum)) >= 0)
	{
		Var *column = make_column(fetch->table, attnum);

		markVarForSelectPriv(pstate, column);
		if (bms_is_member(attnum, fetch->columns))
			query->targetList = lappend(
				query->targetList,
				makeTargetEntry((Expr *) column, list_length(query->targetList) + 1, NULL, false));
	}
	if (bound != NULL)
		filter = make_and_qual((Node *) make_bound_clause(fetch, *bound), filter);

	query->commandType = CMD_SELECT;
	query->canSetTag = true;
	query->jointree = makeFromExpr(list_make1(from), filter);
	compat_adopt_range_table(query, pstate);
	return query;
}

static Datum
evaluate_timed(ExprState *state, ExprContext *econtext, bool *isnull)
{
	Datum result;

	sandbox_start_clock(setting_filter_timeout);
	result = ExecEvalExpr(state->evalfunc_private, econtext, isnull);
	sandbox_stop_clock();
	return result;
}

/* A load may take as long as it likes, but its filter may not for any one row. */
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

static void
deliver(const FetchTarget *target, const Event *event)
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

static bool
spool_row(TupleTableSlot *slot, DestReceiver *receiver)
{
	Fetch *fetch = (Fetch *) receiver;
	Event event = {.op = fetch->op,
				   .cause = CAUSE_LOAD,
				   .relid = fetch->table->relid,
				   .commit_pos = fetch->target->cut,
				   .nids = fetch->item->nids,
				   .ids = fetch->item->ids};
	MemoryContext caller;
	RowJson json;

	slot_getallattrs(slot);
	for (int i = 0, attnum = -1; (attnum = bms_next_member(fetch->columns, attnum)) >= 0; i++)
	{
		fetch->values[attnum - 1] = slot->tts_values[i];
		fetch->isnull[attnum - 1] = slot->tts_isnull[i];
	}

	caller = MemoryContextSwitchTo(fetch->row_context);
	if (fetch->time_payload)
		sandbox_start_clock(setting_filter_timeout);
	json = payload_encode(fetch->payload, fetch->values, fetch->isnull, NULL);
	if (fetch->time_payload)
		sandbox_stop_clock();

	event.texts[FIELD_KEY] = json.key;
	event.texts[fetch->op == EVENT_ADD ? FIELD_NEW : FIELD_OLD] = json.row;
	deliver(fetch->target, &event);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(fetch->row_context);
	return true;
}

static PlannedStmt *
plan_query(const Fetch *fetch, const ValueList *bound)
{
	Query *query = make_query(fetch, bound);
	bool timed = sandbox_is_isolated() && fetch->item->template->trust != TRUST_SAFE;
	PlannedStmt *plan;

	if (timed)
		sandbox_start_clock(Max(setting_filter_timeout, MIN_PLANNING_TIMEOUT_MS));
	plan = pg_plan_query(query, QUERY_TEXT, 0, NULL);
	if (timed)
		sandbox_stop_clock();
	return plan;
}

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
	if (fetch->item->template->trust != TRUST_SAFE)
		(void) time_filters(query->planstate, NULL);
	compat_executor_run(query);
	ExecutorFinish(query);
	ExecutorEnd(query);
	FreeQueryDesc(query);
}

static void
run_queries(void *arg)
{
	Fetch *fetch = arg;
	const LoadItem *item = fetch->item;

	sandbox_forbid_procedures();
	for (size_t i = 0; i < lengthof(scan_settings); i++)
		(void) set_config_option(scan_settings[i][0], scan_settings[i][1], PGC_USERSET,
								 PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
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

Failure
fetch_item(const LoadItem *item, const TableInfo *table, const FetchTarget *target)
{
	Fetch fetch = {*None_Receiver, item, table, target};

	/* Such a one waits for a cut only for its "ready", after a durable channel's overflow. */
	if (!item->template->initial)
		return (Failure){NULL};
	fetch.receiver.receiveSlot = spool_row;
	fetch.columns = template_payload(item->template, table);
	fetch.payload = payload_compile(table, fetch.columns);
	fetch.time_payload = payload_trust(table, fetch.columns) >= TRUST_EXTENSION;
	fetch.values = palloc(table->desc->natts * sizeof(Datum));
	fetch.isnull = palloc(table->desc->natts * sizeof(bool));
	fetch.row_context =
		AllocSetContextCreate(CurrentMemoryContext, "pushidx load row", ALLOCSET_DEFAULT_SIZES);
	return sandbox_run(template_persona(item->template), run_queries, &fetch);
}
