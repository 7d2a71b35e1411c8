/*
 * expiry.c
 *	  The decoder's subscriptions that have an expires_at, in the order in which they expire.
 */
#include "postgres.h"

#include "lib/rbtree.h"
#include "utils/memutils.h"

#include "live/decoder/expiry.h"

/* A node of the tree. */
typedef struct Expiry
{
	RBTNode node;
	Subscription *sub;
} Expiry;

static RBTree *tree;
static TimestampTz earliest = DT_NOEND; /* cached, since it is read at every commit */

/* Order by time, and then by id.  So a subscription must leave the tree before its id changes. */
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
	elog(ERROR, "subscription is in the expiry tree twice");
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
first_to_expire(void)
{
	Expiry *entry = (Expiry *) rbt_leftmost(tree);

	return entry != NULL ? entry->sub : NULL;
}

/* Add a subscription to the tree, unless it never expires. */
void
expiry_remember(Subscription *sub)
{
	Expiry entry = {.sub = sub};
	bool is_new;

	AssertDecoder();
	if (TIMESTAMP_IS_NOEND(sub->expires_at))
		return;
	if (tree == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		tree = rbt_create(sizeof(Expiry), compare, combine, allocate, release, NULL);
		MemoryContextSwitchTo(caller);
	}
	(void) rbt_insert(tree, &entry.node, &is_new);
	earliest = Min(earliest, sub->expires_at);
}

/* Take a subscription out of the tree, if it is there. */
void
expiry_forget(Subscription *sub)
{
	Expiry entry = {.sub = sub};
	RBTNode *node;

	if (TIMESTAMP_IS_NOEND(sub->expires_at) || tree == NULL ||
		(node = rbt_find(tree, &entry.node)) == NULL)
		return;
	rbt_delete(tree, node);
	sub = first_to_expire();
	earliest = sub != NULL ? sub->expires_at : DT_NOEND;
}

/* Return the earliest expires_at, or DT_NOEND. */
TimestampTz
expiry_next(void)
{
	return earliest;
}

/* Take the subscriptions that have expired by this time out of the tree, and return them. */
List *
expiry_take(TimestampTz time)
{
	List *expired = NIL;

	while (earliest <= time)
	{
		expired = lappend(expired, first_to_expire());
		expiry_forget(llast(expired));
	}
	return expired;
}
