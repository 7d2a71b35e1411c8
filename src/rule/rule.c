/*
 * rule.c
 *	  Reading and writing rules' records, in backends and in rule workers.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "live/store/stored.h"
#include "rule/rule.h"
#include "rule/script.h"

/* Records of any other format are skipped here, and pushidx.rule_health reports them as failed. */
#define RULE_RECORD_FORMAT 1

static Datum
value_or_zero(const ResultRow *row, int column)
{
	return row->nulls[column] ? 0 : row->values[column];
}

/* Copy a stored row into a new Rule. */
static Rule *
read_record(const ResultRow *row)
{
	Rule *rule = palloc(sizeof(Rule));

	*rule = (Rule){
		.channel = stored_int(row, RULE_CHANNEL),
		.name = stored_string(row, RULE_NAME),
		.tbl = DatumGetObjectId(row->values[RULE_TBL]),
		.definition = DatumGetObjectId(value_or_zero(row, RULE_DEFINITION)),
		.src = DatumGetObjectId(value_or_zero(row, RULE_SRC)),
		.dst = DatumGetObjectId(value_or_zero(row, RULE_DST)),
		.top_k = DatumGetInt32(value_or_zero(row, RULE_TOP_K)),
		.approximate = DatumGetBool(row->values[RULE_APPROXIMATE]),
		.max_pairs = stored_int(row, RULE_MAX_PAIRS),
		.depth = DatumGetInt32(row->values[RULE_DEPTH]),
		.subscriptions = PointerGetDatum(PG_DETOAST_DATUM_COPY(row->values[RULE_SUBSCRIPTIONS])),
		.seq = row->nulls[RULE_SEQ] ? 0 : stored_int(row, RULE_SEQ),
		.digest = stored_string(row, RULE_STAMP),
		.pairs = stored_int(row, RULE_PAIRS),
		.rebuilt_at = row->nulls[RULE_REBUILT_AT] ? 0 : stored_int(row, RULE_REBUILT_AT),
		.last_error = stored_string(row, RULE_LAST_ERROR),
	};
	return rule;
}

/* Return a List of the Rule with this channel, or of all rules if "channel" is NULL. */
static List *
read_records(const int64 *channel)
{
	List *rules = NIL;

	foreach_stored(scan, STORED_RULES, channel, channel != NULL ? 1 : 0, false)
		if (DatumGetInt16(scan.row.values[RULE_FORMAT]) == RULE_RECORD_FORMAT)
			rules = lappend(rules, read_record(&scan.row));
	return rules;
}

List *
rule_list(void)
{
	return read_records(NULL);
}

/* Return the rule whose channel has this durable id, or NULL. */
Rule *
rule_find(int64 channel)
{
	List *rules = read_records(&channel);

	return rules != NIL ? linitial(rules) : NULL;
}

/* Insert or replace the rule's record.  The values are added in the order of the columns. */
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
	result_add_string(&row, rule->digest);
	result_add(&row, Int64GetDatum(rule->pairs));
	result_add_if(&row, rule->rebuilt_at != 0, TimestampTzGetDatum(rule->rebuilt_at));
	result_add_string(&row, rule->last_error);
	stored_put(STORED_RULES, &row);
}

/* Delete the rule's record, if it is still there. */
void
rule_erase(const Rule *rule)
{
	(void) stored_delete_all(STORED_RULES, &rule->channel, 1, 1);
}

/* Drop the rule's channel, and with it the subscriptions. */
void
rule_drop_channel(const Rule *rule)
{
	(void) script_call(
		"rule_drop_channel",
		&(ResultRow){2, {Int64GetDatum(rule->channel), ObjectIdGetDatum(rule->tbl)}});
}

/* Return the owner of the rule's table, or InvalidOid if the table is gone. */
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

/* Raise the error that fails a rule, if this many pairs are more than it may have. */
void
rule_check_size(const Rule *rule, int64 pairs)
{
	if (pairs > rule->max_pairs)
		ereport(ERROR,
				(errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				 errmsg("it has more than max_pairs (" INT64_FORMAT ") pairs", rule->max_pairs)));
}
