/*
 * commands.c
 *	  The SQL functions create_rule(), rebuild_rule() and drop_rule(), which run in a backend.
 *
 * None of them fills a rule's table.  A rule worker does that when it reads the new channel's
 * "ready" event, so the fill starts after the last change that will not arrive as an event.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "commands/defrem.h"
#include "executor/spi.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/lock.h"
#include "base/version.h"
#include "live/api/channels.h"
#include "live/durable/recover.h"
#include "live/resolve/resolve.h"
#include "live/store/durable.h"
#include "live/subscription/enter.h"
#include "rule/advice.h"
#include "rule/scheduler.h"
#include "rule/script.h"

/* How long to keep cancelling a worker's passes over a rule, before waiting for its lock. */
#define CALL_OFF_TRIES 50
#define CALL_OFF_PAUSE_US 10000

/* The arguments of create_rule().  The other two functions take only the first. */
enum
{
	ARG_NAME,
	ARG_SRC,
	ARG_DST,
	ARG_PREDICATE,
	ARG_DISTANCE,
	ARG_TOP_K,
	ARG_APPROXIMATE,
	ARG_MAX_PAIRS
};

PG_FUNCTION_INFO_V1(pushidx_create_rule);
PG_FUNCTION_INFO_V1(pushidx_rebuild_rule);
PG_FUNCTION_INFO_V1(pushidx_drop_rule);

static void
refuse_argument(const char *message, const char *hint)
{
	ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg_internal("%s", message),
					errhint("%s", hint)));
}

/* Return the rule of this name, or NULL. */
static Rule *
find_rule(const char *name)
{
	foreach_ptr(Rule, rule, rule_list())
		if (strcmp(rule->name, name) == 0)
			return rule;
	return NULL;
}

/* Check the arguments of create_rule(), and start a record from them. */
static Rule
read_arguments(FunctionCallInfo fcinfo)
{
	Rule rule = {.depth = 1};

	arg_require(fcinfo, ARG_NAME, "name");
	arg_require(fcinfo, ARG_SRC, "src");
	arg_require(fcinfo, ARG_DST, "dst");
	arg_require(fcinfo, ARG_APPROXIMATE, "approximate");
	arg_require(fcinfo, ARG_MAX_PAIRS, "max_pairs");
	rule.name = arg_string(fcinfo, ARG_NAME);
	rule.src = PG_GETARG_OID(ARG_SRC);
	rule.dst = PG_GETARG_OID(ARG_DST);
	rule.approximate = PG_GETARG_BOOL(ARG_APPROXIMATE);

	if (rule.name[0] == '\0' || strlen(rule.name) >= NAMEDATALEN)
		refuse_argument(psprintf("a rule's name must have 1 to %d bytes", NAMEDATALEN - 1),
						"It is also the name of its table.");
	if (!PG_ARGISNULL(ARG_TOP_K) && (rule.top_k = PG_GETARG_INT32(ARG_TOP_K)) < 1)
		refuse_argument("argument \"top_k\" must be at least 1",
						"Leave it out to keep every match.");
	if ((rule.max_pairs = PG_GETARG_INT64(ARG_MAX_PAIRS)) < 1)
		refuse_argument("argument \"max_pairs\" must be at least 1",
						"Leave it out to allow 10,000,000 pairs.");
	if (rule.approximate && (rule.top_k == 0 || PG_ARGISNULL(ARG_DISTANCE)))
		refuse_argument("an approximate rule needs \"distance\" and \"top_k\"",
						"Only a search for the nearest rows can be approximate.");
	return rule;
}

/*
 * Lock src and dst, and check that the user may subscribe to them.  Also sets the rule's depth,
 * from the rules whose tables they are.
 */
static void
check_tables(Rule *rule)
{
	Oid tables[] = {rule->src, rule->dst};

	for (size_t i = 0; i < lengthof(tables); i++)
	{
		Relation rel;

		(void) resolve_open_table(tables[i], &rel);
		relation_close(rel, NoLock);
	}
	foreach_ptr(const Rule, other, rule_list())
		if (other->tbl == rule->src || other->tbl == rule->dst)
			rule->depth = Max(rule->depth, other->depth + 1);
}

