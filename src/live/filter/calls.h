/*
 * calls.h
 *	  Working out what the functions in a policy or subquery depend on, other than tables.
 *
 * The result of a policy or subquery is kept as a constant, so everything that could change it must
 * be either followed or refused.  Otherwise a subscriber would go on getting rows that their own
 * SELECT no longer shows.  This module finds the settings, the parts of the catalog, the clock and
 * the unrepeatable functions; reads.h finds the tables.
 */
#ifndef PUSHIDX_FILTER_CALLS_H
#define PUSHIDX_FILTER_CALLS_H

#include "live/catalog/mentions.h"

/*
 * The parts of the catalog that a policy digest covers only if the evaluation has used them.  The
 * first two values go into Template.stored_digest, so they must not change.
 */
#define USES_FUNCTIONS 0x01 /* users' functions, with all that they can reach */
#define USES_ROLES 0x02		/* who is a member of which role */
#define USES_ROLE_NAMES 0x04
#define USES_TYPES 0x08
#define USES_TEXT_SEARCH 0x10
#define USES_CONSTRAINTS 0x20 /* TableInfo.constraints, on which plans rely */
#define USES_NAMES 0x40		  /* of a dependency's table and columns */
#define USES_LABELS 0x80	  /* which labels the enums have */

/* What the functions seen so far depend on.  Start with a zeroed struct. */
typedef struct Calls
{
	int uses;			   /* USES_* flags */
	int signs;			   /* SIGN_* flags of catalog/mentions.h */
	List *settings;		   /* Strings: the settings read; an empty name stands for any */
	bool formats;		   /* can the time zone or another such setting change the result? */
	bool sets_config;	   /* is set_config() called? */
	bool asks_system_user; /* is system_user called? */
	Oid unrepeatable;	   /* a function that fails portable_is_repeatable(), if any */

	List *types;		/* the OIDs of the users' types that trees mention */
	List *seen;			/* the functions that calls_note_function() has handled */
	List *inspected[2]; /* likewise for inspect_function(), by its "in_immutable" */
} Calls;

extern Calls calls_copy(const Calls *calls);
extern List *calls_list_inspected(const Calls *calls);
extern List *calls_list_settings(const Calls *calls);
extern void calls_note_function(Calls *calls, Oid function);
extern void calls_note_mentions(Calls *calls, const Mentions *mentions);
extern void calls_note_tree(Calls *calls, Node *tree);
extern void calls_inspect_tree(Calls *calls, Node *tree);
extern void calls_inspect_defaults(Calls *calls);
extern bool calls_read_clock(const Calls *calls, bool strict);
extern bool calls_hide_clock(const Calls *calls);
extern bool calls_tree_names_clock(Node *tree);
extern bool calls_expression_reads_clock(Node *expr);
extern bool calls_node_is_clock(Node *node);

#endif /* PUSHIDX_FILTER_CALLS_H */
