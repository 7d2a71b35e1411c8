/*
 * term.h
 *	  Building terms, which are ANDs of one key and the checks under it.
 *
 * The term_add functions return false if the term can then never hold.  They leave out what the
 * term has no room for, which only makes it admit more rows.
 */
#ifndef PUSHIDX_GUARD_TERM_H
#define PUSHIDX_GUARD_TERM_H

#include "live/index/guard_spec.h"

extern Check *check_make(const ShapePart *part, Bound bound, double share);
extern bool term_add_hash(Term *term, const ShapePart *part, uint64 hash);
extern bool term_add_check(Term *term, const Check *check);
extern bool term_add_term(Term *term, const Term *other);
extern uint64 term_key(const Term *term);
extern int term_other_keys(const Term *term, const uint64 **keys);
extern Shape *term_shape(const Term *term);
extern bool term_same_shape(const Term *a, const Term *b);
extern double term_selectivity(const Term *term, const TableInfo *table);

/* Does the term test more than its key, so that it goes into a bounds tree? */
static inline bool
term_has_checks(const Term *term)
{
	return term->nchecks > 0 || term->vector != NULL;
}

#endif /* PUSHIDX_GUARD_TERM_H */
