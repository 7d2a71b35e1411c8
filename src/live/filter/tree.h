/*
 * tree.h
 *	  A filter's expression tree: from SQL text to a form that subscriptions share.
 *
 * Columns are Vars of range table entry 1.  The steps are parse, freeze, resolve, check and lift.
 */
#ifndef PUSHIDX_FILTER_TREE_H
#define PUSHIDX_FILTER_TREE_H

#include "lib/stringinfo.h"
#include "nodes/bitmapset.h"
#include "utils/rel.h"

#include "live/filter/reads.h"

#define MAX_FILTER_LENGTH (1024 * 1024)

/* parse.c: the parameters are C strings or NULLs, and become constants.  See Source for names. */
extern Node *tree_parse(Relation rel, const char *filter, List *params, List *names,
						List **premises);
extern Node *tree_read_expression(const char *filter);
extern void tree_locate_error(void *filter);
extern Node *tree_replace_params(Node *tree, List *params);
extern Const *tree_read_constant(Oid type, Oid collation, char *text);

/* A tree before and after its parts were evaluated.  Their conjuncts correspond one to one. */
typedef struct FoldStages
{
	Node *simplified;
	Node *folded;
} FoldStages;

/*
 * fold.c.  Freezing evaluates what depends on neither the row nor a table, and lists the
 * results; or with "replay", takes them from that list.  Resolving evaluates the rest.
 */
extern Node *tree_freeze(Node *tree, List **frozen, bool replay);
extern bool tree_is_resolved(Node *tree);
extern Node *tree_resolve(Node *tree, Recording *recording, FoldStages *stages);
extern Node *tree_simplify(Node *tree, bool inline_all);

/* subquery.c: for an expression that does not depend on the row, and a subquery that does. */
extern Node *subquery_evaluate(Node *expr);
extern Node *subquery_expand(SubLink *link);

/* check.c: refuse what is not an immutable function of the row. */
extern void tree_check(Node *tree, bool is_policy);
extern void tree_refuse_clock(void);

/* tree.c */
extern Node *tree_lift_constants(Node *tree, StringInfo values, int *count);
extern Node *tree_lower_constants(Node *tree, const char *values, int count);
extern Bitmapset *tree_columns(Node *tree);
extern List *tree_functions(Node *tree);
extern bool tree_node_fixes_row_layout(Node *node);
extern char *tree_to_text(const void *tree);

#endif /* PUSHIDX_FILTER_TREE_H */
