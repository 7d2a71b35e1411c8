/*
 * part.h
 *	  One thing that a guard computes from a row: a column or expression, and how it is read.
 *
 * Reading a plain column runs only compiled code, which a superuser has installed.
 */
#ifndef PUSHIDX_INDEX_PART_H
#define PUSHIDX_INDEX_PART_H

#include "fmgr.h"

#include "live/filter/table.h"
#include "shmem/shared_map.h"

/* Of a longer prefix, a guard goes by this many bytes. */
#define MAX_PREFIX_BYTES 128

typedef enum PartKind
{
	/* These give hashes, which go into keys.  Unless it says otherwise, NULL gives nothing. */
	PART_EQUAL,	   /* the value's */
	PART_IS_NULL,  /* zero, only if it is NULL */
	PART_NOT_NULL, /* zero: for bound values that cannot be hashed */
	PART_ELEMENT,  /* one for each element of an array */
	PART_PREFIX,   /* one for each prefix of a string */

	/* These give a position. */
	PART_ORDINAL,
	PART_ORDER_MAP,
	PART_AREA,

	PART_VECTOR
} PartKind;

/* It has no padding, as shapes are compared by their bytes. */
typedef struct ShapePart
{
	PartKind kind;
	Oid function; /* that hashes */
	Oid collation;
	Oid type;	   /* that it is read as, where the kind has a choice */
	int32 variant; /* an ordinal's Scale, or a vector's Metric */
	int32 dims;	   /* of a vector */

	/* Set by part_make(). */
	int32 attnum; /* zero for an expression */
	Oid column_type;
	uint64 id;	/* a hash of all the other fields */
	Node *expr; /* NULL in a Shape */
} ShapePart;

extern ShapePart *part_make(Node *expr, ShapePart how);
extern Trust part_trust(const ShapePart *part);

/* Is it one of the few ways to read a column as it is, in its own collation? */
extern bool part_is_basic(const ShapePart *part);

/* Is it compiled code, which only a superuser can install? */
extern bool part_can_call(Oid function);

/* Can values of the type be hashed, or compared, for as long as a guard lives? */
extern bool part_can_hash(Oid type, Oid collation);
extern bool part_can_compare(Oid type, Oid collation);

extern uint64 part_hash(FmgrInfo *function, Oid collation, Datum value);

/* The hashes of each prefix, the shortest first, and how many there are. */
extern int part_hash_prefixes(const char *bytes, int length, uint64 hashes[MAX_PREFIX_BYTES]);

/* Sort hashes or keys, and return how many distinct ones now come first. */
extern int part_sort_hashes(uint64 *hashes, int count);

/* A key is the sum of its parts' shares. */
static inline uint64
part_share(const ShapePart *part, uint64 hash)
{
	return hash_mix(part->id ^ hash);
}

/* A key has at most one such part, and a row then has a key for each of its hashes. */
static inline bool
part_has_many_hashes(const ShapePart *part)
{
	return part->kind == PART_ELEMENT || part->kind == PART_PREFIX;
}

static inline bool
part_is_position(const ShapePart *part)
{
	return part->kind == PART_ORDINAL || part->kind == PART_ORDER_MAP || part->kind == PART_AREA;
}

#endif /* PUSHIDX_INDEX_PART_H */
