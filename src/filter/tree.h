/*
 * tree.h
 *	  A filter's expression tree: from SQL text to a form that subscriptions share.
 *
 * Columns are Vars of range table entry 1.  The steps are parse, fold and lift.
 */
#ifndef PUSHIDX_TREE_H
#define PUSHIDX_TREE_H

#include "lib/stringinfo.h"
#include "nodes/bitmapset.h"
#include "utils/rel.h"

#define MAX_FILTER_LENGTH (1024 * 1024)

/* parse.c: the parameters are C strings or NULLs, and become constants. */
extern Node *tree_parse(Relation rel, const char *filter, List *params);

/* fold.c: evaluate what does not depend on the row, and refuse what is then mutable. */
extern Node *tree_fold(Node *tree);

/* tree.c */
extern Node *tree_lift_constants(Node *tree, StringInfo values, int *count);
extern Node *tree_lower_constants(Node *tree, const char *values, int count);
extern Bitmapset *tree_columns(Node *tree);
extern bool tree_node_fixes_row_layout(Node *node);
extern char *tree_to_text(const void *tree);

#endif /* PUSHIDX_TREE_H */
