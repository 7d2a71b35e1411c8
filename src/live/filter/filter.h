/*
 * filter.h
 *	  Compiling a template's policy and filter, and evaluating them for a row.
 *
 * To "compile" a tree is to turn it into an ExprState.  One compiled Filter serves all the
 * subscriptions that share the template; each brings its own constants.  Unless the template is
 * TRUST_SAFE, both compiling and evaluating must be done in the sandbox.  Compiling makes the
 * catalog clock track the functions that the trees call, though not the functions that their bodies
 * call.
 */
#ifndef PUSHIDX_FILTER_FILTER_H
#define PUSHIDX_FILTER_FILTER_H

#include "nodes/execnodes.h"

#include "live/filter/template.h"

typedef struct Filter Filter;

extern Filter *filter_compile(const Template *template, const TableInfo *table);
extern bool filter_is_permitted(Filter *filter, Oid role);
extern bool filter_accepts(Filter *filter, const char *constants, TupleTableSlot *row);
extern bool filter_may_see(Filter *filter, const char *constants, TupleTableSlot *row);
extern bool filter_value_is_bound(Filter *filter, Datum bound, TupleTableSlot *row);

extern ExprState *expression_compile(Node *expr);
extern Datum expression_evaluate(ExprState *state, TupleTableSlot *row, bool *isnull);

#endif /* PUSHIDX_FILTER_FILTER_H */
