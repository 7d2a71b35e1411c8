/*
 * order_map.h
 *	  Positions for values that can only be compared: text under a collation, enums, any type.
 *
 * A table has a ladder for each such type and collation.  Its rungs are the values at which
 * guards' ranges end, and each has an even label that rises with its value and never changes.
 * A row's position is the label of its value, or else one more than that of the rung below.
 *
 * Comparing can raise an error or read the catalog, so it is never done under the lock.  A
 * search copies one rung at a time, and remembers only the labels that it lies between.  Rungs
 * may come and go meanwhile: any two that were ever there together are in order, so the result
 * is right for every rung that was there throughout.
 *
 * A value that gets no rung, being large, or because the gap it belongs in is full or has
 * changed since the search, makes do with the rungs around it.  That only widens its range.
 */
#ifndef PUSHIDX_INDEX_ORDER_MAP_H
#define PUSHIDX_INDEX_ORDER_MAP_H

#include "lib/stringinfo.h"

#include "live/index/bound.h"
#include "live/index/part.h"

/* The ladders of one table.  It is empty when zeroed. */
typedef struct OrderMaps
{
	SharedMap roots; /* by type and collation */
	Size bytes;		 /* of the rungs */
} OrderMaps;

/* Names a rung, even if it has gone and another has its label.  Zeroes mean no rung. */
typedef struct RungName
{
	uint64 label;
	uint64 serial;
} RungName;

/* The value at one end of a range, on its way into the ladder. */
typedef struct Endpoint
{
	const ShapePart *part;
	Datum value;
	bool listed; /* for the use of whoever gathers them */

	/* Set by order_map_locate(). */
	StringInfoData packed;
	bool repeats; /* is it equal to the one before? */
	bool found;	  /* is "below" equal to it? */
	RungName below;
	RungName above;

	/* Set by order_map_hold(): the labels that it lies between, or twice its own. */
	uint64 floor;
	uint64 ceiling;
} Endpoint;

/* Gives NULL if it has none.  They can go whenever the lock is let go, so a search asks anew. */
typedef OrderMaps *(*OrderMapFinder)(Oid relid);

/* These must be called without Database.lock. */
extern void order_map_find_comparator(const ShapePart *part, FmgrInfo *compare);
extern int order_map_compare(const Endpoint *a, const Endpoint *b);
extern uint64 order_map_position(OrderMapFinder find, Oid relid, const ShapePart *part,
								 FmgrInfo *compare, Datum value);
extern void order_map_locate(OrderMapFinder find, Oid relid, List *endpoints); /* also sorts them */

/*
 * These need it exclusively.  Holding keeps the endpoints' rungs there until they are let go,
 * which is right even after holding has failed.  A span keeps its own while it is counted.
 */
extern void order_map_hold(OrderMaps *order_maps, List *endpoints);
extern void order_map_let_go(OrderMaps *order_maps, List *endpoints);
extern void order_map_count_span(OrderMaps *order_maps, const ShapePart *part, Span span,
								 int delta);

/* Between held endpoints, either of which may be NULL. */
extern Span order_map_span(const Endpoint *low, bool low_strict, const Endpoint *high,
						   bool high_strict);

extern Size order_map_bytes(const OrderMaps *order_maps);
extern Size order_map_growth(const OrderMaps *order_maps, List *endpoints);

#endif /* PUSHIDX_INDEX_ORDER_MAP_H */
