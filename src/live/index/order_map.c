/*
 * order_map.c
 *	  Order maps: 64-bit positions for values that can only be compared.
 *
 * An order map is a treap: a search tree by label, and a heap by a hash of each entry's serial
 * number.  Where a label is an upper limit, zero stands for 2^64.  order_map.h says which functions
 * need the lock.
 */
#include "postgres.h"

#include "utils/typcache.h"

#include "base/compat.h"
#include "base/pack.h"
#include "live/index/order_map.h"
#include "shmem/database.h"

/* A larger value gets no entry. */
#define MAX_VALUE_BYTES 1024

/* One value of an order map, in shared memory. */
typedef struct Entry
{
	dsa_pointer children[2]; /* with lesser and with greater labels */
	OrderMapEntryId id;
	uint64 refcount; /* of the spans and the held endpoints that use it */
	uint32 streak;	 /* this and "turns" are for choose_label() */
	uint16 size;	 /* of the packed value */

	/*
	 * turns[0] is true if this entry was put above the newer of its two neighbours.  turns[1] is a
	 * copy of that neighbour's turns[0].
	 */
	bool turns[2];
	PackHeader value[FLEXIBLE_ARRAY_MEMBER];
} Entry;

/* Room for a local copy of any entry. */
typedef union EntryCopy
{
	Entry entry;
	char bytes[sizeof(Entry) + MAX_VALUE_BYTES];
} EntryCopy;

/* Return the key in OrderMaps.roots of the map that a part uses. */
static uint64
order_map_id(const ShapePart *part)
{
	return (uint64) part->type << 32 | part->collation;
}

static Size
entry_size(Size value_size)
{
	return offsetof(Entry, value) + value_size;
}

static uint64
priority(const Entry *entry)
{
	return hash_mix(entry->id.serial);
}

/* Return the entry nearest the root whose label is strictly between these two, or NULL. */
static Entry *
find_between(const OrderMaps *order_maps, uint64 map_id, uint64 below, uint64 above)
{
	Entry *entry = shmem_address(shared_map_get(&order_maps->roots, map_id));

	while (entry != NULL && (entry->id.label <= below || entry->id.label > above - 1))
		entry = shmem_address(entry->children[entry->id.label <= below]);
	return entry;
}

static Entry *
find_label(const OrderMaps *order_maps, uint64 map_id, uint64 label)
{
	return label != 0 ? find_between(order_maps, map_id, label - 1, label + 1) : NULL;
}

/* Return the entry that a search saw, or NULL if it has been removed since. */
static Entry *
find_same_entry(const OrderMaps *order_maps, uint64 map_id, OrderMapEntryId id)
{
	Entry *entry = find_label(order_maps, map_id, id.label);

	return entry != NULL && entry->id.serial == id.serial ? entry : NULL;
}

/* Insert an entry into the treap whose root is *link. */
static void
link_entry(dsa_pointer *link, dsa_pointer pointer)
{
	Entry *entry = shmem_address(pointer);
	dsa_pointer *sides[2] = {&entry->children[0], &entry->children[1]};
	dsa_pointer rest;
	Entry *other;

	while ((other = shmem_address(*link)) != NULL && priority(other) > priority(entry))
		link = &other->children[entry->id.label > other->id.label];

	/* Split the subtree that was here into the new entry's two children. */
	for (rest = *link, *link = pointer; (other = shmem_address(rest)) != NULL;)
	{
		int side = other->id.label > entry->id.label;

		*sides[side] = rest;
		sides[side] = &other->children[!side];
		rest = *sides[side];
	}
	*sides[0] = *sides[1] = InvalidDsaPointer;
}

