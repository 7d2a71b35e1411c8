/*
 * tree.h
 *	  Small operations on the expression trees of filters and policies.
 *
 * In these trees, the columns are Vars of range table entry 1.
 *
 * To "lift" a tree's constants is to replace each with a Param, and to pack the values separately.
 * Filters that differ only in their constants then have the same tree, and can share a template.
 * To "lower" them is the inverse.
 */
#ifndef PUSHIDX_FILTER_TREE_H
#define PUSHIDX_FILTER_TREE_H

#include "lib/stringinfo.h"
#include "utils/rel.h"

/* The most bytes that a filter's text may have. */
#define MAX_FILTER_LENGTH (1024 * 1024)

/* Reading text. */
extern Node *tree_read_expression(const char *filter);
extern void tree_locate_error(void *filter);
extern void tree_preset_param_types(Node *raw, void (*try_analysis)(void *arg), void *arg,
									Oid **types, int *ntypes);
extern Const *tree_read_constant(Oid type, Oid collation, char *text);
extern Node *tree_read_param(int number, Oid type, Oid collation, List *params);

/* Rewriting a tree. */
extern Node *tree_replace_params(Node *tree, List *params);
extern Node *tree_simplify(Node *tree, bool inline_all);
extern Node *tree_lift_constants(Node *tree, bool old_forms, StringInfo values, int *count);
extern Node *tree_lower_constants(Node *tree, const char *values, int count);

/* Examining a tree. */
extern bool tree_node_fixes_row_layout(Node *node);
extern Node *tree_make_sequence(List *conditions, Node *clause);
extern Node *tree_end_of_sequence(Node *node);
extern Bitmapset *tree_columns(Node *tree);
extern List *tree_functions(Node *tree);
extern char *tree_to_text(const void *tree);

#endif /* PUSHIDX_FILTER_TREE_H */
