/*
 * calls.h
 *	  What the functions that an evaluation calls make it depend on, besides tables.
 */
#ifndef PUSHIDX_FILTER_CALLS_H
#define PUSHIDX_FILTER_CALLS_H

#include "nodes/pg_list.h"

/* The parts of the catalog that are among a template's terms only if it has used them. */
#define USES_FUNCTIONS 0x01 /* whose bodies may use the last two as well */
#define USES_ROLES 0x02
#define USES_ROLE_NAMES 0x04
#define USES_TYPES 0x08
#define USES_TEXT_SEARCH 0x10

typedef struct Calls
{
	int uses;
	int signs;		/* of a clock; see mentions.h */
	List *settings; /* the names that are asked for; an empty one stands for any */
	bool formats;	/* can the time zone or another such setting change the result? */
	bool sets_config;
	bool asks_system_user;
	Oid unrepeatable; /* a function whose result can change unnoticed, or is the session's */

	List *seen;
	List *inspected[2]; /* those whose bodies have been read, outside and inside IMMUTABLE ones */
} Calls;

/* For what is evaluated.  These allocate in the current context. */
extern void calls_note_function(Calls *calls, Oid function);
extern void calls_note_tree(Calls *calls, Node *tree);

/*
 * For a tree that is yet to be simplified, or that is applied to rows: note what inlining and
 * IMMUTABLE functions hide.
 */
extern void calls_inspect_tree(Calls *calls, Node *tree);

/* Is the clock read?  With "strict", also if a body's 'today' merely could be a date. */
extern bool calls_read_clock(const Calls *calls, bool strict);
extern bool calls_node_is_clock(Node *node);
extern void calls_refuse_clock(void);

#endif /* PUSHIDX_FILTER_CALLS_H */