/* Return the schema for a new rule's table.  Raises an error if the name is taken. */
static Oid
choose_schema(const char *name)
{
	RangeVar *target = makeRangeVar(NULL, (char *) name, -1);
	Oid schema = RangeVarGetAndCheckCreationNamespace(target, NoLock, NULL);

	if (target->relpersistence == RELPERSISTENCE_TEMP)
		ereport(ERROR, (errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
						errmsg("a rule's table cannot be temporary"),
						errhint("Put another schema first in search_path.")));

	/* As its table is new, a rule can read neither itself nor any rule that reads it. */
	if (find_rule(name) != NULL || OidIsValid(get_relname_relid(name, schema)))
		ereport(ERROR, (errcode(ERRCODE_DUPLICATE_TABLE),
						errmsg("a rule or relation named \"%s\" already exists", name),
						errhint("A rule makes a new table of its own name; choose another.")));
	return schema;
}

static void
run_ddl(const char *statements)
{
	SPI_connect();
	if (SPI_execute(statements, false, 0) < 0)
		elog(ERROR, "could not make or drop a rule's table");
	SPI_finish();
}

/*
 * Raise the error for a concurrent rename.  Our DDL refers to objects by name, and no lock keeps
 * another object from taking one of those names.
 */
static void
report_rename(const Rule *rule)
{
	ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("something that rule \"%s\" uses was renamed concurrently", rule->name),
					errhint("Retry the transaction.")));
}

/* Return the statements that create the rule's view and table, with objects' current names. */
static char *
write_ddl(const Rule *rule, Oid schema, const char *view, const Definition *definition)
{
	ResultRow call = {0};

	result_add_string(&call, quote_qualified_identifier(get_namespace_name(schema), rule->name));
	result_add_string(&call, quote_qualified_identifier(get_namespace_name(schema), view));
	result_add(&call, ObjectIdGetDatum(rule->src));
	result_add(&call, ObjectIdGetDatum(rule->dst));
	result_add_string(&call, definition_deparse(definition, definition->predicate, true));
	result_add_string(&call, definition_deparse(definition, definition->distance, true));
	return text_to_cstring(DatumGetTextPP(script_call("rule_ddl", &call)));
}

/*
 * Create the rule's table and the view that holds its expressions, and note their OIDs.  The DDL is
 * then written again, to check that its names still mean the same objects.
 */
static void
make_relations(Rule *rule, Oid schema, const Definition *definition)
{
	char *view = ChooseRelationName(rule->name, NULL, "definition", schema, false);
	char *ddl = write_ddl(rule, schema, view, definition);

	run_ddl(ddl);
	CommandCounterIncrement();
	rule->tbl = get_relname_relid(rule->name, schema);
	rule->definition = get_relname_relid(view, schema);

	if (!OidIsValid(rule->tbl) || !OidIsValid(rule->definition) ||
		memcmp(definition_read(rule->definition).tables, definition->tables,
			   sizeof(definition->tables)) != 0 ||
		strcmp(ddl, write_ddl(rule, schema, view, definition)) != 0)
		report_rename(rule);
}

/*
 * Subscribe the channel to the columns of src and dst that the rule uses.  Returns the
 * subscriptions' ids, as a bigint[].
 */
static Datum
subscribe_sides(const Rule *rule, const char *channel)
{
	Datum definition = ObjectIdGetDatum(rule->definition);
	Datum sides[] = {ObjectIdGetDatum(rule->src), ObjectIdGetDatum(rule->dst)};
	ResultRow call = {3, {ObjectIdGetDatum(rule->tbl), definition, CStringGetTextDatum(channel)}};

	for (size_t i = 0; i < lengthof(sides); i++)
	{
		Datum columns = script_call("rule_columns", &(ResultRow){2, {definition, sides[i]}});

		result_add(&call, sides[i]);
		result_add_if(&call, columns != 0, columns);
	}
	return script_call("rule_subscribe", &call);
}

/*
 * Create the rule's channel and subscriptions, as its owner, and save its record as not yet built.
 */
static void
start_rule(Rule *rule)
{
	char *channel;
	List *channels;
	Oid caller;
	int restrictions;

	GetUserIdAndSecContext(&caller, &restrictions);
	SetUserIdAndSecContext(rule_owner(rule), restrictions | SECURITY_LOCAL_USERID_CHANGE |
												 SECURITY_RESTRICTED_OPERATION);
	(void) definition_read(rule->definition);
	channel = channels_create_for_rule();
	rule->subscriptions = subscribe_sides(rule, channel);
	SetUserIdAndSecContext(caller, restrictions);

	/*
	 * Planning the expressions has run the owner's functions, which may have dropped the channel.
	 */
	if ((channels = durable_list(0, channel)) == NIL)
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("the channel of rule \"%s\" has been dropped", rule->name),
						errhint("A rule's functions must not have side effects.")));
	rule->channel = ((DurableChannel *) linitial(channels))->options.durable_id;
	rule->seq = 0;
	rule->digest = rule->last_error = NULL;
	rule_save(rule);
}

