/*
 * order_map.c
 *	  Positions for values that can only be compared.
 *
 * A ladder is a treap: a search tree by label, and a heap by a hash of each rung's serial.
 * Where a label is an upper limit, zero stands for 2^64.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "base/pack.h"
#include "live/index/order_map.h"
#include "shmem/database.h"

#define MAX_RUNG_BYTES 1024

typedef struct Rung
{
	dsa_pointer children[2];
	RungName name;
	uint64 refcount;
	uint32 streak; /* see choose_label() */
	uint16 size;   /* of the packed value */
	bool turns[2]; /* did it go above its newer neighbour, and did that above its own? */
	PackHeader value[FLEXIBLE_ARRAY_MEMBER];
} Rung;

typedef union RungCopy
{
	Rung rung;
	char bytes[sizeof(Rung) + MAX_RUNG_BYTES];
} RungCopy;

static uint64
order_map_id(const ShapePart *part)
{
	return (uint64) part->type << 32 | part->collation;
}

static Size
rung_size(Size value_size)
{
	return offsetof(Rung, value) + value_size;
}

static uint64
priority(const Rung *rung)
{
	return hash_mix(rung->name.serial);
}

/* The rung nearest the root whose label is strictly between these, or NULL. */
static Rung *
find_between(const OrderMaps *order_maps, uint64 id, uint64 below, uint64 above)
{
	Rung *rung = shmem_address(shared_map_get(&order_maps->roots, id));

	while (rung != NULL && (rung->name.label <= below || rung->name.label > above - 1))
		rung = shmem_address(rung->children[rung->name.label <= below]);
	return rung;
}

static Rung *
find_label(const OrderMaps *order_maps, uint64 id, uint64 label)
{
	return label != 0 ? find_between(order_maps, id, label - 1, label + 1) : NULL;
}

static Rung *
find_name(const OrderMaps *order_maps, uint64 id, RungName name)
{
	Rung *rung = find_label(order_maps, id, name.label);

	return rung != NULL && rung->name.serial == name.serial ? rung : NULL;
}

static void
link_rung(dsa_pointer *link, dsa_pointer pointer)
{
	Rung *rung = shmem_address(pointer);
	dsa_pointer *sides[2] = {&rung->children[0], &rung->children[1]};
	dsa_pointer rest;
	Rung *other;

	while ((other = shmem_address(*link)) != NULL && priority(other) > priority(rung))
		link = &other->children[rung->name.label > other->name.label];

	/* What was in its place is divided between its two sides. */
	for (rest = *link, *link = pointer; (other = shmem_address(rest)) != NULL;)
	{
		int side = other->name.label > rung->name.label;

		*sides[side] = rest;
		sides[side] = &other->children[!side];
		rest = *sides[side];
	}
	*sides[0] = *sides[1] = InvalidDsaPointer;
}

static dsa_pointer
unlink_rung(dsa_pointer *link, const Rung *rung)
{
	dsa_pointer sides[2] = {rung->children[0], rung->children[1]};
	dsa_pointer pointer;
	Rung *other;

	while ((other = shmem_address(*link)) != rung)
		link = &other->children[rung->name.label > other->name.label];
	pointer = *link;

	while (DsaPointerIsValid(sides[0]) && DsaPointerIsValid(sides[1]))
	{
		int side = priority(shmem_address(sides[1])) > priority(shmem_address(sides[0]));

		*link = sides[side];
		link = &((Rung *) shmem_address(*link))->children[!side];
		sides[side] = *link;
	}
	*link = DsaPointerIsValid(sides[0]) ? sides[0] : sides[1];
	return pointer;
}

static void
count_rung(OrderMaps *order_maps, uint64 id, uint64 label, int delta)
{
	Rung *rung = find_label(order_maps, id, label);
	SharedMapEntry *entry;
	dsa_pointer root;
	dsa_pointer pointer;

	if (rung == NULL || (rung->refcount += delta) > 0)
		return;
	entry = shared_map_find(&order_maps->roots, id);
	root = entry->value;
	pointer = unlink_rung(&root, rung);
	if (DsaPointerIsValid(root))
		entry->value = root;
	else
		shared_map_delete(&order_maps->roots, id, pointer);
	order_maps->bytes -= shmem_footprint(rung_size(rung->size));
	shmem_free(ACCOUNT_SUBSCRIPTIONS, pointer, rung_size(rung->size));
}

