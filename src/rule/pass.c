/*
 * pass.c
 *	  One pass over a rule: from its channel's events to its table, in the caller's transaction.
 *
 * A pass takes all the events that were stored when it began, so it ends at a writer's commit.
 * It consumes them in the transaction that writes the pairs, and a crash undoes both.
 *
 * Its statements are text, and no lock keeps a schema, function or type from being renamed, or
 * another from taking its name.  So a pass counts, for good or ill, only if its premises still hold
 * at its end.
 */
#include "postgres.h"

#include "commands/trigger.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "base/attempt.h"
#include "base/epoch.h"
#include "base/fault.h"
#include "live/api/receive_durable.h"
#include "live/filter/claims.h"
#include "live/store/durable.h"
#include "rule/function_cache.h"
#include "rule/health.h"
#include "rule/pass.h"
#include "rule/refresh.h"
#include "rule/script.h"

#define BATCH_EVENTS 10000

/* Less work than this, in searches, is never worth a rebuild. */
#define MIN_REBUILD_WORK 2000

typedef struct Pass
{
	Rule *rule;
	DurableChannel *channel;
	bool rebuild;  /* then events are only consumed */
	RuleKeys keys; /* of one batch */
	int64 work;
} Pass;

/* The table that this process may write to. */
static Oid own_table;

/* Of this transaction's pass, if it has got as far as its statements. */
static char *premises;
static char *pass_stamp;

PG_FUNCTION_INFO_V1(pushidx_refuse_rule_write);

/* A copy of the table, as on a logical subscriber, has the trigger and no rule. */
Datum
pushidx_refuse_rule_write(PG_FUNCTION_ARGS)
{
	Oid relid;
	ListCell *cell;

	if (!CALLED_AS_TRIGGER(fcinfo))
		elog(ERROR, "not fired by trigger manager");
	relid = RelationGetRelid(((TriggerData *) fcinfo->context)->tg_relation);
	foreach(cell, relid == own_table ? NIL : rule_list())
		if (((Rule *) lfirst(cell))->tbl == relid)
			ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
							errmsg("cannot change the table of rule \"%s\"",
								   ((Rule *) lfirst(cell))->name),
							errhint("Change the tables that it matches, and it will follow.")));
	return PointerGetDatum(NULL);
}

bool
pass_lock(Rule **rule)
{
	if (!ConditionalLockRelationOid((*rule)->definition, RULE_LOCK) ||
		!durable_try_read((*rule)->channel))
		return false;
	*rule = rule_find((*rule)->channel);
	return true;
}

/* To wait would tie a worker up. */
static void
lock_table(Oid relid, LOCKMODE mode)
{
	if (!ConditionalLockRelationOid(relid, mode))
		ereport(ERROR, (errcode(ERRCODE_LOCK_NOT_AVAILABLE), errmsg("a rule's table is locked")));
}

static void
note_event(ResultRow *event, void *arg)
{
	Pass *pass = arg;
	Oid relid = DatumGetObjectId(event->values[ROW_TBL - ROW_SEQ]);
	char *op = TextDatumGetCString(event->values[ROW_OP - ROW_SEQ]);
	void *key;

	pass->rule->seq = stored_int(event, 0);
	if (strcmp(op, event_op_name(EVENT_END)) == 0)
		health_fail(event->nulls[ROW_DETAIL - ROW_SEQ]
						? "its subscription has ended"
						: TextDatumGetCString(event->values[ROW_DETAIL - ROW_SEQ]));

	/* It is "reset" or "ready", which come after a gap. */
	pass->rebuild |= event->nulls[ROW_KEY - ROW_SEQ];
	if (pass->rebuild)
		return;

	key = PG_DETOAST_DATUM_COPY(event->values[ROW_KEY - ROW_SEQ]);
	if (relid == pass->rule->src)
		pass->keys.src = lappend(pass->keys.src, key);
	if (relid == pass->rule->dst)
		pass->keys.dst = lappend(pass->keys.dst, key);
}

/* A rebuild searches once for each src row, and a dst row is in about top_k lists. */
static bool
rebuild_is_cheaper(Pass *pass)
{
	pass->work += list_length(pass->keys.src) +
				  (int64) list_length(pass->keys.dst) * Max(pass->rule->top_k, 1);
	return pass->work > MIN_REBUILD_WORK && !refresh_src_exceeds(pass->rule, pass->work);
}

static void
refresh_batch(void *arg)
{
	const Pass *pass = arg;

	refresh_keys(pass->rule, pass->keys);
}

/*
 * The text of a key may have lost its meaning since its event was written, as an enum's label does
 * by a rename.  A rebuild needs no such text, and raises the error again if it had another cause.
 */
