/*
 * key.h
 *	  Finding the output columns that are proved to identify a row of a query's result.
 */
#ifndef PUSHIDX_QUERY_KEY_H
#define PUSHIDX_QUERY_KEY_H

#include "nodes/parsenodes.h"

extern bool key_derive(const Query *query, Bitmapset **key);

#endif /* PUSHIDX_QUERY_KEY_H */
