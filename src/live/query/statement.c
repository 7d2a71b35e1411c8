/*
 * statement.c
 *	  Parsing a live query's text, keeping its plan, and running it.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/analyze.h"
#include "parser/parse_coerce.h"
#include "parser/parser.h"
#include "rewrite/rewriteHandler.h"
#include "storage/lmgr.h"
#include "tcop/tcopprot.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/local.h"
#include "base/pack.h"
#include "base/settings.h"
#include "live/catalog/catalog.h"
#include "live/catalog/mentions.h"
#include "live/catalog/names.h"
#include "live/catalog/premise.h"
#include "live/filter/claims.h"
#include "live/filter/tree.h"
#include "live/narrow/narrow.h"
#include "live/query/implied.h"
#include "live/query/key.h"
#include "live/query/refuse.h"
#include "live/query/statement.h"
#include "live/sandbox/sandbox.h"

/* How many statements a worker keeps, and how many a subscriber's session does. */
#define MAX_WORKER_STATEMENTS 500
#define MAX_SESSION_STATEMENTS 4

/* What scan_raw_node() finds in a raw parse tree. */
typedef struct RawFacts
{
	int highest_param;
	bool has_clock_word;
} RawFacts;

/* The arguments of try_analysis(). */
typedef struct Analysis
{
	RawStmt *raw;
	const char *text;
} Analysis;

/* The arguments of execute(), which is also the receiver of the rows. */
typedef struct Running
{
	DestReceiver receiver; /* must come first */
	const Statement *statement;
	List *params;
	bool only_start;
	Execution *execution;
} Running;

/* The cached statements, the most recently used first. */
static dlist_head cache = DLIST_STATIC_INIT(cache);
static int ncached;

/* May users' functions have kept plans since separate_function_plans() last dropped them? */
static bool has_function_plans;

static bool
scan_raw_node(Node *node, void *context)
{
	RawFacts *facts = context;

	if (node == NULL)
		return false;
	if (IsA(node, ParamRef))
		facts->highest_param = Max(facts->highest_param, ((ParamRef *) node)->number);
	else if (IsA(node, A_Const) && !((A_Const *) node)->isnull &&
			 IsA(&((A_Const *) node)->val, String))
		facts->has_clock_word |= mentions_clock_word(strVal(&((A_Const *) node)->val));
	return raw_expression_tree_walker(node, scan_raw_node, context);
}

static void
check_param_count(int wanted, List *params)
{
	if (wanted != list_length(params))
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg("wrong number of parameters for the query"),
			 errdetail("It uses %d, and params has %d.", wanted, list_length(params)),
			 errhint(
				 "Give one element of params for each $n.  A list is one element, as in ARRAY['{1,2}'].")));
}

/* Return the number of the output column with this name, or zero if there is none. */
static AttrNumber
find_output(const Query *query, const char *name)
{
	foreach_node(TargetEntry, target, query->targetList)
		if (!target->resjunk && name != NULL && strcmp(target->resname, name) == 0)
			return target->resno;
	return 0;
}

/* Set a statement's key and shape.  Raises an error if two output columns have the same name. */
static void
describe_output(Statement *statement, const SelectSource *source)
{
	const Query *query = statement->query;

	statement->key_is_named = source->has_key;
	statement->is_keyed = source->has_key || key_derive(query, &statement->key);
	foreach_ptr(const char, name, source->key)
	{
		if (find_output(query, name) == 0)
			ereport(ERROR,
					(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					 errmsg("column \"%s\" in argument \"key\" is not in the query's output",
							name != NULL ? name : "NULL"),
					 errhint("Give each name exactly as the query returns it, without quotes.")));
		statement->key = bms_add_member(statement->key, find_output(query, name));
	}
	if (!statement->is_keyed)
		statement->key = NULL;

	statement->shape = digest_add(statement->is_keyed, query->sortClause != NIL);
	foreach_node(TargetEntry, target, query->targetList)
	{
		if (target->resjunk)
			continue;
		if (find_output(query, target->resname) != target->resno)
			ereport(ERROR, (errcode(ERRCODE_DUPLICATE_COLUMN),
							errmsg("the query has two columns named \"%s\"", target->resname),
							errhint("Give each its own name with AS.")));
		statement->shape = digest_add(digest_add_string(statement->shape, target->resname),
									  bms_is_member(target->resno, statement->key));
	}
}

