/*
 * mentions.h
 *	  Finding what an expression or a function's body may read, without running it.
 *
 * The "mentions" of a piece of code are the functions and settings that it names, and the signs
 * that it may read the clock.  They matter because the executor's hooks miss some reads, and a
 * result that depends on something unnoticed would go out of date with no reset.  This module only
 * collects; filter/calls.c draws the conclusions.
 */
#ifndef PUSHIDX_CATALOG_MENTIONS_H
#define PUSHIDX_CATALOG_MENTIONS_H

#include "access/htup.h"
#include "nodes/pg_list.h"

/*
 * Signs that code may read the clock.  Converting 'now', 'today', 'tomorrow' or 'yesterday' (the
 * "clock words") to a date or time reads the clock where no hook can see it.  So we note where text
 * is converted and where that text comes from, and calls_read_clock() combines the signs.
 */
#define SIGN_CLOCK 0x01			 /* CURRENT_DATE etc., age(x), or a column's text cast to a time */
#define SIGN_LITERAL 0x02		 /* an untyped literal in a body is a clock word */
#define SIGN_WORD 0x04			 /* some text contains a clock word */
#define SIGN_CAST 0x08			 /* some text may be converted to a date or time */
#define SIGN_RESULT_CAST 0x10	 /* that text may be what a function's statement returned */
#define SIGN_RESULT 0x20		 /* a function's statement returned text from a table */
#define SIGN_SUBPLAN_CAST 0x40	 /* that text may come from another part of the plan */
#define SIGN_TIME 0x80			 /* a date or time is in use, and may give a literal its type */
#define SIGN_BORROWED_TYPE 0x100 /* %TYPE or %ROWTYPE, which may stand for a date or time */
#define SIGN_SHOW 0x200			 /* a body may read a setting with SHOW */
#define SIGN_TABLE 0x400		 /* a table is named where it would be read */
#define SIGN_HANDLER 0x800		 /* a body has an EXCEPTION block */
#define SIGN_CANCEL 0x1000		 /* such a block may catch a cancel */

/* What one expression or one body mentions. */
typedef struct Mentions
{
	List *functions;  /* OIDs; a name in a body stands for all its overloads */
	List *types;	  /* OIDs of those in a tree that are not built in */
	List *settings;	  /* C strings; an empty one stands for a computed name */
	int signs;		  /* SIGN_* flags */
	bool users_types; /* is a value converted to or from a type that is not built in? */
} Mentions;

extern Mentions mentions_in_tree(Node *tree);
extern Mentions mentions_in_body(HeapTuple function);
extern Oid mentions_node_type(Node *node);
extern bool mentions_time_in_type(Oid type);
extern bool mentions_time_in_signature(Oid function);
extern bool mentions_clock_word(const char *string);

#endif /* PUSHIDX_CATALOG_MENTIONS_H */
