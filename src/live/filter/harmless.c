/*
 * harmless.c
 *	  What may run in a session that is not its subscriber's.
 */
#include "postgres.h"

#include "utils/lsyscache.h"

#include "base/sqlcall.h"
#include "live/catalog/catalog.h"
#include "live/filter/harmless.h"
#include "live/filter/tree.h"

/* Only a superuser can declare a compiled function, or put one in pushidx's schema. */
static bool
is_harmless_function(Oid function)
{
	return catalog_is_builtin(function) || (!catalog_function_is_procedural(function) &&
											sql_schema_is_ours(get_func_namespace(function)));
}

bool
harmless_expressions(List *expressions, Trust trust)
{
	ListCell *cell;

	if (trust == TRUST_SAFE)
		return true;
	if (trust == TRUST_PROCEDURAL || !sandbox_can_pin_settings())
		return false;
	foreach(cell, tree_functions((Node *) expressions))
		if (!is_harmless_function(lfirst_oid(cell)))
			return false;
	return true;
}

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
 * A type that is not built in brings code of its own: its output function, a cast to json, or the
 * difference function of a range, which the planner calls.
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
