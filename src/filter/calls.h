/*
 * calls.h
 *	  What the functions that an evaluation calls make it depend on, besides tables.
 */
#ifndef PUSHIDX_CALLS_H
#define PUSHIDX_CALLS_H

#include "nodes/pg_list.h"

/* The parts of the catalog that are among a template's terms only if it has used them. */
#define USES_FUNCTIONS 0x01
#define USES_ROLES 0x02

typedef struct Calls
{
	int uses;
	bool clock;
	bool sets_config;
	Oid unrepeatable; /* a function whose result can change unnoticed, or is the session's */
	List *seen;
} Calls;

/* These allocate in the current context. */
extern void calls_note_function(Calls *calls, Oid function);
extern void calls_note_tree(Calls *calls, Node *tree);

extern bool calls_node_is_clock(Node *node);

#endif /* PUSHIDX_CALLS_H */
