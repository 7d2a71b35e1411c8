/*
 * plans.c
 *	  Keeping the plans of subqueries from one resolving of a filter to the next.
 *
 * The server's plan cache needs a statement's text, which a subquery lacks.  So plans are looked up
 * by their Query, and all are dropped at any cache invalidation or reload.  Only workers keep
 * plans.  They do not change the catalog, so every invalidation reaches them through the queue.
 */
#include "postgres.h"

#include "catalog/objectaccess.h"
#include "catalog/pg_proc.h"
#include "optimizer/optimizer.h"
#include "storage/lmgr.h"
#include "storage/sinval.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/local.h"
#include "live/catalog/catalog.h"
#include "live/lookup/plans.h"

/* The cache starts afresh once it has this many plans, or this many bytes. */
#define MAX_PLANS 64
#define MAX_BYTES ((Size) 4 * 1024 * 1024)

/* A plan, and all that it was made from. */
typedef struct KeptPlan
{
	StringInfoData persona;
	List *helpers;
	Query *query;
	PlannedStmt *plan;
	List *functions; /* those that the planner ran */
} KeptPlan;

static struct
{
	MemoryContext context;
	List *plans;
	uint64 invalidations; /* SharedInvalidMessageCounter from before any of them was made */
	TimestampTz reloaded_at;
} cache;

/* While a plan that may be kept is being made, its entry, in the caller's memory context. */
static KeptPlan *planning;

/* The object access hook calls this for each function that is about to run. */
void
plans_note_function(Oid function)
{
	MemoryContext caller;

	if (planning == NULL)
		return;
	caller = MemoryContextSwitchTo(GetMemoryChunkContext(planning));
	planning->functions = list_append_unique_oid(planning->functions, function);
	MemoryContextSwitchTo(caller);
}

static bool
cache_is_current(void)
{
	return cache.invalidations == SharedInvalidMessageCounter && cache.reloaded_at == PgReloadTime;
}

static void
empty_cache(void)
{
	if (cache.context == NULL)
		cache.context = TOP_CONTEXT("pushidx subquery plans");
	cache.plans = NIL;
	MemoryContextReset(cache.context);
	cache.invalidations = SharedInvalidMessageCounter;
	cache.reloaded_at = PgReloadTime;
}

/* Return the entry for a query with its plan's relations locked, or NULL if none is current. */
static const KeptPlan *
look_up(Query *query, PlanTerms terms)
{
	foreach_ptr(const KeptPlan, kept, cache_is_current() ? cache.plans : NIL)
	{
		if (kept->persona.len != terms.persona->len ||
			memcmp(kept->persona.data, terms.persona->data, terms.persona->len) != 0 ||
			!equal(kept->helpers, terms.helpers) || !equal(kept->query, query))
			continue;
		foreach_node(RangeTblEntry, entry, kept->plan->rtable)
			if (OidIsValid(entry->relid))
				LockRelationOid(entry->relid, AccessShareLock);
		return cache_is_current() ? kept : NULL;
	}
	return NULL;
}

/*
 * Add a copy of a new entry to the cache, if its plan will do for others.  The planner puts the
 * result of an IMMUTABLE function in the plan, and a user's may have read a table or a claim.
 */
static void
keep(const KeptPlan *made, const StringInfoData *persona)
{
	MemoryContext caller;
	KeptPlan *kept;

	if (!cache_is_current() || made->plan->transientPlan)
		return;
	foreach_oid(function, made->functions)
		if (catalog_function_is_user_defined(function) &&
			func_volatile(function) == PROVOLATILE_IMMUTABLE)
			return;
	caller = MemoryContextSwitchTo(cache.context);
	kept = palloc(sizeof(KeptPlan));
	*kept = (KeptPlan){.helpers = list_copy(made->helpers),
					   .query = copyObject(made->query),
					   .plan = copyObject(made->plan),
					   .functions = list_copy(made->functions)};
	initStringInfo(&kept->persona);
	appendBinaryStringInfo(&kept->persona, persona->data, persona->len);
	cache.plans = lappend(cache.plans, kept);
	MemoryContextSwitchTo(caller);
}

/* Plan a copy of a query.  Unlike pg_plan_query(), this never prints a plan with hidden values. */
static PlannedStmt *
make_plan(Query *query, const char *text)
{
	return planner(copyObject(query), text, 0, NULL);
}

/*
 * Return a plan for a rewritten query, which is valid until the next call.  The functions that were
 * run to make a kept plan are reported again, so that a recording notes all that it did at first.
 */
PlannedStmt *
plans_get(Query *query, const char *text, PlanTerms terms)
{
	const KeptPlan *kept;
	KeptPlan *made;

	if (terms.persona == NULL)
		return make_plan(query, text);
	if ((kept = look_up(query, terms)) != NULL)
	{
		foreach_oid(function, kept->functions)
			InvokeFunctionExecuteHook(function);
		return kept->plan;
	}

	if (!cache_is_current() || cache.context == NULL || list_length(cache.plans) == MAX_PLANS ||
		MemoryContextMemAllocated(cache.context, false) > MAX_BYTES)
		empty_cache();
	made = palloc(sizeof(KeptPlan));
	*made = (KeptPlan){.helpers = terms.helpers, .query = query};
	PG_TRY();
	{
		planning = made;
		made->plan = make_plan(query, text);
	}
	PG_FINALLY();
	{
		planning = NULL;
	}
	PG_END_TRY();
	keep(made, terms.persona);
	return made->plan;
}
