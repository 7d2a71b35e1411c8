/*
 * filter.h
 *	  A template made executable: one for all the subscriptions that share it.
 *
 * Unless the template is TRUST_SAFE, both steps belong in the sandbox.  Compiling has the catalog
 * clock track the functions that are called, though not those that their bodies call.
 */
#ifndef PUSHIDX_FILTER_FILTER_H
#define PUSHIDX_FILTER_FILTER_H

#include "nodes/execnodes.h"

#include "live/filter/template.h"

typedef struct Filter Filter;

/* Allocates in the current context, and checks the current user's right to execute. */
extern Filter *filter_compile(const Template *template, const TableInfo *table);

/* For a TRUST_SAFE one: would compiling it again, as the same role, still succeed? */
extern bool filter_is_permitted(Filter *filter, Oid role);

extern bool filter_accepts(Filter *filter, const char *constants, TupleTableSlot *row);
extern bool filter_value_is_bound(Filter *filter, Datum bound, TupleTableSlot *row);

/* For expressions without parameters.  The value is in the current memory context. */
extern ExprState *expression_compile(Node *expr);
extern Datum expression_evaluate(ExprState *state, TupleTableSlot *row, bool *isnull);

#endif /* PUSHIDX_FILTER_FILTER_H */
