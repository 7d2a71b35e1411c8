/*
 * states.h
 *	  Saved states, as rows of pushidx.index_states.
 *
 * A state belongs to the owner of the table that it was exported from, and is adopted only by
 * indexes of that role's tables, whoever builds them.
 */
#ifndef PUSHIDX_AM_STATES_H
#define PUSHIDX_AM_STATES_H

#include "vector/index/state.h"

extern Adoption *states_open(Relation heap, Relation index, const Meta *meta);

extern bool states_suit_dims(const Adoption *adoption, int dims);
extern void states_close(Adoption *adoption);

#endif /* PUSHIDX_AM_STATES_H */
