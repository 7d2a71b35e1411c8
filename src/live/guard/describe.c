/*
 * describe.c
 *	  Writing the text of a guard's clauses, as pushidx.subscriptions shows it.
 *
 * The text is for people to read.  It is shortened, and is never parsed.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "live/guard/describe.h"
#include "live/sandbox/with_settings.h"

/* How much of a guard its text shows. */
#define MAX_VALUES_SHOWN 10
#define MAX_VALUE_LENGTH 64

/* Return a part's column name or expression. */
const char *
describe_part(const ShapePart *part, const TableInfo *table)
{
	if (part->attnum != 0)
		return quote_identifier(NameStr(TupleDescAttr(table->desc, part->attnum - 1)->attname));
	return deparse_expression(with_settings_unwrap(part->expr),
							  deparse_context_for(table->name, table->relid), false, false);
}

/* Is the text a number?  regclass and its kin count as numeric types, but print as names. */
static bool
is_number(const char *text)
{
	text += *text == '-';
	return (isdigit((unsigned char) *text) && text[strspn(text, "0123456789.e+-")] == '\0') ||
		   strcmp(text, "NaN") == 0 || strcmp(text, "Infinity") == 0;
}

/* Return a value as a literal, cut short if it is long. */
const char *
describe_value(Oid type, Datum value)
{
	Oid output;
	bool varlena;
	char *text;

	if (type == BOOLOID)
		return DatumGetBool(value) ? "true" : "false";
	getTypeOutputInfo(type, &output, &varlena);
	text = OidOutputFunctionCall(output, value);
	if (strlen(text) > MAX_VALUE_LENGTH)
		text = psprintf("%.*s...", pg_mbcliplen(text, strlen(text), MAX_VALUE_LENGTH), text);
	return TypeCategory(type) == TYPCATEGORY_NUMERIC && type != MONEYOID && is_number(text)
			   ? text
			   : quote_literal_cstr(text);
}

/* Return "x = a" or "x IN (a, b, ...)". */
char *
describe_equality(const ShapePart *part, const Operands *operands, const TableInfo *table)
{
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfo(&text, "%s %s", describe_part(part, table),
					 operands->count == 1 ? "= " : "IN (");
	for (int i = 0; i < Min(operands->count, MAX_VALUES_SHOWN); i++)
		appendStringInfo(&text, "%s%s", i > 0 ? ", " : "",
						 describe_value(operands->type, operands->values[i]));
	if (operands->count != 1)
		appendStringInfoString(&text, operands->count > MAX_VALUES_SHOWN ? ", ...)" : ")");
	return text.data;
}

/* Return a call as it was written.  "constant" replaces its constant's text, unless it is NULL. */
char *
describe_call(const Call *call, const ShapePart *part, const char *constant, const TableInfo *table)
{
	const char *sides[2];
	const char *name;

	sides[call->side] = describe_part(part, table);
	sides[1 - call->side] =
		constant != NULL ? constant
						 : describe_value(call->constant->consttype, call->constant->constvalue);
	if (OidIsValid(call->operator))
		return psprintf("%s %s %s", sides[0], get_opname(call->operator), sides[1]);

	/*
	 * The planner replaces within() by a function that has another SQL name, so test the C symbol.
	 */
	name =
		clause_calls(call, "pushidx", "pushidx_within") ? "within" : get_func_name(call->function);
	if (call->third == NULL)
		return psprintf("%s(%s, %s)", name, sides[0], sides[1]);
	return psprintf("%s(%s, %s, %s)", name, sides[0], sides[1],
					describe_value(call->third->consttype, call->third->constvalue));
}

/* Return the text of a call, followed by its comparison with the threshold. */
char *
describe_threshold(const char *call, const Threshold *threshold)
{
	return psprintf(
		"%s %c%s %s", call, threshold->is_upper ? '<' : '>', threshold->strict ? "" : "=",
		describe_value(threshold->constant->consttype, threshold->constant->constvalue));
}
