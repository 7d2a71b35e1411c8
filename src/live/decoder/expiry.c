/*
 * expiry.c
 *	  The decoder's calendar of subscriptions that have an expires_at.
 */
#include "postgres.h"

#include "lib/rbtree.h"
#include "utils/memutils.h"

#include "live/decoder/expiry.h"

typedef struct Expiry
{
	RBTNode node;
	Subscription *sub;
} Expiry;

static RBTree *calendar;
static TimestampTz next = DT_NOEND; /* asked for at every commit */

static int
compare(const RBTNode *x, const RBTNode *y, void *arg)
{
	const Subscription *a = ((const Expiry *) x)->sub;
	const Subscription *b = ((const Expiry *) y)->sub;

	if (a->expires_at != b->expires_at)
		return a->expires_at < b->expires_at ? -1 : 1;
	return event_compare_ids(&a->id, &b->id);
}

static void
combine(RBTNode *existing, const RBTNode *added, void *arg)
{
	elog(ERROR, "subscription is on the calendar twice");
}

static RBTNode *
allocate(void *arg)
{
	return MemoryContextAlloc(TopMemoryContext, sizeof(Expiry));
}

static void
release(RBTNode *node, void *arg)
{
	pfree(node);
}

static Subscription *
first(void)
{
	Expiry *entry = (Expiry *) rbt_leftmost(calendar);

	return entry != NULL ? entry->sub : NULL;
}

void
expiry_remember(Subscription *sub)
{
	Expiry entry = {.sub = sub};
	bool is_new;

	if (TIMESTAMP_IS_NOEND(sub->expires_at))
		return;
	if (calendar == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		calendar = rbt_create(sizeof(Expiry), compare, combine, allocate, release, NULL);
		MemoryContextSwitchTo(caller);
	}
	(void) rbt_insert(calendar, &entry.node, &is_new);
	next = Min(next, sub->expires_at);
}

void
expiry_forget(Subscription *sub)
{
	Expiry entry = {.sub = sub};
	RBTNode *node;

	if (TIMESTAMP_IS_NOEND(sub->expires_at) || calendar == NULL ||
		(node = rbt_find(calendar, &entry.node)) == NULL)
		return;
	rbt_delete(calendar, node);
	sub = first();
	next = sub != NULL ? sub->expires_at : DT_NOEND;
}

TimestampTz
expiry_next(void)
{
	return next;
}

List *
expiry_take(TimestampTz time)
{
	List *expired = NIL;

	while (next <= time)
	{
		expired = lappend(expired, first());
		expiry_forget(llast(expired));
	}
	return expired;
}
