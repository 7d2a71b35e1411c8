/*
 * harmless.c
 *	  Deciding which code may run in a session that is not its subscriber's.
 */
#include "postgres.h"

#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/sqlcall.h"
#include "live/catalog/catalog.h"
#include "live/filter/harmless.h"
#include "live/filter/tree.h"

/*
 * Is the function built in, or one of pushidx's C functions?  A user cannot forge the latter: only
 * a superuser can declare a C function, or put a function in pushidx's schemas.
 */
static bool
is_harmless_function(Oid function)
{
	return catalog_is_builtin(function) || (!catalog_function_is_procedural(function) &&
											sql_schema_is_ours(get_func_namespace(function)));
}

/*
 * May this session evaluate expressions that have this trust?  The list can be NIL if the trust is
 * not TRUST_EXTENSION.  Where sandbox_can_pin_settings() is false, only TRUST_SAFE expressions may
 * be evaluated.
 */
bool
harmless_expressions(List *expressions, Trust trust)
{
	if (trust == TRUST_SAFE)
		return true;
	if (trust == TRUST_PROCEDURAL || !sandbox_can_pin_settings())
		return false;
	foreach_oid(function, tree_functions((Node *) expressions))
		if (!is_harmless_function(function))
			return false;
	return true;
}

/* May this session evaluate the template's policy, filter and bind_on comparison? */
bool
harmless_filter(const Template *template)
{
	if (template->trust != TRUST_EXTENSION)
		return harmless_expressions(NIL, template->trust);
	return (template->bind_on == 0 || is_harmless_function(get_opcode(template->bind_operator))) &&
		   harmless_expressions(list_make2(template_policy(template), template_tree(template)),
								template->trust);
}

/*
 * May this session run the template's load: plan the query, evaluate it, and print the rows?
 *
 * That also depends on the columns used.  A type that is not built in brings code of its own: an
 * output function, a cast to json, or a range's difference function, which the planner calls.
 */
bool
harmless_load(const Template *template, const TableInfo *table)
{
	Bitmapset *columns =
		bms_join(template_columns_read(template, table), template_columns(template, USE_POLICY));
	Trust trust = TRUST_SAFE;
	int attnum = -1;

	while ((attnum = bms_next_member(columns, attnum)) >= 0 && attnum <= table->desc->natts)
		trust = Max(trust, table->columns[attnum - 1].json_trust);
	return trust <= TRUST_BUILTIN && harmless_expressions(NIL, trust) && harmless_filter(template);
}