/* The callback of tree_preset_param_types(). */
static void
try_analysis(void *arg)
{
	const Analysis *analysis = arg;
	Oid *types = NULL;
	int ntypes = 0;

	(void) parse_analyze_varparams(copyObject(analysis->raw), analysis->text, &types, &ntypes,
								   NULL);
}

/* Fill in a new statement from its source, in the current memory context. */
static void
parse(Statement *statement, const SelectSource *source)
{
	RawStmt *raw = refuse_unless_select(raw_parser(source->text, RAW_PARSE_DEFAULT));
	RawFacts facts = {0};
	NameNotes notes;
	Oid *types = NULL;
	int ntypes = 0;
	Query *query;

	(void) scan_raw_node(raw->stmt, &facts);
	check_param_count(facts.highest_param, source->params);
	notes = names_read_raw_tree(raw->stmt, source->text, source->premises);
	statement->plans = CreateCachedPlan(raw, source->text, CMDTAG_SELECT);
	tree_preset_param_types(raw->stmt, try_analysis, &(Analysis){raw, source->text}, &types,
							&ntypes);
	query = parse_analyze_varparams(raw, source->text, &types, &ntypes, NULL);
	for (int i = 0; i < ntypes; i++)
		if (!OidIsValid(types[i]) || types[i] == UNKNOWNOID)
			ereport(ERROR, (errcode(ERRCODE_INDETERMINATE_DATATYPE),
							errmsg("could not determine data type of parameter $%d", i + 1),
							errhint("Use it in the query with a cast, as in $%d::text.", i + 1)));
	refuse_unrepeatable_query(query);
	statement->premises = names_list_premises(&notes, (Node *) query);

	statement->query = linitial_node(Query, QueryRewrite(query));
	refuse_unrepeatable_query(statement->query);
	describe_output(statement, source);
	calls_inspect_tree(&statement->calls, (Node *) statement->query);
	calls_inspect_defaults(&statement->calls);
	calls_note_tree(&statement->calls, (Node *) statement->query);
	refuse_unrepeatable_calls(&statement->calls);
	statement->premises =
		implied_add_premises(statement->premises, &statement->calls, statement->query);
	statement->reads_clock_word = facts.has_clock_word && (statement->calls.signs & SIGN_TIME) != 0;
	CompleteCachedPlan(statement->plans, list_make1(statement->query), NULL, types, ntypes, NULL,
					   NULL, 0, false);
}

/* Return the bytes of a source's role, and of the settings that any of its code may rely on. */
static StringInfo
make_persona(const SelectSource *source)
{
	StringInfo persona = makeStringInfo();

	appendBinaryStringInfo(persona, (const char *) &source->role, sizeof(source->role));
	pack_strings(persona, claims_restrict(source->claims, NIL));
	return persona;
}

/* Return the bytes of all that decides what a source parses to. */
static StringInfo
make_identity(const SelectSource *source, StringInfo persona)
{
	StringInfo identity = makeStringInfo();

	appendBinaryStringInfo(identity, persona->data, persona->len);
	appendStringInfoChar(identity, source->has_key);
	pack_strings(identity, list_make1(source->text));
	pack_strings(identity, source->key);
	foreach_ptr(const Premise, premise, source->premises)
		appendBinaryStringInfo(identity, (const char *) premise, premise->size);
	return identity;
}

static void
forget(Statement *statement)
{
	dlist_delete(&statement->node);
	ncached--;
	DropCachedPlan(statement->plans);
	MemoryContextDelete(statement->context);
}

/* Empty the cache.  The server does not invalidate a plan when one of its names is shadowed. */
void
statement_forget_all(void)
{
	while (ncached > 0)
		forget(dlist_head_element(Statement, node, &cache));
}

