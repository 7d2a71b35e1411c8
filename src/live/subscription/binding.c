/*
 * binding.c
 *	  The values that are bound to a subscription's bind_on column.
 *
 * A "delta" is 1 for a bind and -1 for an unbind.  binding.h has the rules for locking.
 *
 * A value's "share" is what it adds to Subscription.bound_base to make its key in the guard index.
 * Values are found by their shares, since an alteration can change the base.
 */
#include "postgres.h"

#include "base/compat.h"
#include "live/subscription/binding.h"

/* The key in LiveTable.bindings for a subscription's value that has this share. */
static uint64
map_key(const Subscription *sub, uint64 share)
{
	return hash_mix(sub->id) ^ share;
}

static Size
binding_size(Size value_size)
{
	return offsetof(Binding, value) + value_size;
}

/*
 * Returns what a binding adds to LiveTable.size, which guard_stats shows.  A value can be bound
 * several times, and each bind counts twice: as an entry in its bucket, and as a bound value.
 */
static int64
weight(const Binding *binding)
{
	return 2 * Max(binding->stacked + binding->binds, 1);
}

/* List the subscription's bindings that have a share: the value's own, and any that collide. */
List *
binding_find_all(const Subscription *sub, uint64 share)
{
	const SharedMap *map = &subscription_table(sub)->bindings;
	List *bindings = NIL;

	AssertLocked();
	for (SharedMapEntry *entry = shared_map_find(map, map_key(sub, share)); entry != NULL;
		 entry = shared_map_find_next(map, entry))
	{
		Binding *binding = shmem_address(entry->value);

		if (binding->member.owner == sub->self)
			bindings = lappend(bindings, binding);
	}
	return bindings;
}

/* Make a binding for a packed value, and index it.  The caller goes on to binding_expect(). */
static Binding *
binding_add(Subscription *sub, uint64 share, const char *value, Size size)
{
	LiveTable *table = subscription_table(sub);
	dsa_pointer pointer;
	Binding *binding;

	subscription_require_growth(sub, binding_size(size) + shared_map_growth(&table->bindings, 1) +
										 shared_map_growth(&table->guards.buckets, 1));
	shared_map_reserve(&table->bindings, 1);
	guard_index_reserve(&table->guards, 1);

	pointer = shmem_alloc0(ACCOUNT_SUBSCRIPTIONS, binding_size(size));
	binding = shmem_address(pointer);
	binding->self = pointer;
	binding->value_size = size;
	memcpy(binding->value, value, size);

	guard_index_insert(&table->guards, pointer, sub->bound_base + share, sub->self);
	shared_map_insert(&table->bindings, map_key(sub, share), pointer);
	shared_list_push_tail(&sub->bindings, pointer);
	table->size += weight(binding);
	subscription_count_bytes(sub, binding_size(size), 1);
	return binding;
}

/*
 * Return the binding of a packed value.  If there is none, make one if "make" is set, and otherwise
 * return NULL.  Making one raises an error if the channel's owner has no room for it.
 */
Binding *
binding_find(Subscription *sub, uint64 share, StringInfo packed, bool make)
{
	AssertLockedExclusively();
	foreach_ptr(Binding, known, binding_find_all(sub, share))
		if (known->value_size == packed->len &&
			memcmp(known->value, packed->data, packed->len) == 0)
			return known;
	return make ? binding_add(sub, share, packed->data, packed->len) : NULL;
}

/* Copy a binding to local memory, so that its value can be used without the lock. */
Binding *
binding_copy(const Binding *binding)
{
	Size size = binding_size(binding->value_size);

	return memcpy(palloc(size), binding, size);
}

/* Take a binding out of the guard index and of its subscription, and free it. */
static void
binding_free(Subscription *sub, Binding *binding)
{
	LiveTable *table = subscription_table(sub);
	Size size = binding_size(binding->value_size);

	table->size -= weight(binding);
	subscription_count_bytes(sub, size, -1);
	shared_list_delete(&sub->bindings, binding->self);
	shared_map_delete(&table->bindings, map_key(sub, binding->member.key - sub->bound_base),
					  binding->self);
	guard_index_remove(&table->guards, binding->self);
	shmem_free(ACCOUNT_SUBSCRIPTIONS, binding->self, size);
}

/* Free a binding unless it is bound, the filter accepts it, or a command or a cut is to come. */
static void
free_if_unused(Subscription *sub, Binding *binding)
{
	if (binding->stacked == 0 && binding->binds == 0 && binding->unbinds == 0 &&
		!binding->accepted && !binding->changed)
		binding_free(sub, binding);
}

/*
 * Add "undecoded" to the pending binds or unbinds, as the sign of "delta" chooses, and "stacked" to
 * the decoded balance, which never falls below zero.
 */
