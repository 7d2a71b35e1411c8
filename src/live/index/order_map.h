/*
 * order_map.h
 *	  Order maps: 64-bit positions for values that can only be compared, such as text and enums.
 *
 * A table has an order map for each such type and collation.  Its entries are the values at which
 * guards' ranges end.  Each entry has an even number, its label, which rises with its value and
 * never changes.  A row's position is the label of its value, or else one more than the label of
 * the entry below.  So a range of any type becomes a Span.
 *
 * Comparing can raise an error or read the catalog, so it is never done under Database.lock.  A
 * search copies one entry at a time, and remembers only the two labels that its value lies between.
 * Entries may come and go meanwhile.  Any two entries that were ever in the map together are in
 * order, so the result is right for every entry that was there throughout the search.
 *
 * A value gets no entry if it is large, or if the gap where it belongs is full or has changed since
 * the search.  Its range then ends at the entries around it, which only widens the range.
 */
#ifndef PUSHIDX_INDEX_ORDER_MAP_H
#define PUSHIDX_INDEX_ORDER_MAP_H

#include "lib/stringinfo.h"

#include "live/index/bound.h"
#include "live/index/part.h"

/* The order maps of one table, in shared memory.  It is empty when zeroed. */
typedef struct OrderMaps
{
	SharedMap roots; /* type and collation -> root entry */
	Size bytes;		 /* shared memory that the entries take */
} OrderMaps;

/* Identifies an entry, even after it has gone and its label has been reused.  Zeroes mean none. */
typedef struct OrderMapEntryId
{
	uint64 label;
	uint64 serial;
} OrderMapEntryId;

/* The value at one end of a range, in local memory, while its guard is being indexed. */
typedef struct Endpoint
{
	const ShapePart *part;
	Datum value;
	bool listed; /* is it in Guard.endpoints yet? */

	/* Set by order_map_locate(). */
	StringInfoData packed; /* the value, as an entry stores it */
	bool repeats;		   /* is it equal to the endpoint before it in the list? */
	bool found;			   /* is it equal to the entry "below"? */
	OrderMapEntryId below; /* the nearest entries that the search saw */
	OrderMapEntryId above;

	/*
	 * Set by order_map_hold().  If the value has an entry, both fields hold that entry's label.
	 * Otherwise they hold the labels of the entries below and above, or 0 where there is none.
	 */
	uint64 floor;
	uint64 ceiling;
} Endpoint;

/*
 * A callback that returns a table's order maps, or NULL if it has none.  It is called under
 * Database.lock.  The maps can be freed whenever the lock is released, so a search asks again at
 * each entry.
 */
typedef OrderMaps *(*OrderMapFinder)(Oid relid);

/* These must be called without Database.lock. */
extern int order_map_compare(const Endpoint *a, const Endpoint *b);
extern uint64 order_map_position(OrderMapFinder find, Oid relid, const ShapePart *part,
								 FmgrInfo *compare, Datum value);
extern void order_map_locate(OrderMapFinder find, Oid relid, List *endpoints);

/* These need Database.lock exclusively. */
extern void order_map_hold(OrderMaps *order_maps, List *endpoints);
extern void order_map_release(OrderMaps *order_maps, List *endpoints);
extern void order_map_count_span(OrderMaps *order_maps, const ShapePart *part, Span span,
								 int delta);

/* This needs no lock. */
extern Span order_map_span(const Endpoint *low, bool low_strict, const Endpoint *high,
						   bool high_strict);

/* These need Database.lock in any mode. */
extern Size order_map_bytes(const OrderMaps *order_maps);
extern Size order_map_growth(const OrderMaps *order_maps, List *endpoints);

#endif /* PUSHIDX_INDEX_ORDER_MAP_H */
