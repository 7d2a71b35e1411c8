/*
 * pass.c
 *	  One pass over a rule: from its channel's events to its table, in the caller's transaction.
 *
 * A pass runs in a rule worker.  It takes all the events that were stored when it began, so it
 * never stops in the middle of a writer's transaction.  It consumes the events in the transaction
 * that writes the pairs, and a crash undoes both.
 *
 * The rule's statements are text, and no lock keeps a schema, function or type from being renamed,
 * or another object from taking its name.  So the pass records its premises, which say what the
 * names led to.  Its result or its error stands only if the premises still hold at its end.
 */
#include "postgres.h"

#include "commands/trigger.h"
#include "executor/spi.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/inval.h"

#include "base/attempt.h"
#include "base/compat.h"
#include "base/epoch.h"
#include "base/fault.h"
#include "base/local.h"
#include "live/api/receive_durable.h"
#include "live/filter/claims_assume.h"
#include "live/sandbox/rights.h"
#include "rule/function_cache.h"
#include "rule/health.h"
#include "rule/pass.h"
#include "rule/refresh.h"
#include "rule/script.h"

#define BATCH_EVENTS 10000

/* A pass whose events need fewer searches for pairs than this never chooses to rebuild. */
#define MIN_REBUILD_WORK 2000

/* The state of one pass. */
typedef struct Pass
{
	Rule *rule;
	DurableChannel *channel;
	bool rebuild;  /* the table is to be rebuilt, so keys are not needed */
	RuleKeys keys; /* the changed rows of the current batch of events */
	int64 work;	   /* estimated searches for all batches so far */
} Pass;

/* The table of the rule whose pass is running, which the trigger lets this process write to. */
static Oid own_table;

/* The premises and the rule's digest at the start of the pass.  "premises" is NULL until then. */
static char *premises;
static char *pass_digest;

PG_FUNCTION_INFO_V1(pushidx_refuse_rule_write);

/*
 * Trigger on a rule's table, in any session: refuse writes other than those of the rule's own pass.
 * A copy of the table, as on a logical subscriber, has the trigger but no rule, and may be written.
 */
Datum
pushidx_refuse_rule_write(PG_FUNCTION_ARGS)
{
	Oid relid;

	if (!CALLED_AS_TRIGGER(fcinfo))
		elog(ERROR, "not fired by trigger manager");
	relid = RelationGetRelid(((TriggerData *) fcinfo->context)->tg_relation);
	foreach_ptr(const Rule, rule, relid == own_table ? NIL : rule_list())
		if (rule->tbl == relid)
			ereport(ERROR, (errcode(ERRCODE_WRONG_OBJECT_TYPE),
							errmsg("cannot change the table of rule \"%s\"", rule->name),
							errhint("Change the tables that it matches, and it will follow.")));
	return PointerGetDatum(NULL);
}

/*
 * Lock a rule and become its channel's reader, without waiting.  Returns false if either is taken.
 * Otherwise this reads *rule again, which leaves it NULL if the rule has been dropped meanwhile.
 */
bool
pass_lock(Rule **rule)
{
	if (!ConditionalLockRelationOid((*rule)->definition, RULE_LOCK) ||
		!durable_try_read((*rule)->channel))
		return false;
	*rule = rule_find((*rule)->channel);
	return true;
}

/* Lock a table or raise an error, since waiting would keep the worker from other rules. */
static void
lock_table(Oid relid, LOCKMODE mode)
{
	if (!ConditionalLockRelationOid(relid, mode))
		ereport(ERROR, (errcode(ERRCODE_LOCK_NOT_AVAILABLE), errmsg("a rule's table is locked")));
}

/* Callback for each event: advance the rule's position, and add the event's key to the batch. */
static void
collect_key(ResultRow *event, void *arg)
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

	/* An event without a key is "reset" or "ready", so changes may have been missed. */
	pass->rebuild |= event->nulls[ROW_KEY - ROW_SEQ];
	if (pass->rebuild)
		return;

	key = PG_DETOAST_DATUM_COPY(event->values[ROW_KEY - ROW_SEQ]);
	if (relid == pass->rule->src)
		pass->keys.src = lappend(pass->keys.src, key);
	if (relid == pass->rule->dst)
		pass->keys.dst = lappend(pass->keys.dst, key);
}

/*
 * Add the current batch to the pass's work, and return whether a rebuild would take less.  A
 * rebuild searches once for each src row, whereas a changed dst row costs a search for each of the
 * roughly top_k src rows that it is paired with.
 */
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
 * Refresh the pairs of the current batch's keys, or decide on a rebuild if a key cannot be read.
 * The text of a key may have lost its meaning since its event was written, as an enum's label does
 * by a rename.  A rebuild needs no such text, and if the error had another cause, the rebuild
 * raises it again.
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

