/*
 * part.h
 *	  Parts: one column or expression that a guard reads from a row, and how it is read.
 *
 * Reading a part that is a plain column runs only functions written in C, which a superuser
 * installed.  The functions in part.c may read the catalog, and are called without Database.lock.
 */
#ifndef PUSHIDX_INDEX_PART_H
#define PUSHIDX_INDEX_PART_H

#include "fmgr.h"

#include "live/filter/table.h"
#include "shmem/shared_map.h"

/* A guard uses only this many bytes of a longer prefix. */
#define MAX_PREFIX_BYTES 128

/* What a part computes from its value.  A NULL value gives nothing, except to PART_IS_NULL. */
typedef enum PartKind
{
	/* These give hashes, which go into keys or are tested against quorums or checklists. */
	PART_EQUAL,	   /* the hash of the value */
	PART_IS_NULL,  /* zero, but only if the value is NULL */
	PART_NOT_NULL, /* zero; for a bind_on column that cannot be hashed */
	PART_ELEMENT,  /* a hash for each element of an array */
	PART_PREFIX,   /* a hash for each prefix of a string */
	PART_TOKENS,   /* the tokens of a document; see token.h */

	/* These give a position, which is tested against a span or an area. */
	PART_ORDINAL,	/* see ordinal.h */
	PART_ORDER_MAP, /* see order_map.h */
	PART_AREA,		/* a point on the globe */

	PART_VECTOR /* gives a sketch */
} PartKind;

/* One part.  It must have no padding, because shapes are compared by their bytes. */
typedef struct ShapePart
{
	PartKind kind;
	Oid function; /* the extended hash function, if the kind needs one */
	Oid collation;
	Oid type;	   /* what the value is read as, if the kind has a choice */
	int32 variant; /* an ordinal's Scale, a vector's Metric, or a TokenKind */
	int32 dims;	   /* of a vector */

	/* Set by part_make(). */
	int32 attnum;	 /* zero for an expression */
	Oid column_type; /* invalid for an expression */
	uint64 id;		 /* a hash of all the other fields */
	Node *expr;		 /* NULL in a Shape */
} ShapePart;

extern ShapePart *part_make(Node *expr, ShapePart how);
extern Trust part_trust(const ShapePart *part);
extern bool part_is_basic(const ShapePart *part);
extern bool part_can_call(Oid function);
extern bool part_can_hash(Oid type, Oid collation);
extern bool part_can_compare(Oid type, Oid collation);
extern uint64 part_hash(FmgrInfo *function, Oid collation, Datum value);
extern int part_hash_prefixes(const char *bytes, int length, uint64 hashes[MAX_PREFIX_BYTES]);
extern int part_sort_hashes(uint64 *hashes, int count);

/*
 * Return what a part with this hash adds to a key.  This amount is the part's "share", and a key is
 * the sum of its parts' shares.
 */
static inline uint64
part_share(const ShapePart *part, uint64 hash)
{
	return hash_mix(part->id ^ hash);
}

/*
 * Can one row give this part several hashes?  A key has at most one such part, and the row then has
 * a key for each of the hashes.
 */
static inline bool
part_has_many_hashes(const ShapePart *part)
{
	return part->kind == PART_ELEMENT || part->kind == PART_PREFIX || part->kind == PART_TOKENS;
}

static inline bool
part_is_position(const ShapePart *part)
{
	return part->kind == PART_ORDINAL || part->kind == PART_ORDER_MAP || part->kind == PART_AREA;
}

#endif /* PUSHIDX_INDEX_PART_H */
