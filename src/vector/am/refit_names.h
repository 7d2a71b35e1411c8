/*
 * refit_names.h
 *	  Telling a refit's indexes from a user's.
 */
#ifndef PUSHIDX_AM_REFIT_NAMES_H
#define PUSHIDX_AM_REFIT_NAMES_H

#include "utils/relcache.h"

extern char *refit_name_stand_in(Relation index);
extern bool refit_name_is_reserved(Oid index);

/* The caller has locked the table. */
extern bool refit_is_leftover(Oid index);
extern void refit_note_copy(Relation heap, Relation index);

extern void refit_set_building(Oid index, uint64 seed);
extern bool refit_is_building(Relation index, uint64 *seed);

#endif /* PUSHIDX_AM_REFIT_NAMES_H */
