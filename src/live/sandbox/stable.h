/*
 * stable.h
 *	  Making the server's STABLE functions of the row immutable, by fixing what else they read.
 *
 * at::date depends on the time zone, and stage::text on an enum's labels.  To "pin" such a call is
 * to replace it with an immutable expression that has their present values within it.  A pinned
 * tree therefore gives the subscriber's result in any process and under any settings, so guards,
 * loads and the decoder treat it like any other.  When one of those values changes, the source is
 * resolved again, and the old tree still says which rows the subscriber holds.
 */
#ifndef PUSHIDX_SANDBOX_STABLE_H
#define PUSHIDX_SANDBOX_STABLE_H

#include "nodes/nodes.h"

/* What stable_pin() has copied into a tree.  The caller must notice when any of it changes. */
typedef struct Pinned
{
	bool settings;
	bool labels;		/* of an enum */
	bool configuration; /* the default one for text search */
} Pinned;

extern Node *stable_pin(Node *tree, Pinned *pinned);
extern Node *stable_pin_configuration(Node *tree);

#endif /* PUSHIDX_SANDBOX_STABLE_H */
