/*
 * refit_names.h
 *	  Telling a refit's indexes, and its build, from a user's.
 *
 * A refit builds its new file under a second index, the stand-in, which has a reserved name.  A
 * stand-in that outlives its refit is a leftover, and must be dropped.  See refit/refit.h.
 */
#ifndef PUSHIDX_AM_REFIT_NAMES_H
#define PUSHIDX_AM_REFIT_NAMES_H

#include "utils/relcache.h"

extern char *refit_name_stand_in(Relation index);

extern bool refit_is_leftover(Oid index);
extern void refit_note_copy(Relation heap, Relation index);

extern void refit_set_building(Oid index, uint64 seed);
extern bool refit_is_building(Relation index, uint64 *seed);

#endif /* PUSHIDX_AM_REFIT_NAMES_H */
