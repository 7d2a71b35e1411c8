/*
 * implied.c
 *	  Finding the definitions that a query's result depends on although its text does not name them.
 *
 * A table's dependency covers how its columns are printed.  A query can also compute values of
 * types that no column has.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "live/catalog/catalog.h"
#include "live/catalog/mentions.h"
#include "live/catalog/premise.h"
#include "live/catalog/printed.h"
#include "live/query/implied.h"

/* What find_implied() finds. */
typedef struct Implied
{
	List *types;
	bool reads_path; /* is there a CURRENT_SCHEMA? */
} Implied;

static bool
find_implied(Node *node, void *context)
{
	Implied *implied = context;

	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, find_implied, context, QTW_IGNORE_JOINALIASES);
	if (IsA(node, SQLValueFunction))
		implied->reads_path |= ((SQLValueFunction *) node)->op == SVFOP_CURRENT_SCHEMA;
	if (OidIsValid(mentions_node_type(node)))
		implied->types = list_append_unique_oid(implied->types, mentions_node_type(node));
	return expression_tree_walker(node, find_implied, context);
}

/*
 * Add the premises for a rewritten query, whose functions have been inspected.  This also adds to
 * Calls.uses, since reading or printing a value can run a domain's check or a cast to json.
 */
List *
implied_add_premises(List *premises, Calls *calls, Query *query)
{
	Implied implied = {0};

	(void) find_implied((Node *) query, &implied);
	foreach_oid(function, calls_list_inspected(calls))
		implied.reads_path |= function == F_CURRENT_SCHEMA || function == F_CURRENT_SCHEMAS;
	if (implied.reads_path)
		premises = premises_add(premises, &(Question){PREMISE_SCHEMAS, .name = ""});

	foreach_oid(type, implied.types)
	{
		if (catalog_is_builtin(type) && printed_names_digest(type) == 0)
			continue;
		premises = premises_add(premises, &(Question){PREMISE_PRINTED, .scope = type});
		foreach_oid(part, catalog_types_within(NIL, type))
		{
			if (OidIsValid(catalog_json_cast(part)))
				calls->uses |= USES_FUNCTIONS;
			if (get_typtype(part) == TYPTYPE_DOMAIN)
				calls->uses |= USES_TYPES;
		}
	}
	return premises;
}
