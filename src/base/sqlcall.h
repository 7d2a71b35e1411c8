/*
 * sqlcall.h
 *	  Helpers for SQL-callable functions: reading arguments, building results, finding our
 *	  functions.
 */
#ifndef PUSHIDX_BASE_SQLCALL_H
#define PUSHIDX_BASE_SQLCALL_H

#include "fmgr.h"
#include "nodes/primnodes.h"

/* The first schema has the tables and the documented functions, the second all other functions. */
#define EXTENSION_SCHEMA "pushidx"
#define INTERNAL_SCHEMA "pushidx_internal"

extern void arg_require(FunctionCallInfo fcinfo, int n, const char *name);
extern char *arg_string(FunctionCallInfo fcinfo, int n);
extern List *arg_strings(FunctionCallInfo fcinfo, int n, const char *name);
extern int64 arg_microseconds(FunctionCallInfo fcinfo, int n, const char *name);

extern List *array_strings(Datum array);

extern bool sql_schema_is_ours(Oid schema);
extern Oid sql_function(const char *name);

extern Const *arg_cast(Datum value, Oid from, Oid to, CoercionContext context);

#define MAX_RESULT_COLUMNS 22

/* A row of values, built from left to right: a row of a result, or the arguments of a call. */
typedef struct ResultRow
{
	int ncolumns;
	Datum values[MAX_RESULT_COLUMNS];
	bool nulls[MAX_RESULT_COLUMNS];
} ResultRow;

/* Append the value if it is present, and otherwise NULL. */
static inline void
result_add_if(ResultRow *row, bool present, Datum value)
{
	row->values[row->ncolumns] = value;
	row->nulls[row->ncolumns++] = !present;
}

static inline void
result_add(ResultRow *row, Datum value)
{
	result_add_if(row, true, value);
}

extern void result_add_string(ResultRow *row, const char *string);
extern void result_add_strings(ResultRow *row, List *strings);
extern void result_add_strings_or_null(ResultRow *row, List *strings);
extern void result_emit(FunctionCallInfo fcinfo, ResultRow *row);
extern Datum result_record(FunctionCallInfo fcinfo, ResultRow *row);

extern Datum result_id_array(const int64 *ids, int nids);

#endif /* PUSHIDX_BASE_SQLCALL_H */
