/*
 * load_plan.c
 *	  The list of queries that the decoder gives a reader to run as of a cut.
 */
#include "postgres.h"

#include "live/load/load_plan.h"

/*
 * An item begins with this header.  The ids, the template, the constants, and the entering, the
 * leaving and the held values follow, and then a BoundSpan for each held value.
 */
typedef struct ItemHeader
{
	uint64 digest;
	uint32 nids;
	uint32 template_size; /* zero if the item shares the template of the item before */
	uint32 constants_size;
	uint32 nentering;
	uint32 nleaving;
	uint32 nheld;
} ItemHeader;

/*
 * Order subscriptions by table, template and constants.  Returns zero if one query serves both,
 * which is never so for two that have bind_on.
 */
static int
compare_queries(const Subscription *a, const Subscription *b)
{
	const Template *template = subscription_template(a);

	if (template->relid != subscription_template(b)->relid)
		return template->relid < subscription_template(b)->relid ? -1 : 1;
	if (a->template != b->template)
		return a->template <b->template ? -1 : 1;
	if (template->bind_on != 0)
		return event_compare_ids(&a->id, &b->id);
	if (a->constants_size != b->constants_size)
		return a->constants_size < b->constants_size ? -1 : 1;
	return memcmp(subscription_constants(a), subscription_constants(b), a->constants_size);
}

/* The order of a plan: by query, and then by id. */
static int
compare_subscriptions(const ListCell *x, const ListCell *y)
{
	const Subscription *a = lfirst(x);
	const Subscription *b = lfirst(y);
	int result = compare_queries(a, b);

	return result != 0 ? result : event_compare_ids(&a->id, &b->id);
}

/*
 * Append the values whose rows must be added, if "bound", or else those whose rows must be removed.
 * Returns their number.
 *
 * A live or stale subscription goes by the values that it accepts, so only its changed bindings
 * count; they come first in its list.  Any other subscription has no rows yet, and needs those of
 * every bound value.
 */
static uint32
write_values(StringInfo out, const Subscription *sub, bool bound)
{
	bool holds_rows = sub->state == SUBSCRIPTION_LIVE || sub->state == SUBSCRIPTION_STALE;
	uint32 count = 0;

	shared_list_foreach(pointer, &sub->bindings)
	{
		Binding *binding = shmem_address(pointer);
		bool wanted = binding->stacked > 0;

		if (holds_rows && !binding->changed)
			break;
		if (wanted != bound || (holds_rows && binding->accepted) == bound)
			continue;
		appendBinaryStringInfo(out, (const char *) binding->value, binding->value_size);
		count++;
	}
	return count;
}

/* Append LoadItem.held and LoadItem.spans, and return the number of values. */
static uint32
write_held_values(StringInfo out, const Subscription *sub)
{
	bool is_feed = !subscription_template(sub)->initial;
	StringInfo spans = makeStringInfo();

	shared_list_foreach(pointer, &sub->bindings)
	{
		Binding *binding = shmem_address(pointer);
		bool has_span = is_feed && binding->changed;
		BoundSpan span = has_span ? binding->span : ALWAYS_BOUND;

		if (!binding->accepted && !has_span)
			continue;
		appendBinaryStringInfo(out, (const char *) binding->value, binding->value_size);
		appendBinaryStringInfo(spans, (const char *) &span, sizeof(span));
	}
	appendBinaryStringInfo(out, spans->data, spans->len);
	return spans->len / sizeof(BoundSpan);
}

/*
 * Write the plan for these subscriptions to shared memory.  The list is sorted in place.  The
 * decoder calls this at the cut, with Database.lock held, before it makes the subscriptions live.
 *
 * digest_of() returns the template_digest() that the decoder has for a subscription's template.
 */
SharedBytes
load_plan_write(List *subs, uint64 (*digest_of)(const Subscription *sub))
{
	StringInfoData out;
	dsa_pointer last_template = InvalidDsaPointer;

	AssertDecoder();
	AssertLocked();
	list_sort(subs, compare_subscriptions);
	initStringInfo(&out);
	for (int next = 0; next < list_length(subs);)
	{
		const Subscription *sub = list_nth(subs, next);
		const Template *template = subscription_template(sub);
		int start = out.len;
		ItemHeader header = {0};

		appendStringInfoSpaces(&out, MAXALIGN(sizeof(header)));
		for (; next < list_length(subs) && compare_queries(sub, list_nth(subs, next)) == 0; next++)
		{
			appendBinaryStringInfo(&out, (char *) &((Subscription *) list_nth(subs, next))->id,
								   sizeof(int64));
			header.nids++;
		}
		header.digest = digest_of(sub);
		header.template_size = sub->template != last_template ? template->size : 0;
		header.constants_size = sub->constants_size;
		appendBinaryStringInfo(&out, (const char *) template, header.template_size);
		appendBinaryStringInfo(&out, subscription_constants(sub), sub->constants_size);
		header.nentering = write_values(&out, sub, true);
		header.nleaving = write_values(&out, sub, false);
		if (sub->state == SUBSCRIPTION_STALE && template->bind_on != 0)
			header.nheld = write_held_values(&out, sub);
		memcpy(out.data + start, &header, sizeof(header));
		last_template = sub->template;
	}
	return shmem_copy_bytes(out.data, out.len);
}

/* Return the list of packed values at the cursor, and move the cursor past it. */
static ValueList
read_values(const char **cursor, int count)
{
	ValueList list = {*cursor, count};

	for (int i = 0; i < count; i++)
		(void) pack_next(cursor);
	return list;
}

/*
 * Return a plan's LoadItems, with those of each table together.  They point into the plan, and are
 * valid until channel_clear_load() frees it.
 */
List *
load_plan_read(SharedBytes plan)
{
	const char *cursor = shmem_address(plan.data);
	const char *end = cursor + plan.size;
	const Template *template = NULL;
	List *items = NIL;

	while (cursor < end)
	{
		const ItemHeader *header = (const ItemHeader *) cursor;
		LoadItem *item = palloc(sizeof(LoadItem));

		cursor += MAXALIGN(sizeof(ItemHeader));
		item->digest = header->digest;
		item->nids = header->nids;
		item->ids = (int64 *) cursor;
		cursor += header->nids * sizeof(int64);
		if (header->template_size > 0)
			template = (const Template *) cursor;
		item->template = template;
		item->constants = cursor + header->template_size;
		item->constants_size = header->constants_size;
		cursor = item->constants + header->constants_size;
		item->entering = read_values(&cursor, header->nentering);
		item->leaving = read_values(&cursor, header->nleaving);
		item->held = read_values(&cursor, header->nheld);
		item->spans = (const BoundSpan *) cursor;
		cursor += header->nheld * sizeof(BoundSpan);
		items = lappend(items, item);
	}
	return items;
}
