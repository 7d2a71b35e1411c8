/*
 * state.h
 *	  A side index's fit, saved so that a later build can adopt it instead of fitting.
 *
 * A state has a header, the centre, the method's own structure, and for each row the digest of its
 * code and its place in that structure.  It has no TIDs, so a build finds each row's place by
 * encoding its vector.  Rows that find no place are inserted afterwards, and places that no row
 * claims are removed as VACUUM would remove them.
 *
 * Nothing in a state is trusted.  It is read once to verify it, so that adopting it cannot fail
 * half-way, and once more to adopt it.  Numbers are in the server's byte order.
 */
#ifndef PUSHIDX_INDEX_STATE_H
#define PUSHIDX_INDEX_STATE_H

#include "vector/index/input.h"
#include "vector/index/state_io.h"

#define STATE_MAGIC 0x50585354
#define STATE_VERSION 2

/* The header of this version ends before "profile". */
#define OLDEST_STATE_VERSION 1

/* The start of a state, as stored.  Fields that Meta has too mean the same here. */
typedef struct StateHeader
{
	uint32 magic;
	uint32 version;
	uint64 seed;
	uint32 method;
	uint32 metric;
	uint32 m;
	uint32 ef_construction;
	uint32 lists_asked;
	uint32 lists;
	uint32 dims;
	uint32 zeroes; /* the number of zero vectors, under cosine */
	int64 fitted;
	int64 removed;
	uint32 profile;
	uint32 unused;
} StateHeader;

/* A build's progress in adopting a state. */
typedef struct Adoption
{
	StateParts *parts;
	StateHeader header;
	int64 nrows; /* in the state */

	/* From adoption_begin() on. */
	SideIndex *side;
	struct SavedRow *rows; /* sorted by digest */
	int64 claimed;		   /* saved rows that a row of the table has matched */
	Entry *entry;
	void *work; /* for the method's own use */
} Adoption;

/* How a method saves and adopts its own structure.  What a "place" is depends on the method. */
struct StateMethod
{
	/* Write the method's structure, and then call state_write_row() for each row. */
	void (*save)(SideIndex *side, StateIO *io);

	/* Read the method's structure, note any problem in "io", and return the number of places. */
	uint32 (*verify)(const StateHeader *header, StateIO *io);

	/*
	 * load() reads the structure into the index, and place() stores a row in its saved place.
	 * finish(), which may be NULL, is called after the last row.
	 */
	void (*load)(Adoption *adoption, StateIO *io);
	void (*place)(Adoption *adoption, Entry *entry, uint32 place);
	void (*finish)(Adoption *adoption);
};

/* The StateMethod of an index that has nothing but nodes.  All its rows have the same place. */
extern const StateMethod plain_state_method;

extern void state_save(SideIndex *side, StateParts *parts);

extern void state_write_row(SideIndex *side, StateIO *io, uint32 slot, uint32 place);
extern void state_write_code(StateIO *io, int width, const Code *code);
extern void state_read_code(StateIO *io, int width, bool reduced, Code *code);

extern Adoption *adoption_verify(StateParts *parts, const char **problem);
extern Size adoption_memory(const Adoption *adoption);

extern void adoption_begin(Adoption *adoption, SideIndex *side);

extern bool adoption_claim(Adoption *adoption, ItemPointer tid, Vector vector, const RowKeys *keys);
extern void adoption_finish(Adoption *adoption, BuildInput *input);

#endif /* PUSHIDX_INDEX_STATE_H */
