/*
 * registry.c
 *	  A database's subscriptions, in shared memory.
 *
 * registry.h says who may use a subscription when, and which functions need Database.lock.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/compat.h"
#include "base/settings.h"
#include "live/channel/room.h"
#include "live/guard/label.h"
#include "live/subscription/binding.h"
#include "live/subscription/lifecycle.h"
#include "live/subscription/live_query.h"
#include "live/subscription/registry.h"

/* Return the registry, or NULL if no process has called registry_attach() in this database. */
Registry *
registry_get(void)
{
	return shmem_address(database->registry);
}

/* Attach to the database's shared memory, and make its registry if there is none. */
void
registry_attach(void)
{
	database_attach();
	if (DsaPointerIsValid(database->registry))
		return;
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	if (!DsaPointerIsValid(database->registry))
		database->registry = shmem_alloc0(ACCOUNT_SUBSCRIPTIONS, sizeof(Registry));
	LWLockRelease(&database->lock);
}

/* Free the registry of a dropped database, once its subscriptions and command lists are gone. */
void
registry_free(void)
{
	if (DsaPointerIsValid(database->registry))
		shmem_free(ACCOUNT_SUBSCRIPTIONS, database->registry, sizeof(Registry));
	database->registry = InvalidDsaPointer;
}

/* Return a table's entry, or NULL if it has no subscriptions. */
LiveTable *
registry_find_table(Oid relid)
{
	AssertLocked();
	return shmem_address(shared_map_get(&registry_get()->tables, relid));
}

/* Return the order maps of a table's guard index, or NULL if it has no subscriptions. */
OrderMaps *
registry_find_order_maps(Oid relid)
{
	LiveTable *table = registry_find_table(relid);

	return table != NULL ? &table->guards.order_maps : NULL;
}

/* Return the subscription with this id, in whatever state, or NULL.  Dependencies have no id. */
Subscription *
registry_find(int64 id)
{
	AssertLocked();
	return shmem_address(shared_map_get(&registry_get()->subscriptions, id));
}

/*
 * Like registry_find(), but take the lock.  Only the decoder may follow the pointer that results.
 */
Subscription *
registry_find_locking(int64 id)
{
	Subscription *sub;

	LWLockAcquire(&database->lock, LW_SHARED);
	sub = registry_find(id);
	LWLockRelease(&database->lock);
	return sub;
}

/* Append the active subscriptions of a channel's or a template's list to "subs", and return it. */
List *
registry_append_active(List *subs, const SharedList *list)
{
	AssertDecoder();
	LWLockAcquire(&database->lock, LW_SHARED);
	shared_list_foreach(pointer, list)
	{
		Subscription *sub = shmem_address(pointer);

		if (subscription_is_active(sub))
			subs = lappend(subs, sub);
	}
	LWLockRelease(&database->lock);
	return subs;
}

/* List a channel's active subscriptions, which do not include their dependencies. */
List *
registry_channel_subscriptions(const Channel *channel)
{
	List *subs = registry_append_active(NIL, &channel->due);

	return registry_append_active(subs, &channel->settled);
}

/*
 * Clear the "compiled" pointers, which lead into the previous decoder's private memory.  A new
 * decoder does this first.
 */
void
registry_forget_compiled(void)
{
	AssertLockedExclusively();
	shared_map_foreach(entry, &registry_get()->tables)
	{
		LiveTable *table = shmem_address(entry->value);

		table->compiled = NULL;
		shared_map_foreach(template, &table->templates.objects)
			((SharedTemplate *) shmem_address(template->value))->compiled = NULL;
	}
}

/* All the shared memory of a table's subscriptions, with their share of the id map. */
Size
registry_table_bytes(const LiveTable *table)
{
	const SharedMap *ids = &registry_get()->subscriptions;

	return shmem_footprint(sizeof(LiveTable)) + table->bytes + guard_index_bytes(&table->guards) +
		   intern_bytes(&table->templates) + intern_bytes(&table->filters) +
		   shared_map_bytes(&table->bindings) +
		   shared_map_bytes(ids) * table->subscriptions / Max(ids->count, 1);
}

/* The key in Registry.quotas for all of an owner's subscriptions, or for those without a guard. */
static uint64
quota_key(Oid owner, bool scan)
{
	return (uint64) owner << 1 | scan;
}