static void
refresh_batch_or_rebuild(Pass *pass)
{
	Attempt attempt = attempt_run(refresh_batch, pass);
	int code;

	attempt_finish(&attempt);
	if (attempt.error == NULL)
		return;
	code = attempt.error->sqlerrcode;
	if (code != ERRCODE_INVALID_TEXT_REPRESENTATION && code != ERRCODE_INVALID_SCHEMA_NAME &&
		ERRCODE_TO_CATEGORY(code) != ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION)
		ReThrowError(attempt.error);
	pass->rebuild = true;
}

static void
follow_events(Pass *pass, int64 tail)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pushidx batch", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	int64 before = -1;

	while (pass->rule->seq < tail && pass->rule->seq > before)
	{
		before = pass->rule->seq;
		pass->keys = (RuleKeys){0};
		receive_durable(pass->channel, (int) Min(tail - before, BATCH_EVENTS), 0, NULL, note_event,
						pass);
		if (!pass->rebuild && !(pass->rebuild = rebuild_is_cheaper(pass)))
			refresh_batch_or_rebuild(pass);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	if (pass->work > MIN_REBUILD_WORK)
		statements_forget(pass->rule);
}

static int
become_owner(const Rule *rule)
{
	int level = claims_assume_role(rule_owner(rule));

	(void) script_pin_settings();

	/* Then a policy that would hide a row is an error. */
	script_set("row_security", "off");
	if (!rule->approximate)
		script_set("pushidx.exact", "on");
	return level;
}

static bool
has_changed(const Rule *rule, const char *stamp)
{
	return rule->stamp == NULL || strcmp(stamp, rule->stamp) != 0;
}

/* Returns its stamp. */
static char *
open_rule(const Rule *rule)
{
	lock_table(rule->tbl, RowExclusiveLock);
	lock_table(rule->src, AccessShareLock);
	lock_table(rule->dst, AccessShareLock);
	statements_expire();
	return health_check(rule);
}

/* The settings are pinned afresh, since the owner's functions may have changed them. */
static bool
premises_hold(const Rule *rule)
{
	int level = become_owner(rule);
	bool hold;

	statements_expire();
	hold = strcmp(premises, statements_premises(rule)) == 0;
	claims_resign(level);
	return hold;
}

static void
update(Pass *pass, const DurableState *state, RuleDesk *desk)
{
	Rule *rule = pass->rule;
	uint64 epoch = epoch_current();
	char *stamp;
	int level;

	fault_point("rule_due");
	stamp = open_rule(rule);
	if (!function_cache_admit(rule->channel, stamp, has_changed(rule, stamp)))
		return;

	/* In the second case it is new, or somebody else has read its events. */
	pass->rebuild = has_changed(rule, stamp) || state->consumed.seq != rule->seq;
	rule->stamp = stamp;

	level = become_owner(rule);
	premises = MemoryContextStrdup(TopTransactionContext, statements_premises(rule));
	pass_stamp = MemoryContextStrdup(TopTransactionContext, stamp);
	own_table = rule->tbl;
	rule->seq = state->consumed.seq;
	follow_events(pass, state->tail.seq);
	if (pass->rebuild)
		refresh_all(rule, desk);
	rule_check_size(rule, rule->pairs);
	fault_point("rule");
	own_table = InvalidOid;
	claims_resign(level);

	/* This error stands only if the change is undone with the pass; see pass_reconsider(). */
	AcceptInvalidationMessages();
	if (epoch_current() != epoch && !premises_hold(rule))
		health_fail("one of its own functions or triggers has changed what it uses");
	rule_save(rule);
}

void
pass_run(Rule *rule, RuleDesk *desk)
{
	Pass pass = {rule};
	List *channels;
	DurableState state;

	premises = NULL;
	channels = durable_list(rule->channel, NULL);
	if (channels == NIL || !durable_state(rule->channel, &state))
		health_fail("its channel has been dropped");
	pass.channel = linitial(channels);

	/* Changes are not followed until its first "ready". */
	if (state.tail.seq == pass.channel->first_seq)
		return;

	SPI_connect();
	if (state.tail.seq != rule->seq || state.consumed.seq != rule->seq ||
		has_changed(rule, health_check(rule)))
		update(&pass, &state, desk);
	SPI_finish();
}

void
pass_reconsider(const Rule *rule)
{
	if (premises == NULL)
		return;
	SPI_connect();
	if (strcmp(open_rule(rule), pass_stamp) != 0 || !premises_hold(rule))
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("something that a rule uses has changed during its pass")));
	SPI_finish();
}
