/*
 * with_settings.h
 *	  Evaluating one node of a tree under settings that the tree itself holds.
 *
 * The node is replaced with call_with_settings(recipe, NULL::type, operands...), which is
 * immutable.  The "recipe" is a constant of type pg_node_tree.  It has the node, with Params for
 * its operands, and the time zone and the styles of output that were in force when the node was
 * wrapped.
 */
#ifndef PUSHIDX_SANDBOX_WITH_SETTINGS_H
#define PUSHIDX_SANDBOX_WITH_SETTINGS_H

#include "nodes/nodes.h"

extern Node *with_settings_wrap(Node *node);
extern Node *with_settings_unwrap(Node *tree);

#endif /* PUSHIDX_SANDBOX_WITH_SETTINGS_H */