/* Do the subscriptions belong to the channels of more than one owner?  This takes the lock. */
bool
registry_has_several_owners(void)
{
	int owners = 0;

	LWLockAcquire(&database->lock, LW_SHARED);
	shared_map_foreach(entry, &registry_get()->quotas)
		if (entry->key == quota_key(entry->key >> 1, false) && ++owners > 1)
			break;
	LWLockRelease(&database->lock);
	return owners > 1;
}

static int64
interned_size(dsa_pointer pointer)
{
	return DsaPointerIsValid(pointer) ? ((Interned *) shmem_address(pointer))->data_size : 0;
}

/* The size of the template and the texts that a subscription may share with others. */
static int64
shared_size(const Subscription *sub)
{
	return interned_size(sub->template) + interned_size(sub->filter) +
		   interned_size(subscription_claims(sub)) + interned_size(sub->label);
}

/* Add a subscription to all the totals and quotas if "delta" is 1, or take it out if it is -1. */
static void
count_subscription(const Subscription *sub, int delta)
{
	LiveTable *table = subscription_table(sub);
	Oid owner = subscription_channel(sub)->owner;

	table->subscriptions += delta;
	table->size += delta * (int64) sub->nmembers;
	table->scans += sub->scan ? delta : 0;
	subscription_count_bytes(sub, sub->size, delta);
	subscription_channel(sub)->weight += delta * shared_size(sub);
	if (subscription_is_dependency(sub))
	{
		table->dependencies += delta;
		return;
	}
	guard_index_count_split_keys(&table->guards, subscription_template(sub), delta);
	shared_map_count(&registry_get()->quotas, quota_key(owner, false), delta);
	if (sub->scan)
		shared_map_count(&registry_get()->quotas, quota_key(owner, true), delta);
}

/* Raise an error if an owner may not have one more subscription without a guard. */
void
registry_check_scan_quota(Oid owner)
{
	if (shared_map_get(&registry_get()->quotas, quota_key(owner, true)) >=
		setting_max_scan_subscriptions)
		ereport(ERROR, (errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
						errmsg("the channel's owner has too many subscriptions without a guard"),
						errdetail("Each of them is evaluated for every change to its table."),
						errhint("Add a condition that has a guard, or raise "
								"pushidx.max_scan_subscriptions (now %d).",
								setting_max_scan_subscriptions)));
}

/* Raise an error if the channel's owner may not have one more subscription of this kind. */
static void
check_quotas(const SubscriptionRequest *request)
{
	Registry *registry = registry_get();
	Oid owner = request->channel->owner;

	if (shared_map_get(&registry->quotas, quota_key(owner, false)) >= setting_max_subscriptions)
		ereport(ERROR, (errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
						errmsg("the channel's owner has too many subscriptions"),
						errhint("Remove some, or raise pushidx.max_subscriptions (now %d).",
								setting_max_subscriptions)));
	if (guard_is_scan(request->guard))
		registry_check_scan_quota(owner);
}

/* Raise an error unless the quotas and the memory allow a new subscription of this size. */
static void
check_limits(const SubscriptionRequest *request, Size size)
{
	static const LiveTable empty;
	Registry *registry = registry_get();
	const LiveTable *table = registry_find_table(request->template->relid);

	if (!request->admitted)
		check_quotas(request);
	if (table == NULL)
		table = &empty;
	size += sizeof(LiveTable) + shared_map_growth(&registry->subscriptions, 1) +
			guard_index_growth(&table->guards, request->guard) +
			intern_growth(&table->templates, request->template->size) +
			intern_growth(&table->filters, request->filter != NULL ? strlen(request->filter) : 0);
	room_require(request->channel->owner, size, request->admitted ? ROOM_ADMITTED : ROOM_NEW);
}

/* Return a table's entry, and make it if there is none.  registry_remove() frees the entry. */
static dsa_pointer
acquire_table(Oid relid)
{
	dsa_pointer pointer = shared_map_get(&registry_get()->tables, relid);

	if (!DsaPointerIsValid(pointer))
	{
		pointer = shmem_alloc0(ACCOUNT_SUBSCRIPTIONS, sizeof(LiveTable));
		((LiveTable *) shmem_address(pointer))->relid = relid;
		shared_map_insert(&registry_get()->tables, relid, pointer);
	}
	return pointer;
}

