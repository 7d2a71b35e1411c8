/*
 * keys.h
 *	  The values of filter columns, as the 64-bit keys that an index stores and compares.
 *
 * Equal values have equal keys, and a lesser value never has a greater key.  Unequal values may
 * share a key, so a row that passes a test of its keys must still be checked in the table.  Text
 * and UUIDs get two keys, as their first bytes give an order but are too often alike for equality.
 *
 * Keys are stored, so the key of a value must never change.
 */
#ifndef PUSHIDX_INDEX_KEYS_H
#define PUSHIDX_INDEX_KEYS_H

#include "access/stratnum.h"
#include "utils/relcache.h"

#define MAX_FILTER_COLUMNS 7
#define MAX_ROW_KEYS (2 * MAX_FILTER_COLUMNS)

/* No value has this key. */
#define NULL_KEY 0

/* The keys of one row, in the order of the columns. */
typedef struct RowKeys
{
	uint64 keys[MAX_ROW_KEYS];
} RowKeys;

/* A comparison of a filter column with a value. */
typedef struct Comparison
{
	int column;				 /* of the index, where the vector is column 0 */
	StrategyNumber strategy; /* numbered as in a B-tree */
	Oid type;				 /* of the value */
	Oid collation;
} Comparison;

/* The rows whose key at a position lies between two bounds, which are included. */
typedef struct KeyRange
{
	int position;
	uint64 low;
	uint64 high;
} KeyRange;

extern int keys_of_type(Oid type);
extern void keys_require_columns(Relation index);
extern int keys_count(Relation index);
extern RowKeys keys_of_row(Relation index, const Datum *values, const bool *isnull);

extern bool keys_can_test(const Comparison *comparison, Oid column_type, Oid column_collation);
extern KeyRange keys_of_comparison(Relation index, const Comparison *comparison, Datum value);
extern KeyRange keys_of_null_test(Relation index, int column, bool is_null);

#endif /* PUSHIDX_INDEX_KEYS_H */