/* Take an entry out of the treap whose root is *link, and return its dsa_pointer. */
static dsa_pointer
unlink_entry(dsa_pointer *link, const Entry *entry)
{
	dsa_pointer sides[2] = {entry->children[0], entry->children[1]};
	dsa_pointer pointer;
	Entry *other;

	while ((other = shmem_address(*link)) != entry)
		link = &other->children[entry->id.label > other->id.label];
	pointer = *link;

	while (DsaPointerIsValid(sides[0]) && DsaPointerIsValid(sides[1]))
	{
		int side = priority(shmem_address(sides[1])) > priority(shmem_address(sides[0]));

		*link = sides[side];
		link = &((Entry *) shmem_address(*link))->children[!side];
		sides[side] = *link;
	}
	*link = DsaPointerIsValid(sides[0]) ? sides[0] : sides[1];
	return pointer;
}

/*
 * Add "delta" to the reference count of the entry with this label, if there is one, and free the
 * entry at zero.
 */
static void
count_entry(OrderMaps *order_maps, uint64 map_id, uint64 label, int delta)
{
	Entry *entry = find_label(order_maps, map_id, label);
	SharedMapEntry *root_slot;
	dsa_pointer root;
	dsa_pointer pointer;

	if (entry == NULL || (entry->refcount += delta) > 0)
		return;
	root_slot = shared_map_find(&order_maps->roots, map_id);
	root = root_slot->value;
	pointer = unlink_entry(&root, entry);
	if (DsaPointerIsValid(root))
		root_slot->value = root;
	else
		shared_map_delete(&order_maps->roots, map_id, pointer);
	order_maps->bytes -= shmem_footprint(entry_size(entry->size));
	shmem_free(ACCOUNT_SUBSCRIPTIONS, pointer, entry_size(entry->size));
}

/*
 * Give a new entry a label between those of its neighbours, either of which may be NULL.  Returns
 * false if no label is free there.
 *
 * Halving the gap suits values that come in no order, but would run out after 63 values that are
 * sorted, or that close in from both sides.  In such a run, each value goes to the same side of its
 * newer neighbour as the value two before it did.  The longer that pattern has held (the streak),
 * the more of the gap is left on the side where the next value is expected, so that a run of n
 * values uses up only log n bits.
 */
static bool
choose_label(Entry *entry, const Entry *below, const Entry *above)
{
	uint64 from = below != NULL ? below->id.label : 0;
	uint64 to = above != NULL ? above->id.label : PG_UINT64_MAX - 1;
	bool upwards = above == NULL || (below != NULL && below->id.serial > above->id.serial);
	const Entry *newer = upwards ? below : above;
	uint64 step;

	entry->turns[0] = upwards;
	entry->turns[1] = newer != NULL && newer->turns[0];
	entry->streak = newer != NULL && newer->turns[1] == upwards ? newer->streak + 1 : 0;
	step = 2 * Max((to - from) / 2 / ((uint64) entry->streak + 2), 1);
	entry->id = (OrderMapEntryId){entry->turns[1] ? from + step : to - step, shmem_next_serial()};
	return to - from > 2;
}

/*
 * Add an entry for an endpoint between two neighbours, with no references yet.  Returns its label,
 * or zero if the value is too large or the gap is full.
 */
static uint64
add_entry(OrderMaps *order_maps, const Endpoint *endpoint, const Entry *below, const Entry *above)
{
	uint64 map_id = order_map_id(endpoint->part);
	Entry head = {.size = endpoint->packed.len};
	SharedMapEntry *root_slot;
	dsa_pointer pointer;
	dsa_pointer root;
	Entry *entry;

	if (endpoint->packed.len > MAX_VALUE_BYTES || !choose_label(&head, below, above))
		return 0;
	shared_map_reserve(&order_maps->roots, 1);
	pointer = shmem_alloc(ACCOUNT_SUBSCRIPTIONS, entry_size(head.size));
	order_maps->bytes += shmem_footprint(entry_size(head.size));
	entry = shmem_address(pointer);
	*entry = head;
	memcpy(entry->value, endpoint->packed.data, head.size);

	if ((root_slot = shared_map_find(&order_maps->roots, map_id)) == NULL)
		shared_map_insert(&order_maps->roots, map_id, pointer);
	else
	{
		root = root_slot->value;
		link_entry(&root, pointer);
		root_slot->value = root;
	}
	return head.id.label;
}

