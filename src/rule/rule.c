/*
 * rule.c
 *	  A rule's record, and what the other files here need of the install script and the catalogs.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "catalog/pg_collation.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "channel/stored.h"
#include "filter/sandbox.h"
#include "rule/rule.h"

/* pushidx.rule_health fails a rule of any other. */
#define RULE_RECORD_FORMAT 1

static uint64 epoch;

static Datum
value_or_zero(const ResultRow *row, int column)
{
	return row->nulls[column] ? 0 : row->values[column];
}

static int64
number_or_zero(const ResultRow *row, int column)
{
	return row->nulls[column] ? 0 : stored_int(row, column);
}

static char *
string_or_null(const ResultRow *row, int column)
{
	return row->nulls[column] ? NULL : TextDatumGetCString(row->values[column]);
}

static Rule *
read_record(const ResultRow *row)
{
	Rule *rule = palloc(sizeof(Rule));

	*rule = (Rule){
		.channel = stored_int(row, RULE_CHANNEL),
		.name = string_or_null(row, RULE_NAME),
		.tbl = DatumGetObjectId(row->values[RULE_TBL]),
		.definition = DatumGetObjectId(value_or_zero(row, RULE_DEFINITION)),
		.src = DatumGetObjectId(value_or_zero(row, RULE_SRC)),
		.dst = DatumGetObjectId(value_or_zero(row, RULE_DST)),
		.top_k = DatumGetInt32(value_or_zero(row, RULE_TOP_K)),
		.approximate = DatumGetBool(row->values[RULE_APPROXIMATE]),
		.max_pairs = stored_int(row, RULE_MAX_PAIRS),
		.depth = DatumGetInt32(row->values[RULE_DEPTH]),
		.subscriptions = PointerGetDatum(PG_DETOAST_DATUM_COPY(row->values[RULE_SUBSCRIPTIONS])),
		.seq = number_or_zero(row, RULE_SEQ),
		.stamp = string_or_null(row, RULE_STAMP),
		.pairs = stored_int(row, RULE_PAIRS),
		.rebuilt_at = number_or_zero(row, RULE_REBUILT_AT),
		.last_error = string_or_null(row, RULE_LAST_ERROR),
	};
	return rule;
}

static List *
read_records(const int64 *channel)
{
	List *rules = NIL;
	StoredScan scan;

	stored_begin(&scan, STORED_RULES, channel, channel != NULL ? 1 : 0, false);
	while (stored_next(&scan))
		if (DatumGetInt16(scan.row.values[RULE_FORMAT]) == RULE_RECORD_FORMAT)
			rules = lappend(rules, read_record(&scan.row));
	stored_end(&scan);
	return rules;
}

List *
rule_list(void)
{
	return read_records(NULL);
}

Rule *
rule_find(int64 channel)
{
	List *rules = read_records(&channel);

	return rules != NIL ? linitial(rules) : NULL;
}

void
rule_save(const Rule *rule)
{
	ResultRow row = {0};

	result_add(&row, Int64GetDatum(rule->channel));
	result_add(&row, Int16GetDatum(RULE_RECORD_FORMAT));
	result_add_string(&row, rule->name);
	result_add(&row, ObjectIdGetDatum(rule->tbl));
	result_add_if(&row, OidIsValid(rule->definition), ObjectIdGetDatum(rule->definition));
	result_add_if(&row, OidIsValid(rule->src), ObjectIdGetDatum(rule->src));
	result_add_if(&row, OidIsValid(rule->dst), ObjectIdGetDatum(rule->dst));
	result_add_if(&row, rule->top_k != 0, Int32GetDatum(rule->top_k));
	result_add(&row, BoolGetDatum(rule->approximate));
	result_add(&row, Int64GetDatum(rule->max_pairs));
	result_add(&row, Int32GetDatum(rule->depth));
	result_add(&row, rule->subscriptions);
	result_add_if(&row, rule->seq != 0, Int64GetDatum(rule->seq));
	result_add_string(&row, rule->stamp);
	result_add(&row, Int64GetDatum(rule->pairs));
	result_add_if(&row, rule->rebuilt_at != 0, TimestampTzGetDatum(rule->rebuilt_at));
	result_add_string(&row, rule->last_error);
	stored_put(STORED_RULES, &row);
}

void
rule_erase(const Rule *rule)
{
	(void) stored_delete_all(STORED_RULES, &rule->channel, 1, 1);
}

void
rule_drop_channel(const Rule *rule)
{
	(void) rule_call("rule_drop_channel", &(ResultRow){1, {Int64GetDatum(rule->channel)}});
}

/* Invalid if its table is gone. */
Oid
rule_owner(const Rule *rule)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(rule->tbl));
	Oid owner;

	if (!HeapTupleIsValid(tuple))
		return InvalidOid;
	owner = ((Form_pg_class) GETSTRUCT(tuple))->relowner;
	ReleaseSysCache(tuple);
	return owner;
}

void
rule_check_size(const Rule *rule, int64 pairs)
{
	if (pairs > rule->max_pairs)
		ereport(ERROR,
				(errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				 errmsg("it has more than max_pairs (" INT64_FORMAT ") pairs", rule->max_pairs)));
}

Datum
rule_call(const char *function, const ResultRow *arguments)
{
	LOCAL_FCINFO(call, MAX_RESULT_COLUMNS);
	FmgrInfo info;
	Datum result;

	fmgr_info(sql_function(function), &info);
	InitFunctionCallInfoData(*call, &info, arguments->ncolumns, DEFAULT_COLLATION_OID, NULL, NULL);
	for (int i = 0; i < arguments->ncolumns; i++)
		call->args[i] = (NullableDatum){arguments->values[i], arguments->nulls[i]};
	result = FunctionCallInvoke(call);
	return call->isnull ? 0 : result;
}

void
rule_set(const char *name, const char *value)
{
	(void) set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
							 false);
}

int
rule_pin_settings(void)
{
	int level = sandbox_pin_settings();

	rule_set("search_path", "pg_catalog, pg_temp");
	rule_set("array_nulls", "on");
	rule_set("standard_conforming_strings", "on");
	rule_set("transform_null_equals", "off");
	return level;
}

static void
note_relation_change(Datum arg, Oid relid)
{
	epoch++;
}

static void
note_catalog_change(Datum arg, int cache, uint32 hash)
{
	epoch++;
}

uint64
rule_catalog_epoch(void)
{
	static const int caches[] = {PROCOID, OPEROID, TYPEOID,		   ENUMOID,
								 COLLOID, AUTHOID, AUTHMEMROLEMEM, NAMESPACEOID};

	if (epoch == 0)
	{
		epoch++;
		CacheRegisterRelcacheCallback(note_relation_change, 0);
		for (size_t i = 0; i < lengthof(caches); i++)
			CacheRegisterSyscacheCallback(caches[i], note_catalog_change, 0);
	}
	return epoch;
}
