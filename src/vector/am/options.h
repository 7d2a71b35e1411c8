/*
 * options.h
 *	  An index's options.
 *
 * The options that shape an index are copied to its metapage by a build, so altering them has no
 * effect until the next build or refit.  The options on drift take effect at once.
 */
#ifndef PUSHIDX_AM_OPTIONS_H
#define PUSHIDX_AM_OPTIONS_H

#include "vector/index/state.h"

extern void options_init(void);
extern const char *options_profile_name(Profile profile);
extern bytea *options_parse(Datum reloptions, bool validate);
extern Meta options_initial_meta(Relation index, uint64 default_seed);
extern double options_drift_limit(Relation index, int64 fitted);
extern const char *options_state(Relation index);
extern const char *options_conflict(Relation index, const StateHeader *header);

#endif /* PUSHIDX_AM_OPTIONS_H */