/* Drop one reference to each of a template's shapes. */
static void
release_shapes(LiveTable *table, const SharedTemplate *shared)
{
	int nshapes;
	const dsa_pointer *shapes = shared_template_shapes(shared, &nshapes);

	for (int i = 0; i < nshapes; i++)
		guard_index_release_shape(&table->guards, shapes[i]);
}

/*
 * Take a reference to the SharedTemplate for this template and the shapes of this guard, and make
 * it if there is none.  A SharedTemplate holds one reference to each shape, however many
 * subscriptions share the template.
 */
static dsa_pointer
acquire_template(const Template *template, const Guard *guard)
{
	dsa_pointer table_pointer = acquire_table(template->relid);
	LiveTable *table = shmem_address(table_pointer);
	StringInfoData bytes;
	dsa_pointer pointer;
	SharedTemplate *shared;

	initStringInfo(&bytes);
	appendBinaryStringInfo(&bytes, (const char *) template, template->size);
	foreach_ptr(Shape, shape, guard->shapes)
	{
		pointer = guard_index_acquire_shape(&table->guards, shape);
		appendBinaryStringInfo(&bytes, (const char *) &pointer, sizeof(pointer));
	}

	pointer = intern_acquire(&table->templates, sizeof(SharedTemplate), bytes.data, bytes.len);
	shared = shmem_address(pointer);
	if (shared->interned.refcount > 1)
		release_shapes(table, shared);
	else
	{
		shared->table = table_pointer;
		shared_list_init(&shared->subscriptions, offsetof(Subscription, in_template));
	}
	return pointer;
}

/*
 * Take a reference to the bytes for Subscription.filter.  The names and the claims are interned
 * apart, since one session may subscribe with many texts.
 */
static dsa_pointer
acquire_filter(LiveTable *table, const SubscriptionRequest *request)
{
	StringInfoData bytes;
	dsa_pointer claims = InvalidDsaPointer;

	initStringInfo(&bytes);
	pack_strings(&bytes, request->names);
	pack_strings(&bytes, request->claims);
	if (request->names != NIL)
		claims = intern_acquire(&table->filters, sizeof(Interned), bytes.data, bytes.len);

	resetStringInfo(&bytes);
	appendStringInfoString(&bytes, request->filter != NULL ? request->filter : "");
	appendStringInfoChar(&bytes, '\0');
	pack_strings(&bytes, request->frozen);
	appendBinaryStringInfo(&bytes, (const char *) &claims, sizeof(claims));
	return intern_acquire(&table->filters, sizeof(Interned), bytes.data, bytes.len);
}

static dsa_pointer
member_pointer(const Subscription *sub, uint32 index)
{
	return sub->self + offsetof(Subscription, members) + index * sizeof(GuardMember);
}

/*
 * Add a subscription in state PENDING, and index it.  If a limit refuses the subscription, this
 * raises an error with nothing changed.
 */
Subscription *
registry_add(const SubscriptionRequest *request)
{
	const Guard *guard = request->guard;
	StringInfoData tail; /* all that follows the members */
	const char *label = label_abridge(guard->text, request->params);
	int nshapes;
	Size size = offsetof(Subscription, members) + guard->nkeys * sizeof(GuardMember);
	dsa_pointer template;
	dsa_pointer pointer;
	Subscription *sub;
	LiveTable *table;

	AssertLockedExclusively();
	initStringInfo(&tail);
	appendBinaryStringInfo(&tail, request->constants->data, request->constants->len);
	pack_strings(&tail, request->params);
	size += tail.len;
	check_limits(request, size + strlen(label));
	template = acquire_template(request->template, guard);
	table = registry_find_table(request->template->relid);

	/* Allocate all that is large before linking anything.  A dependency has no id to enter. */
	if (request->template->kind != TEMPLATE_DEPENDENCY)
		shared_map_reserve(&registry_get()->subscriptions, 1);
	pointer = shmem_alloc(ACCOUNT_SUBSCRIPTIONS, size);
	sub = shmem_address(pointer);
	*sub = (Subscription){.id = request->id,
						  .self = pointer,
						  .template = template,
						  .channel = request->channel->self,
						  .expires_at = request->expires_at,
						  .bound_base = guard->bound_base,
						  .maker = MyProcPid,
						  .nmembers = guard->nkeys,
						  .constants_size = request->constants->len,
						  .size = size,
						  .state = SUBSCRIPTION_PENDING,
						  .scan = guard_is_scan(guard)};
	shared_list_init(&sub->bindings, offsetof(Binding, link));
	memcpy(&sub->members[guard->nkeys], tail.data, tail.len);
	if (request->filter != NULL || request->names != NIL)
		sub->filter = acquire_filter(table, request);
	sub->label = intern_acquire(&table->filters, sizeof(Interned), label, strlen(label) + 1);
	guard_index_add(&table->guards, guard,
					shared_template_shapes(subscription_shared_template(sub), &nshapes),
					member_pointer(sub, 0), pointer);
	count_subscription(sub, 1);

	shared_list_push_tail(&subscription_shared_template(sub)->subscriptions, pointer);

	/* A dependency is reached only through its LiveQuery. */
	if (!subscription_is_dependency(sub))
	{
		shared_list_push_tail(&request->channel->settled, pointer);
		shared_map_insert(&registry_get()->subscriptions, sub->id, pointer);
	}
	return sub;
}