/* Note that the task of the last statement_prepare() may have run users' functions. */
void
statement_note_function_plans(void)
{
	has_function_plans = true;
}

/*
 * Drop the plans that functions have kept, unless they were made for this persona.  PL/pgSQL checks
 * the right to call a function only once in a transaction, and its plans hold what functions that
 * are labelled IMMUTABLE have returned.  The server can only invalidate all plans.  Ours have one
 * persona each, so those that were valid are marked valid again.
 */
static void
separate_function_plans(StringInfo persona)
{
	static StringInfoData last;
	List *flags = NIL;
	dlist_iter iter;

	if (last.len == persona->len && memcmp(last.data, persona->data, last.len) == 0)
		return;
	if (has_function_plans)
	{
		dlist_foreach(iter, &cache)
		{
			CachedPlanSource *plans = dlist_container(Statement, node, iter.cur)->plans;

			if (plans->is_valid)
				flags = lappend(flags, &plans->is_valid);
			if (plans->gplan != NULL && plans->gplan->is_valid)
				flags = lappend(flags, &plans->gplan->is_valid);
		}
		ResetPlanCache();
		foreach_ptr(bool, flag, flags)
			*flag = true;
		has_function_plans = false;
	}
	if (last.data == NULL)
		last = (StringInfoData){MemoryContextAlloc(TopMemoryContext, 1), .maxlen = 1};
	resetStringInfo(&last);
	appendBinaryStringInfo(&last, persona->data, persona->len);
}

/* Do that for code which is run without statement_prepare(), and return the persona. */
StringInfo
statement_separate_functions(const SelectSource *source)
{
	StringInfo persona = make_persona(source);

	separate_function_plans(persona);
	return persona;
}

/* Lock a cached statement's relations, and return whether it can be used again. */
static bool
is_current(const Statement *statement)
{
	if (statement->reads_clock_word || !statement->plans->is_valid)
		return false;
	foreach_oid(relid, statement->plans->relationOids)
		LockRelationOid(relid, AccessShareLock);
	return statement->plans->is_valid;
}

/* Return the cached statement with this identity, or NULL if there is none that is current. */
static Statement *
look_up(StringInfo identity, uint64 hash)
{
	dlist_iter iter;

	dlist_foreach(iter, &cache)
	{
		Statement *statement = dlist_container(Statement, node, iter.cur);

		if (statement->hash != hash || statement->identity->len != identity->len ||
			memcmp(statement->identity->data, identity->data, identity->len) != 0)
			continue;
		if (is_current(statement))
			return statement;
		forget(statement);
		break;
	}
	return NULL;
}

/*
 * Return the statement for a source, with its relations locked.  Raises an error if the text is not
 * that of a query which can be kept current.
 */
Statement *
statement_prepare(const SelectSource *source)
{
	ErrorContextCallback callback = {error_context_stack, tree_locate_error, source->text};
	StringInfo persona = make_persona(source);
	StringInfo identity = make_identity(source, persona);
	uint64 hash = hash_bytes_extended((const unsigned char *) identity->data, identity->len, 0);
	Statement *statement = look_up(identity, hash);
	MemoryContext caller;

	separate_function_plans(persona);
	if (statement != NULL)
	{
		dlist_move_head(&cache, &statement->node);
		return statement;
	}

	/* Until the statement is complete, its memory goes with the caller's. */
	caller = MemoryContextSwitchTo(AllocSetContextCreate(CurrentMemoryContext, "pushidx statement",
														 ALLOCSET_START_SMALL_SIZES));
	statement = palloc0(sizeof(Statement));
	statement->context = CurrentMemoryContext;
	statement->identity = make_identity(source, persona);
	statement->hash = hash;
	error_context_stack = &callback;
	parse(statement, source);
	error_context_stack = callback.previous;
	MemoryContextSwitchTo(caller);

	SaveCachedPlan(statement->plans);
	MemoryContextSetParent(statement->context, CacheMemoryContext);
	dlist_push_head(&cache, &statement->node);
	if (++ncached > (sandbox_is_isolated() ? MAX_WORKER_STATEMENTS : MAX_SESSION_STATEMENTS))
		forget(dlist_tail_element(Statement, node, &cache));
	return statement;
}