static FmgrInfo *
cached_comparator(const ShapePart *part)
{
	return &lookup_type_cache(part->type, TYPECACHE_CMP_PROC_FINFO)->cmp_proc_finfo;
}

/* Compare two endpoints, first by their order maps and then by their values. */
int
order_map_compare(const Endpoint *a, const Endpoint *b)
{
	if (order_map_id(a->part) != order_map_id(b->part))
		return order_map_id(a->part) < order_map_id(b->part) ? -1 : 1;
	CHECK_FOR_INTERRUPTS();
	return DatumGetInt32(
		FunctionCall2Coll(cached_comparator(a->part), a->part->collation, a->value, b->value));
}

/* Under the lock, copy an entry between the endpoint's "below" and "above".  False if none is. */
static bool
copy_between(OrderMapFinder find, Oid relid, const Endpoint *endpoint, EntryCopy *copy)
{
	const OrderMaps *order_maps;
	const Entry *entry = NULL;

	LWLockAcquire(&database->lock, LW_SHARED);
	if ((order_maps = find(relid)) != NULL)
		entry = find_between(order_maps, order_map_id(endpoint->part), endpoint->below.label,
							 endpoint->above.label);
	if (entry != NULL)
		memcpy(copy->bytes, entry, entry_size(entry->size));
	LWLockRelease(&database->lock);
	return entry != NULL;
}

/*
 * Narrow the endpoint's "below" and "above" until its value is found or no entry lies between them.
 * The lock is taken for each entry and released for each comparison.
 */
static void
search_map(OrderMapFinder find, Oid relid, Endpoint *endpoint, FmgrInfo *compare)
{
	EntryCopy copy;

	while (!endpoint->found && copy_between(find, relid, endpoint, &copy))
	{
		const char *packed = (const char *) copy.entry.value;
		int order = DatumGetInt32(FunctionCall2Coll(compare, endpoint->part->collation,
													endpoint->value, pack_next(&packed)));

		*(order < 0 ? &endpoint->above : &endpoint->below) = copy.entry.id;
		endpoint->found = order == 0;
		CHECK_FOR_INTERRUPTS();
	}
}

/* Return the position of a row's value.  "compare" is the type's B-tree comparison function. */
uint64
order_map_position(OrderMapFinder find, Oid relid, const ShapePart *part, FmgrInfo *compare,
				   Datum value)
{
	Endpoint place = {part, value};

	search_map(find, relid, &place, compare);
	return place.below.label + !place.found;
}

static int
compare_cells(const ListCell *a, const ListCell *b)
{
	return order_map_compare(lfirst(a), lfirst(b));
}

/* Sort a guard's endpoints, and find where each belongs in its order map, for order_map_hold(). */
void
order_map_locate(OrderMapFinder find, Oid relid, List *endpoints)
{
	const Endpoint *previous = NULL;

	AssertUnlocked();
	list_sort(endpoints, compare_cells);
	foreach_ptr(Endpoint, endpoint, endpoints)
	{
		TypeCacheEntry *type = lookup_type_cache(endpoint->part->type, 0);

		endpoint->repeats = previous != NULL && order_map_compare(previous, endpoint) == 0;
		previous = endpoint;
		if (endpoint->repeats)
			continue;
		search_map(find, relid, endpoint, cached_comparator(endpoint->part));
		initStringInfo(&endpoint->packed);
		pack_datum(&endpoint->packed, endpoint->value, type->typlen, type->typbyval);
	}
}

/*
 * Find or add the entry for a located endpoint, and return its label as both ends of a Span.  If it
 * cannot have an entry, return the labels around it.
 *
 * No values are compared here.  An entry that somebody else has put in the gap since the search may
 * be on either side of this value, so in that case we add no entry.  "previous" is the preceding
 * endpoint in the same map, or NULL; its value is known to be less than this endpoint's.
 */
