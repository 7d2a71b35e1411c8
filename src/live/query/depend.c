/*
 * depend.c
 *	  Turning what a run has read into the dependencies that will tell when to run it again.
 *
 * There is a dependency for each table and role, and one more, without a table, for the names,
 * functions, roles and settings that the run has relied on.  This runs in the process that ran the
 * query, as the subscriber and with the subscriber's claims.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"

#include "base/compat.h"
#include "live/catalog/catalog.h"
#include "live/catalog/premise.h"
#include "live/channel/room.h"
#include "live/filter/claims_assume.h"
#include "live/narrow/narrow.h"
#include "live/query/depend.h"
#include "live/resolve/resolve.h"

/* Drop from a Read's conditions the clauses that could fail or take long in the decoder. */
static void
keep_safe_clauses(Read *read)
{
	ListCell *cell;

	foreach(cell, read->conditions)
	{
		List *safe = NIL;

		foreach_ptr(Node, clause, make_ands_implicit(lfirst(cell)))
			if (trust_expression(clause) == TRUST_SAFE)
				safe = lappend(safe, clause);
		lfirst(cell) = make_ands_explicit(safe);
	}
}

/* A digest of what a dependency watches in the catalog, whatever its condition. */
static uint64
inputs_digest(const Read *read, int uses)
{
	uint64 digest =
		digest_add(digest_add(digest_add(read->relid, read->role), uses), read->whole_row);

	foreach_column(attnum, read->columns)
		digest = digest_add(digest, attnum);
	foreach_ptr(const Premise, premise, read->premises)
		digest = digest_add_bytes(digest, premise, premise->size);
	return hash_mix(digest);
}

/* True if the query has a working dependency with this digest. */
static bool
has_dependency(const LiveQuery *query, uint64 digest)
{
	const DependencySet *set = shmem_address(query->dependencies);

	for (int i = 0; set != NULL && i < set->count; i++)
		if (set->items[i].digest == digest)
			return true;
	return false;
}

/*
 * List the Reads of tables on which the query has no working dependency.  The other tables are
 * known to be watched, since the decoder would have stopped those dependencies otherwise.
 */
List *
depend_list_new_reads(const LiveQuery *query, List *reads)
{
	const DependencySet *set = shmem_address(query->dependencies);
	List *unknown = NIL;

	foreach_ptr(Read, table_read, reads)
	{
		bool known = false;

		for (int i = 0; set != NULL && i < set->count; i++)
			known |= set->items[i].relid == table_read->relid && set->items[i].digest != 0;
		if (!known)
			unknown = lappend(unknown, table_read);
	}
	return unknown;
}

/* Fill in the item for one Read, and index a new dependency unless the query has just that one. */
static void
add_dependency(const LiveQuery *query, const Read *read, int uses, QueryDependency *item)
{
	Channel *channel = live_query_channel(query);
	Resolving *resolving = resolve_dependency(read, channel, uses);
	const Template *template = resolving->request.template;
	Subscription *dependency;

	item->relid = read->relid;
	item->digest = digest_add_bytes(resolving->digest, template, template->size) | 1;
	if (has_dependency(query, item->digest))
		return;

	resolve_guard_and_lock(resolving);
	room_require(channel->owner, resolving->request.constants->len, ROOM_GROWTH);
	dependency = registry_add(&resolving->request);
	dependency->query = query->self;
	item->sub = dependency->self;
	LWLockRelease(&database->lock);
}

/* Give a task a set with this many empty items, and return it. */
static DependencySet *
begin_set(Task *task, int count)
{
	DependencySet *set;

	task->dependencies = shmem_alloc0(ACCOUNT_SUBSCRIPTIONS, dependency_set_size(count));
	set = shmem_address(task->dependencies);
	set->count = count;
	return set;
}

/*
 * Set Task.dependencies and Task.due_at.  The new dependencies are indexed, and pending until the
 * decoder takes them.
 */
void
depend_register(Task *task, const SelectSource *source, const Statement *statement,
				Recording *recording)
{
	const LiveQuery *query = shmem_address(task->query);
	const Calls *calls = &recording->calls;
	Read general = {.role = source->role,
					.premises = claims_add_premises(list_copy(statement->premises), source->claims,
													calls->settings, calls->formats)};
	List *reads = lappend(list_copy(recording->reads), &general);
	const DependencySet *old = shmem_address(query->dependencies);
	DependencySet *set;

	general.premises = policy_add_code_premise(general.premises, recording);
	task->due_at = narrow_due_at(recording);
	set = begin_set(task, list_length(reads));
	foreach_ptr(Read, table_read, reads)
	{
		int uses = USES_CONSTRAINTS | (table_read == &general ? calls->uses : 0);

		if (query->coarse)
			keep_safe_clauses(table_read);
		set->inputs += inputs_digest(table_read, uses);

		/* The last dependency has no condition, so it is the same as before if the inputs are. */
		if (table_read == &general && old != NULL && old->inputs == set->inputs &&
			old->items[old->count - 1].digest != 0)
			set->items[set->count - 1].digest = old->items[old->count - 1].digest;
		else
			add_dependency(query, table_read, uses, &set->items[foreach_current_index(table_read)]);
	}
}

/*
 * Set Task.dependencies for a filter.  Its own template watches the names, functions, roles and
 * settings, and "inputs" is a digest of what it watches.
 */
void
depend_register_filter(Task *task, List *reads, uint64 inputs)
{
	const LiveQuery *query = shmem_address(task->query);
	DependencySet *set = begin_set(task, list_length(reads));

	set->inputs = inputs;
	foreach_ptr(Read, table_read, reads)
	{
		if (query->coarse)
			keep_safe_clauses(table_read);
		set->inputs += inputs_digest(table_read, USES_CONSTRAINTS);
		add_dependency(query, table_read, USES_CONSTRAINTS,
					   &set->items[foreach_current_index(table_read)]);
	}
}