static void
recount(Subscription *sub, Binding *binding, int delta, int undecoded, int stacked)
{
	int64 before = weight(binding);

	AssertLockedExclusively();
	*(delta > 0 ? &binding->binds : &binding->unbinds) += undecoded;
	binding->stacked = Max(binding->stacked + stacked, 0);
	subscription_table(sub)->size += weight(binding) - before;
}

/* Count a bind or unbind that is yet to be decoded.  That keeps the binding allocated. */
void
binding_expect(Subscription *sub, Binding *binding, int delta)
{
	recount(sub, binding, delta, 1, 0);
}

/* Undo binding_expect() for a transaction that aborts.  This may free the binding. */
void
binding_cancel(Subscription *sub, Binding *binding, int delta)
{
	recount(sub, binding, delta, -1, 0);
	free_if_unused(sub, binding);
}

/*
 * Count a bind or unbind that has committed at this LSN.  Returns true if the set of bound values
 * has changed; the filter goes on accepting the old set until binding_accept_changes().  If the
 * result is false, the binding may have been freed.
 */
bool
binding_apply(Subscription *sub, Binding *binding, int delta, XLogRecPtr lsn)
{
	bool was_bound = binding->stacked > 0;

	recount(sub, binding, delta, -1, delta);
	if (was_bound == (binding->stacked > 0))
	{
		free_if_unused(sub, binding);
		return false;
	}
	if (!binding->changed)
	{
		binding->was_bound = binding->accepted;
		binding->span.after = binding->accepted ? InvalidXLogRecPtr : lsn;
	}
	binding->span.until = was_bound ? lsn : PG_UINT64_MAX;
	binding->changed = true;
	shared_list_delete(&sub->bindings, binding->self);
	shared_list_push_head(&sub->bindings, binding->self);
	return true;
}

/* Make the filter accept exactly the values that are bound, and free the bindings left unused. */
void
binding_accept_changes(Subscription *sub)
{
	AssertLockedExclusively();
	shared_list_foreach(pointer, &sub->bindings)
	{
		Binding *binding = shmem_address(pointer);

		if (!binding->changed)
			break;
		binding->changed = false;
		binding->accepted = binding->stacked > 0;
		free_if_unused(sub, binding);
	}
}

/* Note which values are bound at a stale filter's cut.  Returns false if none has changed. */
bool
binding_note_cut(Subscription *sub)
{
	bool any = false;

	AssertLockedExclusively();
	shared_list_foreach(pointer, &sub->bindings)
	{
		Binding *binding = shmem_address(pointer);

		if (!binding->changed)
			break;
		binding->was_bound = binding->stacked > 0;
		any = true;
	}
	return any;
}

/*
 * Make the filter accept the values that binding_note_cut() found.  If some have been bound or
 * unbound since, the changes stay marked for the next cut.
 */
void
binding_accept_cut(Subscription *sub)
{
	bool is_current = true;

	AssertLockedExclusively();
	shared_list_foreach(pointer, &sub->bindings)
	{
		Binding *binding = shmem_address(pointer);

		if (!binding->changed)
			break;
		binding->accepted = binding->was_bound;
		is_current &= binding->accepted == (binding->stacked > 0);
	}
	if (is_current)
		binding_accept_changes(sub);
}

/* Free all the bindings of a subscription that is being removed. */
void
binding_free_all(Subscription *sub)
{
	shared_list_foreach(pointer, &sub->bindings)
		binding_free(sub, shmem_address(pointer));
}

/* Make room in the guard index for binding_move_all().  This takes Database.lock. */
void
binding_reserve_move(const Subscription *sub, const Subscription *successor)
{
	if (successor->bound_base == sub->bound_base)
		return;
	LWLockAcquire(&database->lock, LW_EXCLUSIVE);
	guard_index_reserve(&subscription_table(sub)->guards, (int) sub->bindings.count);
	LWLockRelease(&database->lock);
}

/* Hand all the bindings over to a successor, whose guard may give them other keys. */
void
binding_move_all(Subscription *sub, Subscription *successor)
{
	GuardIndex *index = &subscription_table(sub)->guards;
	uint64 shift = successor->bound_base - sub->bound_base;

	successor->bindings = sub->bindings;
	shared_list_init(&sub->bindings, offsetof(Binding, link));
	shared_list_foreach(pointer, &successor->bindings)
	{
		Binding *binding = shmem_address(pointer);
		uint64 key = binding->member.key + shift;

		binding->member.owner = successor->self;
		if (shift == 0)
			continue;
		guard_index_remove(index, pointer);
		guard_index_insert(index, pointer, key, successor->self);
	}
}
