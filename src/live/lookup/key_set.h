/*
 * key_set.h
 *	  Telling apart the values of some columns with a single expression.
 *
 * The "key" of some columns is equal for two rows only if the columns have the same images in both.
 * An equality operator would not do, since a function can tell 1.0 from 1.00.
 */
#ifndef PUSHIDX_LOOKUP_KEY_SET_H
#define PUSHIDX_LOOKUP_KEY_SET_H

#include "utils/array.h"

#include "live/lookup/rows.h"

/* A set of keys that is being built. */
typedef struct KeySet
{
	ArrayBuildState *values;
	bool has_null;
} KeySet;

extern Node *key_set_choose_key(List *columns, const Rows *values);
extern KeySet key_set_begin(Node *key);
extern void key_set_add(KeySet *set, Datum value, bool isnull);
extern Node *key_set_test(KeySet *set, Node *key);

#endif /* PUSHIDX_LOOKUP_KEY_SET_H */