/*
 * Halving the gap suits values that come in no order, but would be over after 63 that are
 * sorted or nested.  Those turn to the same side of their newer neighbour as the value two
 * before did.  The longer that has held, the more of the gap is left on the side where the next
 * is due, so that a run of n values uses up only log n bits.  False if the gap is full.
 */
static bool
choose_label(Rung *rung, const Rung *below, const Rung *above)
{
	uint64 from = below != NULL ? below->name.label : 0;
	uint64 to = above != NULL ? above->name.label : PG_UINT64_MAX - 1;
	bool upwards = above == NULL || (below != NULL && below->name.serial > above->name.serial);
	const Rung *newer = upwards ? below : above;
	uint64 step;

	rung->turns[0] = upwards;
	rung->turns[1] = newer != NULL && newer->turns[0];
	rung->streak = newer != NULL && newer->turns[1] == upwards ? newer->streak + 1 : 0;
	step = 2 * Max((to - from) / 2 / ((uint64) rung->streak + 2), 1);
	rung->name = (RungName){rung->turns[1] ? from + step : to - step, shmem_next_serial()};
	return to - from > 2;
}

/* The label of a new rung between two neighbours, or zero if it cannot have one. */
static uint64
add_rung(OrderMaps *order_maps, const Endpoint *endpoint, const Rung *below, const Rung *above)
{
	uint64 id = order_map_id(endpoint->part);
	Rung head = {.size = endpoint->packed.len};
	SharedMapEntry *entry;
	dsa_pointer pointer;
	dsa_pointer root;
	Rung *rung;

	if (endpoint->packed.len > MAX_RUNG_BYTES || !choose_label(&head, below, above))
		return 0;
	shared_map_reserve(&order_maps->roots, 1);
	pointer = shmem_alloc(ACCOUNT_SUBSCRIPTIONS, rung_size(head.size));
	order_maps->bytes += shmem_footprint(rung_size(head.size));
	rung = shmem_address(pointer);
	*rung = head;
	memcpy(rung->value, endpoint->packed.data, head.size);

	if ((entry = shared_map_find(&order_maps->roots, id)) == NULL)
		shared_map_insert(&order_maps->roots, id, pointer);
	else
	{
		root = entry->value;
		link_rung(&root, pointer);
		entry->value = root;
	}
	return head.name.label;
}

void
order_map_find_comparator(const ShapePart *part, FmgrInfo *compare)
{
	fmgr_info(lookup_type_cache(part->type, TYPECACHE_CMP_PROC)->cmp_proc, compare);
}

static FmgrInfo *
cached_comparator(const ShapePart *part)
{
	return &lookup_type_cache(part->type, TYPECACHE_CMP_PROC_FINFO)->cmp_proc_finfo;
}

int
order_map_compare(const Endpoint *a, const Endpoint *b)
{
	if (order_map_id(a->part) != order_map_id(b->part))
		return order_map_id(a->part) < order_map_id(b->part) ? -1 : 1;
	CHECK_FOR_INTERRUPTS();
	return DatumGetInt32(
		FunctionCall2Coll(cached_comparator(a->part), a->part->collation, a->value, b->value));
}

static bool
copy_between(OrderMapFinder find, Oid relid, const Endpoint *endpoint, RungCopy *copy)
{
	const OrderMaps *order_maps;
	const Rung *rung = NULL;

	LWLockAcquire(&database->lock, LW_SHARED);
	if ((order_maps = find(relid)) != NULL)
		rung = find_between(order_maps, order_map_id(endpoint->part), endpoint->below.label,
							endpoint->above.label);
	if (rung != NULL)
		memcpy(copy->bytes, rung, rung_size(rung->size));
	LWLockRelease(&database->lock);
	return rung != NULL;
}

static void
search(OrderMapFinder find, Oid relid, Endpoint *endpoint, FmgrInfo *compare)
{
	RungCopy copy;

	while (!endpoint->found && copy_between(find, relid, endpoint, &copy))
	{
		const char *packed = (const char *) copy.rung.value;
		int order = DatumGetInt32(FunctionCall2Coll(compare, endpoint->part->collation,
													endpoint->value, pack_next(&packed)));

		*(order < 0 ? &endpoint->above : &endpoint->below) = copy.rung.name;
		endpoint->found = order == 0;
		CHECK_FOR_INTERRUPTS();
	}
}

uint64
order_map_position(OrderMapFinder find, Oid relid, const ShapePart *part, FmgrInfo *compare,
				   Datum value)
{
	Endpoint place = {part, value};

	search(find, relid, &place, compare);
	return place.below.label + !place.found;
}