/* pushidx.create_rule(): make a rule's empty table, its view and its channel. */
Datum
pushidx_create_rule(PG_FUNCTION_ARGS)
{
	Rule rule;
	Definition definition;
	Oid schema;
	int level;

	live_enter_decoding();
	PreventCommandIfReadOnly("pushidx.create_rule()");
	rule = read_arguments(fcinfo);
	recover_require();
	lock_acquire(LOCK_RULE_NAME, channel_name_hash(rule.name));
	schema = choose_schema(rule.name);
	check_tables(&rule);
	definition = definition_parse(rule.src, rule.dst, arg_string(fcinfo, ARG_PREDICATE),
								  arg_string(fcinfo, ARG_DISTANCE));

	level = script_pin_settings();
	make_relations(&rule, schema, &definition);
	start_rule(&rule);
	advice_give(&rule, &definition);
	AtEOXact_GUC(false, level);
	PG_RETURN_VOID();
}

/* Return the rule of this name.  Raises an error unless it exists and the user owns it. */
static Rule *
find_owned_rule(const char *name)
{
	Rule *rule = find_rule(name);

	if (rule == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("rule \"%s\" does not exist", name),
				 errhint("pushidx.rules lists those that do.")));
	if (!has_privs_of_role(GetUserId(), rule_owner(rule)))
		ereport(ERROR, (errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
						errmsg("must be owner of rule \"%s\"", name),
						errhint("A rule belongs to the owner of its table.")));
	return rule;
}

/*
 * Lock the rule that the first argument names, and return its record as read under the locks.  This
 * takes the lock on its name, and RULE_LOCK if it still has a definition.  A worker's pass over the
 * rule is cancelled rather than waited for, since the caller would discard its work.
 */
static Rule *
lock_owned_rule(FunctionCallInfo fcinfo)
{
	Rule *rule;

	arg_require(fcinfo, ARG_NAME, "name");
	rule = find_owned_rule(arg_string(fcinfo, ARG_NAME));
	lock_acquire(LOCK_RULE_NAME, channel_name_hash(rule->name));
	rule = find_owned_rule(rule->name);
	if (!OidIsValid(rule->definition))
		return rule;

	for (int i = 0; i < CALL_OFF_TRIES && !ConditionalLockRelationOid(rule->definition, RULE_LOCK);
		 i++)
	{
		scheduler_cancel_pass(rule->channel);
		pg_usleep(CALL_OFF_PAUSE_US);
		CHECK_FOR_INTERRUPTS();
	}
	LockRelationOid(rule->definition, RULE_LOCK);
	return find_owned_rule(rule->name);
}

/* pushidx.rebuild_rule(): give a rule a new channel, so that a worker recomputes its table. */
Datum
pushidx_rebuild_rule(PG_FUNCTION_ARGS)
{
	Rule *rule;
	int level;

	live_enter_decoding();
	PreventCommandIfReadOnly("pushidx.rebuild_rule()");
	recover_require();
	rule = lock_owned_rule(fcinfo);
	if (!OidIsValid(rule->definition) || !OidIsValid(rule_owner(rule)))
		ereport(ERROR, (errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("rule \"%s\" has lost its definition", rule->name),
						errhint("Drop the rule, and create it again.")));

	level = script_pin_settings();
	rule_drop_channel(rule);
	rule_erase(rule);
	start_rule(rule);
	AtEOXact_GUC(false, level);
	PG_RETURN_VOID();
}

/* pushidx.drop_rule(): drop a rule's table, view, channel and record. */
Datum
pushidx_drop_rule(PG_FUNCTION_ARGS)
{
	Rule *rule;
	char *table;

	version_require_current();
	PreventCommandIfReadOnly("pushidx.drop_rule()");
	rule = lock_owned_rule(fcinfo);
	LockRelationOid(rule->tbl, AccessExclusiveLock);
	if ((table = get_rel_name(rule->tbl)) != NULL)
	{
		char *schema = get_namespace_name(get_rel_namespace(rule->tbl));

		run_ddl(psprintf("DROP TABLE %s", quote_qualified_identifier(schema, table)));
		if (get_rel_name(rule->tbl) != NULL || get_rel_name(rule->definition) != NULL)
			report_rename(rule);
	}

	/* pushidx_internal.forget_dropped() has done this, unless the table was gone already. */
	rule_drop_channel(rule);
	rule_erase(rule);
	PG_RETURN_VOID();
}
