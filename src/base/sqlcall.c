/*
 * sqlcall.c
 *	  Helpers for SQL-callable functions: reading arguments, building results, finding our
 *	  functions.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/sqlcall.h"

/* About 30,000 years: as good as forever, and safe to add to a timestamp. */
#define MAX_MICROSECONDS 1e18

/* Raise an error if argument n is null.  "name" is the argument's name, for the message. */
void
arg_require(FunctionCallInfo fcinfo, int n, const char *name)
{
	if (PG_ARGISNULL(n))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("argument \"%s\" must not be null", name),
						errhint("Give it a value, or leave it out if it has a default.")));
}

/* Returns a text argument as a C string, or NULL if it is null. */
char *
arg_string(FunctionCallInfo fcinfo, int n)
{
	return PG_ARGISNULL(n) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(n));
}

/*
 * Returns the text form of each element of an array argument, with NULL for a null element.  A null
 * array gives an empty list.
 */
List *
arg_strings(FunctionCallInfo fcinfo, int n, const char *name)
{
	List *strings = NIL;
	ArrayType *array;
	ArrayIterator iterator;
	Oid output;
	bool varlena;
	Datum value;
	bool isnull;

	if (PG_ARGISNULL(n))
		return NIL;
	array = PG_GETARG_ARRAYTYPE_P(n);
	if (ARR_NDIM(array) > 1)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("argument \"%s\" must have one dimension", name),
				 errhint("Give an element that is an array as text, as in ARRAY['{1,2}'].")));

	getTypeOutputInfo(ARR_ELEMTYPE(array), &output, &varlena);
	iterator = array_create_iterator(array, 0, NULL);
	while (array_iterate(iterator, &value, &isnull))
		strings = lappend(strings, isnull ? NULL : OidOutputFunctionCall(output, value));
	return strings;
}

/* Returns the elements of a text[], as C strings or NULLs. */
List *
array_strings(Datum array)
{
	List *strings = NIL;
	Datum *values;
	bool *nulls;
	int count;

	deconstruct_array(DatumGetArrayTypeP(array), TEXTOID, -1, false, TYPALIGN_INT, &values, &nulls,
					  &count);
	for (int i = 0; i < count; i++)
		strings = lappend(strings, nulls[i] ? NULL : TextDatumGetCString(values[i]));
	return strings;
}

/* Is this schema pushidx or pushidx_internal? */
bool
sql_schema_is_ours(Oid schema)
{
	return OidIsValid(schema) && (schema == get_namespace_oid(EXTENSION_SCHEMA, true) ||
								  schema == get_namespace_oid(INTERNAL_SCHEMA, true));
}

/*
 * Returns the OID of the install script's function of this name, which must not be overloaded.
 * Unlike the parser's lookup, this does not demand that the current user may use the schema.
 *
 * A function in schema pushidx takes precedence.  Until a database has been updated from 0.1.0, all
 * of our functions are there, and any user may have made a schema named pushidx_internal.
 */
Oid
sql_function(const char *name)
{
	Oid main_schema = get_namespace_oid(EXTENSION_SCHEMA, true);
	CatCList *namesakes = SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(name));
	Oid function = InvalidOid;

	for (int i = 0; i < namesakes->n_members; i++)
	{
		Form_pg_proc form = (Form_pg_proc) GETSTRUCT(&namesakes->members[i]->tuple);

		if (form->pronamespace == main_schema ||
			(!OidIsValid(function) && sql_schema_is_ours(form->pronamespace)))
			function = form->oid;
	}
	ReleaseSysCacheList(namesakes);
	if (!OidIsValid(function))
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_FUNCTION),
						errmsg("function %s of extension \"pushidx\" does not exist", name),
						errhint("Run ALTER EXTENSION pushidx UPDATE.")));
	return function;
}

/* Returns the length of an interval argument, which must be neither null nor negative. */
int64
arg_microseconds(FunctionCallInfo fcinfo, int n, const char *name)
{
	Interval *interval;
	double length;

	arg_require(fcinfo, n, name);
	interval = PG_GETARG_INTERVAL_P(n);
	length = (double) interval->time +
			 ((double) interval->month * DAYS_PER_MONTH + interval->day) * USECS_PER_DAY;
	if (length < 0)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("argument \"%s\" must not be negative", name),
						errhint("Give a length of time, such as '5s'.")));
	return (int64) Min(length, MAX_MICROSECONDS);
}

/*
 * Cast a value that is not null to another type, with no typmod.  Returns NULL if there is no such
 * cast in the given context.
 */
Const *
arg_cast(Datum value, Oid from, Oid to, CoercionContext context)
{
	int16 typlen;
	bool typbyval;
	Node *expr;

	get_typlenbyval(from, &typlen, &typbyval);
	expr = (Node *) makeConst(from, -1, get_typcollation(from), typlen, value, false, typbyval);
	expr = coerce_to_target_type(NULL, expr, from, to, -1, context, COERCE_IMPLICIT_CAST, -1);
	if (expr == NULL)
		return NULL;
	assign_expr_collations(NULL, expr);
	return (Const *) evaluate_expr((Expr *) expr, to, -1, InvalidOid);
}

/* Append a C string as text, or a null if it is NULL. */
void
result_add_string(ResultRow *row, const char *string)
{
	result_add_if(row, string != NULL, string != NULL ? CStringGetTextDatum(string) : 0);
}

/* Append a list of C strings and NULLs as a text[]. */
void
result_add_strings(ResultRow *row, List *strings)
{
	ArrayBuildState *array = initArrayResult(TEXTOID, CurrentMemoryContext, false);

	foreach_ptr(const char, string, strings)
		accumArrayResult(array, string != NULL ? CStringGetTextDatum(string) : 0, string == NULL,
						 TEXTOID, CurrentMemoryContext);
	result_add(row, makeMdArrayResult(array, strings != NIL ? 1 : 0, &array->nelems, (int[]){1},
									  CurrentMemoryContext, false));
}

/* Like result_add_strings(), but append a null in place of an empty array. */
void
result_add_strings_or_null(ResultRow *row, List *strings)
{
	if (strings != NIL)
		result_add_strings(row, strings);
	else
		result_add_if(row, false, 0);
}

/* Add the row to the result that InitMaterializedSRF() began, and empty it for the next one. */
void
result_emit(FunctionCallInfo fcinfo, ResultRow *row)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;

	if (row->ncolumns != result->setDesc->natts)
		elog(ERROR, "pushidx's library and SQL definitions do not match");
	tuplestore_putvalues(result->setResult, result->setDesc, row->values, row->nulls);
	row->ncolumns = 0;
}

/* Returns the row as the result of a function with OUT arguments. */
Datum
result_record(FunctionCallInfo fcinfo, ResultRow *row)
{
	TupleDesc desc;

	if (get_call_result_type(fcinfo, NULL, &desc) != TYPEFUNC_COMPOSITE ||
		desc->natts != row->ncolumns)
		elog(ERROR, "pushidx's library and SQL definitions do not match");
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(desc), row->values, row->nulls));
}

/* Returns the ids as a bigint[]. */
Datum
result_id_array(const int64 *ids, int nids)
{
	Datum *elements = palloc(nids * sizeof(Datum));

	for (int i = 0; i < nids; i++)
		elements[i] = Int64GetDatum(ids[i]);
	return PointerGetDatum(
		construct_array(elements, nids, INT8OID, sizeof(int64), FLOAT8PASSBYVAL, TYPALIGN_DOUBLE));
}
