/*
 * formula.h
 *	  Formulas: which tokens a document must have, in terms of AND and OR.
 *
 * A recognizer of a clause on a document translates the clause's constant into a formula that holds
 * wherever the clause is true, and formula_cover() does the rest.  A NULL pointer stands for
 * "true". Functions that take formulas consume them.
 */
#ifndef PUSHIDX_GUARD_FORMULA_H
#define PUSHIDX_GUARD_FORMULA_H

#include "live/guard/cover.h"

typedef struct Formula Formula;

extern Formula *formula_token(uint64 token);
extern Formula *formula_broad_token(uint64 token);
extern Formula *formula_false(void);
extern Formula *formula_and(Formula *a, Formula *b);
extern Formula *formula_or(Formula *a, Formula *b);
extern Cover *formula_cover(Formula *formula, const ShapePart *part, char *text,
							const TableInfo *table);

#endif /* PUSHIDX_GUARD_FORMULA_H */