static Span
place_endpoint(OrderMaps *order_maps, const Endpoint *endpoint, const Endpoint *previous)
{
	uint64 map_id = order_map_id(endpoint->part);
	const Entry *below = find_same_entry(order_maps, map_id, endpoint->below);
	const Entry *above = find_same_entry(order_maps, map_id, endpoint->above);
	Span gap = {below != NULL ? below->id.label : 0, above != NULL ? above->id.label : 0};
	uint64 label;

	if (endpoint->found && below != NULL)
		return (Span){gap.low, gap.low};
	if (previous != NULL && previous->floor > gap.low)
		below = find_label(order_maps, map_id, gap.low = previous->floor);
	if (find_between(order_maps, map_id, gap.low, gap.high) != NULL ||
		(label = add_entry(order_maps, endpoint, below, above)) == 0)
		return gap;
	return (Span){label, label};
}

static void
count_endpoint(OrderMaps *order_maps, const Endpoint *endpoint, int delta)
{
	count_entry(order_maps, order_map_id(endpoint->part), endpoint->floor, delta);
	count_entry(order_maps, order_map_id(endpoint->part), endpoint->ceiling, delta);
}

/*
 * Set the floor and ceiling of each located endpoint, adding entries as needed, and take references
 * to those entries.  Call order_map_release() afterwards, even if this has failed.
 */
void
order_map_hold(OrderMaps *order_maps, List *endpoints)
{
	const Endpoint *previous = NULL;

	foreach_ptr(Endpoint, endpoint, endpoints)
	{
		Span labels;

		if (previous != NULL && order_map_id(previous->part) != order_map_id(endpoint->part))
			previous = NULL;
		labels = previous != NULL && endpoint->repeats
					 ? (Span){previous->floor, previous->ceiling}
					 : place_endpoint(order_maps, endpoint, previous);
		endpoint->floor = labels.low;
		endpoint->ceiling = labels.high;
		count_endpoint(order_maps, endpoint, 1);
		previous = endpoint;
	}
}

/* Drop the references that order_map_hold() took.  Entries that no span uses are freed. */
void
order_map_release(OrderMaps *order_maps, List *endpoints)
{
	foreach_ptr(Endpoint, endpoint, endpoints)
	{
		count_endpoint(order_maps, endpoint, -1);
		endpoint->floor = endpoint->ceiling = 0;
	}
}

static bool
has_entry(const Endpoint *endpoint)
{
	return endpoint->floor != 0 && endpoint->floor == endpoint->ceiling;
}

/* Return the positions between two held endpoints.  NULL stands for an open end. */
Span
order_map_span(const Endpoint *low, bool low_strict, const Endpoint *high, bool high_strict)
{
	return (Span){low == NULL ? 0 : low->floor + (low_strict || !has_entry(low)),
				  high == NULL ? PG_UINT64_MAX : high->ceiling - (high_strict || !has_entry(high))};
}

/*
 * Take (1) or drop (-1) a span's references to the entries at its ends.  Labels are even, so an end
 * that is odd was made from the label just outside the span.
 */
void
order_map_count_span(OrderMaps *order_maps, const ShapePart *part, Span span, int delta)
{
	count_entry(order_maps, order_map_id(part), span.low - span.low % 2, delta);
	count_entry(order_maps, order_map_id(part), span.high + span.high % 2, delta);
}

Size
order_map_bytes(const OrderMaps *order_maps)
{
	return order_maps->bytes + shared_map_bytes(&order_maps->roots);
}

/* Estimate the most shared memory that holding these located endpoints can take. */
Size
order_map_growth(const OrderMaps *order_maps, List *endpoints)
{
	Size bytes = endpoints != NIL ? shared_map_growth(&order_maps->roots, 1) : 0;

	foreach_ptr(Endpoint, endpoint, endpoints)
		bytes += shmem_footprint(entry_size(Min(endpoint->packed.len, MAX_VALUE_BYTES)));
	return bytes;
}