/* Remove the dependencies of a query or of a run's outcome, and free the set, if there is one. */
void
registry_remove_set(dsa_pointer *pointer)
{
	const DependencySet *set = shmem_address(*pointer);

	if (set == NULL)
		return;
	for (int i = 0; i < set->count; i++)
		if (DsaPointerIsValid(set->items[i].sub))
			registry_remove(shmem_address(set->items[i].sub));
	shmem_free(ACCOUNT_SUBSCRIPTIONS, *pointer, dependency_set_size(set->count));
	*pointer = InvalidDsaPointer;
}

/*
 * Free a subscription's QueryMember, if it has one.  A decoder has taken it out of its LiveQuery
 * before.  The launcher has not, and frees the LiveQuery here with its last member, unless a batch
 * still refers to it.
 */
static void
remove_member(Subscription *sub)
{
	LiveQuery *query = subscription_query(sub);

	if (subscription_member(sub) != NULL)
		registry_remove_set(&subscription_member(sub)->inert);
	member_free(sub);
	if (query == NULL || query->members.count > 0 || query->running)
		return;
	registry_remove_set(&query->dependencies);
	live_query_free(query);
}

/*
 * Undo registry_add(): unlink and free a subscription, with its bindings and dependencies.  The
 * table's entry goes with its last subscription.
 */
void
registry_remove(Subscription *sub)
{
	SharedTemplate *shared = subscription_shared_template(sub);
	dsa_pointer table_pointer = shared->table;
	LiveTable *table = shmem_address(table_pointer);

	AssertLockedExclusively();
	subscription_changes++;
	remove_member(sub);
	if (!subscription_is_dependency(sub))
	{
		shared_map_delete(&registry_get()->subscriptions, sub->id, sub->self);
		subscription_unlink(sub);
	}
	shared_list_delete(&shared->subscriptions, sub->self);
	for (uint32 i = 0; i < sub->nmembers; i++)
		guard_index_remove(&table->guards, member_pointer(sub, i));
	binding_free_all(sub);
	count_subscription(sub, -1);

	if (DsaPointerIsValid(subscription_claims(sub)))
		intern_release(&table->filters, subscription_claims(sub));
	if (DsaPointerIsValid(sub->filter))
		intern_release(&table->filters, sub->filter);
	intern_release(&table->filters, sub->label);
	if (shared->interned.refcount == 1)
		release_shapes(table, shared);
	intern_release(&table->templates, sub->template);
	shmem_free(ACCOUNT_SUBSCRIPTIONS, sub->self, sub->size);

	if (table->subscriptions == 0)
	{
		shared_map_delete(&registry_get()->tables, table->relid, table_pointer);
		shmem_free(ACCOUNT_SUBSCRIPTIONS, table_pointer, sizeof(LiveTable));
	}
}

/*
 * Put a successor in the place of a stale subscription: exchange their ids, and hand over all that
 * is not part of the predicate.  The decoder must then remove the old subscription.
 */
void
registry_replace(Subscription *sub, Subscription *successor)
{
	SharedMap *ids = &registry_get()->subscriptions;

	AssertLockedExclusively();
	shared_map_find(ids, sub->id)->value = successor->self;
	shared_map_find(ids, successor->id)->value = sub->self;
	successor->id = sub->id;
	sub->id = -sub->id;
	successor->maker = 0;
	successor->remover = sub->remover;
	successor->expires_at = sub->expires_at;
	successor->member = sub->member;
	sub->member = InvalidDsaPointer;
	subscription_member(successor)->sub = successor->self;

	binding_move_all(sub, successor);
}