/* Consume the events up to "tail" in batches, refreshing pairs until a rebuild is decided on. */
static void
follow_events(Pass *pass, int64 tail)
{
	MemoryContext context = CHILD_CONTEXT("pushidx batch");
	MemoryContext caller = MemoryContextSwitchTo(context);
	int64 before = -1;

	while (pass->rule->seq < tail && pass->rule->seq > before)
	{
		before = pass->rule->seq;
		pass->keys = (RuleKeys){0};
		receive_durable(pass->channel, (int) Min(tail - before, BATCH_EVENTS), 0, NULL, collect_key,
						pass);
		if (!pass->rebuild && !(pass->rebuild = rebuild_is_cheaper(pass)))
			refresh_batch_or_rebuild(pass);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	if (pass->work > MIN_REBUILD_WORK)
		statements_forget(pass->rule);
}

/* Switch to the rule's owner and settings.  Returns the level to pass to claims_resign(). */
static int
become_owner(const Rule *rule)
{
	int level = claims_assume_role(rule_owner(rule));

	rights_assume(rule_owner(rule));
	(void) script_pin_settings();

	/* With this off, a policy that would hide a row raises an error. */
	script_set("row_security", "off");
	if (!rule->approximate)
		script_set("pushidx.exact", "on");
	return level;
}

/* True if the rule's table has not been computed under this digest. */
static bool
has_changed(const Rule *rule, const char *digest)
{
	return rule->digest == NULL || strcmp(digest, rule->digest) != 0;
}

/* Lock the rule's three tables, check that the rule can run, and return its present digest. */
static char *
open_rule(const Rule *rule)
{
	lock_table(rule->tbl, RowExclusiveLock);
	lock_table(rule->src, AccessShareLock);
	lock_table(rule->dst, AccessShareLock);
	statements_expire();
	return health_check(rule);
}

/*
 * True if the names in the rule's statements still lead where they did at the start of the pass.
 * The settings are pinned again, since the owner's functions may have changed them.
 */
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

/* Bring the rule's table up to the channel's tail, as the rule's owner, and save the rule. */
static void
update_table(Pass *pass, const DurableState *state, RuleClaim *worker)
{
	Rule *rule = pass->rule;
	uint64 epoch = epoch_current();
	char *digest;
	int level;

	fault_point("rule_due");
	digest = open_rule(rule);
	if (!function_cache_admit(rule->channel, digest, has_changed(rule, digest)))
		return;

	/*
	 * The channel's consumed position differs from the rule's if the rule is new, or if somebody
	 * else has read the rule's events.
	 */
	pass->rebuild = has_changed(rule, digest) || state->consumed.seq != rule->seq;
	rule->digest = digest;

	level = become_owner(rule);
	premises = MemoryContextStrdup(TopTransactionContext, statements_premises(rule));
	pass_digest = MemoryContextStrdup(TopTransactionContext, digest);
	own_table = rule->tbl;
	rule->seq = state->consumed.seq;
	follow_events(pass, state->tail.seq);
	if (pass->rebuild)
		refresh_all(rule, worker);
	rule_check_size(rule, rule->pairs);
	fault_point("rule");
	own_table = InvalidOid;
	claims_resign(level);

	/* If another session made the change, pass_reconsider() turns this error into a retry. */
	AcceptInvalidationMessages();
	if (epoch_current() != epoch && !premises_hold(rule))
		health_fail("one of its own functions or triggers has changed what it uses");
	rule_save(rule);
}

/*
 * Run a pass over a rule that pass_lock() has locked.  On an error the caller rolls back, and
 * decides whether the rule has failed.  If function_cache_is_stale() afterwards, nothing was done.
 */
void
pass_run(Rule *rule, RuleClaim *worker)
{
	Pass pass = {rule};
	List *channels;
	DurableState state;

	premises = NULL;
	channels = durable_list(rule->channel, NULL);
	if (channels == NIL || !durable_state(rule->channel, &state))
		health_fail("its channel has been dropped");
	pass.channel = linitial(channels);

	/* Changes are not followed until the channel's first "ready". */
	if (state.tail.seq == pass.channel->first_seq)
		return;

	SPI_connect();
	if (state.tail.seq != rule->seq || state.consumed.seq != rule->seq ||
		has_changed(rule, health_check(rule)))
		update_table(&pass, &state, worker);
	SPI_finish();
}

/*
 * Called after a failed pass has been rolled back.  Raises a serialization failure if the rule's
 * digest or premises have changed since the pass began: concurrent DDL may then have caused the
 * error, so the pass should be retried.
 */
void
pass_reconsider(const Rule *rule)
{
	if (premises == NULL)
		return;
	SPI_connect();
	if (strcmp(open_rule(rule), pass_digest) != 0 || !premises_hold(rule))
		ereport(ERROR, (errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
						errmsg("something that a rule uses has changed during its pass")));
	SPI_finish();
}