/* Read the texts of a statement's parameters as values of their types. */
ParamListInfo
statement_read_params(const Statement *statement, List *params)
{
	ParamListInfo values = makeParamList(statement->plans->num_params);

	check_param_count(values->numParams, params);
	for (int i = 0; i < values->numParams; i++)
	{
		Oid type = statement->plans->param_types[i];
		const Const *value = tree_read_constant(type, InvalidOid, list_nth(params, i));

		values->params[i] =
			(ParamExternData){value->constvalue, value->constisnull, PARAM_FLAG_CONST, type};
	}
	return values;
}

/* The DestReceiver's callback, which keeps one row. */
static bool
keep_row(TupleTableSlot *slot, DestReceiver *receiver)
{
	Execution *execution = ((Running *) receiver)->execution;

	if (execution->nrows++ == setting_max_query_rows)
		ereport(ERROR, (errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
						errmsg("the query returns more than %d rows", setting_max_query_rows),
						errhint("Add a LIMIT or a condition, or raise pushidx.max_query_rows.")));
	tuplestore_puttupleslot(execution->rows, slot);
	return true;
}

/* The body that statement_execute() records. */
static void
execute(void *arg)
{
	Running *running = arg;
	CachedPlanSource *plans = running->statement->plans;
	ParamListInfo params = statement_read_params(running->statement, running->params);
	CachedPlan *plan = GetCachedPlan(plans, params, CurrentResourceOwner, NULL);
	QueryDesc *query =
		CreateQueryDesc(linitial_node(PlannedStmt, plan->stmt_list), plans->query_string,
						GetActiveSnapshot(), InvalidSnapshot, &running->receiver, params, NULL, 0);

	ExecutorStart(query, running->only_start ? EXEC_FLAG_EXPLAIN_ONLY : 0);
	running->execution->desc = CreateTupleDescCopy(query->tupDesc);
	if (!running->only_start)
	{
		compat_executor_run(query);
		ExecutorFinish(query);
	}
	ExecutorEnd(query);
	FreeQueryDesc(query);
	ReleaseCachedPlan(plan, CurrentResourceOwner);
}

/* Give an Execution its empty result, and record what is known before the statement runs. */
void
statement_begin(const Statement *statement, List *params, Execution *execution)
{
	Recording *recording = &execution->recording;

	execution->rows = tuplestore_begin_heap(false, false, work_mem);
	recording->author = GetUserId();
	recording->own_text = statement->plans->query_string;
	recording->calls = calls_copy(&statement->calls);
	if (statement->reads_clock_word)
		recording->calls.signs |= SIGN_CAST | SIGN_WORD;
	foreach_ptr(const char, param, params)
	{
		char category = TypeCategory(statement->plans->param_types[foreach_current_index(param)]);

		if (param != NULL && category != TYPCATEGORY_NUMERIC &&
			(category == TYPCATEGORY_DATETIME || (recording->calls.signs & SIGN_TIME) != 0) &&
			mentions_clock_word(param))
			recording->calls.signs |= SIGN_CAST | SIGN_WORD;
	}
}

/*
 * Run a statement under the active snapshot, and record what its result depends on.  The caller
 * ends Execution.rows.  "only_start" checks the privileges and finds the tables, but fetches no
 * row.
 */
void
statement_execute(const Statement *statement, List *params, bool only_start, Execution *execution)
{
	Running running = {*None_Receiver, statement, params, only_start, execution};

	running.receiver.receiveSlot = keep_row;
	statement_begin(statement, params, execution);
	if (!only_start)
		narrow_enable(&execution->recording, statement->query);
	sandbox_allow_tables(true);
	reads_record(&execution->recording, execute, &running);
	sandbox_allow_tables(false);
}