static int
compare_cells(const ListCell *a, const ListCell *b)
{
	return order_map_compare(lfirst(a), lfirst(b));
}

void
order_map_locate(OrderMapFinder find, Oid relid, List *endpoints)
{
	const Endpoint *previous = NULL;
	ListCell *cell;

	list_sort(endpoints, compare_cells);
	foreach(cell, endpoints)
	{
		Endpoint *endpoint = lfirst(cell);
		TypeCacheEntry *type = lookup_type_cache(endpoint->part->type, 0);

		endpoint->repeats = previous != NULL && order_map_compare(previous, endpoint) == 0;
		previous = endpoint;
		if (endpoint->repeats)
			continue;
		search(find, relid, endpoint, cached_comparator(endpoint->part));
		initStringInfo(&endpoint->packed);
		pack_datum(&endpoint->packed, endpoint->value, type->typlen, type->typbyval);
	}
}

/* "previous" is the endpoint before it in the same ladder, or NULL. */
static Span
place(OrderMaps *order_maps, const Endpoint *endpoint, const Endpoint *previous)
{
	uint64 id = order_map_id(endpoint->part);
	const Rung *below = find_name(order_maps, id, endpoint->below);
	const Rung *above = find_name(order_maps, id, endpoint->above);
	Span gap = {below != NULL ? below->name.label : 0, above != NULL ? above->name.label : 0};
	uint64 label;

	if (endpoint->found && below != NULL)
		return (Span){gap.low, gap.low};
	if (previous != NULL && previous->floor > gap.low)
		below = find_label(order_maps, id, gap.low = previous->floor);
	if (find_between(order_maps, id, gap.low, gap.high) != NULL ||
		(label = add_rung(order_maps, endpoint, below, above)) == 0)
		return gap;
	return (Span){label, label};
}

static void
count_endpoint(OrderMaps *order_maps, const Endpoint *endpoint, int delta)
{
	count_rung(order_maps, order_map_id(endpoint->part), endpoint->floor, delta);
	count_rung(order_maps, order_map_id(endpoint->part), endpoint->ceiling, delta);
}

void
order_map_hold(OrderMaps *order_maps, List *endpoints)
{
	const Endpoint *previous = NULL;
	ListCell *cell;

	foreach(cell, endpoints)
	{
		Endpoint *endpoint = lfirst(cell);
		Span labels;

		if (previous != NULL && order_map_id(previous->part) != order_map_id(endpoint->part))
			previous = NULL;
		labels = previous != NULL && endpoint->repeats ? (Span){previous->floor, previous->ceiling}
													   : place(order_maps, endpoint, previous);
		endpoint->floor = labels.low;
		endpoint->ceiling = labels.high;
		count_endpoint(order_maps, endpoint, 1);
		previous = endpoint;
	}
}

void
order_map_let_go(OrderMaps *order_maps, List *endpoints)
{
	ListCell *cell;

	foreach(cell, endpoints)
	{
		Endpoint *endpoint = lfirst(cell);

		count_endpoint(order_maps, endpoint, -1);
		endpoint->floor = endpoint->ceiling = 0;
	}
}

static bool
has_rung(const Endpoint *endpoint)
{
	return endpoint->floor != 0 && endpoint->floor == endpoint->ceiling;
}

Span
order_map_span(const Endpoint *low, bool low_strict, const Endpoint *high, bool high_strict)
{
	return (Span){low == NULL ? 0 : low->floor + (low_strict || !has_rung(low)),
				  high == NULL ? PG_UINT64_MAX : high->ceiling - (high_strict || !has_rung(high))};
}

/* An odd end lies just inside the rung that it was made from. */
void
order_map_count_span(OrderMaps *order_maps, const ShapePart *part, Span span, int delta)
{
	count_rung(order_maps, order_map_id(part), span.low - span.low % 2, delta);
	count_rung(order_maps, order_map_id(part), span.high + span.high % 2, delta);
}

Size
order_map_bytes(const OrderMaps *order_maps)
{
	return order_maps->bytes + shared_map_bytes(&order_maps->roots);
}

Size
order_map_growth(const OrderMaps *order_maps, List *endpoints)
{
	Size bytes = endpoints != NIL ? shared_map_growth(&order_maps->roots, 1) : 0;
	ListCell *cell;

	foreach(cell, endpoints)
		bytes += shmem_footprint(
			rung_size(Min(((Endpoint *) lfirst(cell))->packed.len, MAX_RUNG_BYTES)));
	return bytes;
}
