/*
 * state.h
 *	  A side index's fit, saved so that a later build can adopt it instead of fitting.
 *
 * A state has a header, the centre, the method's own structure, and for each row the digest of its
 * code and its place in that structure.  It has no TIDs, so a build finds each row's place by
 * encoding its vector.  Rows that find none are inserted afterwards, and places that no row claims
 * are dealt with as VACUUM would.
 *
 * Nothing in a state is trusted.  It is read once to verify it, so that adopting it cannot fail
 * half-way, and once more to adopt it.  Numbers are in the server's byte order.
 */
#ifndef PUSHIDX_INDEX_STATE_H
#define PUSHIDX_INDEX_STATE_H

#include "vector/index/input.h"
#include "vector/index/state_io.h"

#define STATE_MAGIC 0x50585354
#define STATE_VERSION 1

/* Stored.  The fields are those of Meta. */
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
	uint32 zeroes; /* vectors, under cosine */
	int64 fitted;
	int64 removed;
} StateHeader;

typedef struct Adoption
{
	StateParts *parts;
	StateHeader header;
	int64 nrows;

	/* From adoption_begin() on. */
	SideIndex *side;
	struct SavedRow *rows;
	int64 claimed;
	Entry *entry;
	void *work; /* the method's */
} Adoption;

struct StateMethod
{
	/* Write its structure, and then call state_write_row() for each row. */
	void (*save)(SideIndex *side, StateIO *io);

	/* Read its structure, note any problem, and return the number of places. */
	uint32 (*verify)(const StateHeader *header, StateIO *io);

	/* Read it into the index; put a row in its place; and finish, if there is more to do. */
	void (*load)(Adoption *adoption, StateIO *io);
	void (*place)(Adoption *adoption, Entry *entry, uint32 place);
	void (*finish)(Adoption *adoption);
};

/* For an index that has only nodes, and so one place. */
extern const StateMethod plain_state_method;

extern void state_save(SideIndex *side, StateParts *parts);

/* For the methods.  A row is written only if the slot has one. */
extern void state_write_row(SideIndex *side, StateIO *io, uint32 slot, uint32 place);
extern void state_write_code(StateIO *io, int width, const Code *code);
extern void state_read_code(StateIO *io, int width, Code *code);

/* NULL if the state is damaged, and then *problem says how. */
extern Adoption *adoption_verify(StateParts *parts, const char **problem);
extern Size adoption_memory(const Adoption *adoption);

/* The index has no vectors yet, and has the state's method and metric. */
extern void adoption_begin(Adoption *adoption, SideIndex *side);

/* False if the row has no place, and should be added to the feed. */
extern bool adoption_claim(Adoption *adoption, ItemPointer tid, Vector vector);
extern void adoption_finish(Adoption *adoption, BuildInput *input);

#endif /* PUSHIDX_INDEX_STATE_H */
