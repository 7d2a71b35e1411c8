/*
 * mentions.h
 *	  What an expression or a function's body shows, without being run, that it may read.
 */
#ifndef PUSHIDX_CATALOG_MENTIONS_H
#define PUSHIDX_CATALOG_MENTIONS_H

#include "access/htup.h"
#include "nodes/pg_list.h"

/*
 * Signs of a clock.  Reading 'now', 'today', 'tomorrow' or 'yesterday' as a date or time reads
 * the clock where no hook can see it, so we go by where text is cast and where it comes from.
 */
#define SIGN_CLOCK 0x01			 /* a keyword, age() of one value, or a cast of a column's text */
#define SIGN_LITERAL 0x02		 /* a literal of no type that is one of those words */
#define SIGN_WORD 0x04			 /* a text that has one of them */
#define SIGN_CAST 0x08			 /* some text may be read as a date or time */
#define SIGN_RESULT_CAST 0x10	 /* that text may be what a function's statement returned */
#define SIGN_RESULT 0x20		 /* a function's statement returned text from a table */
#define SIGN_SUBPLAN_CAST 0x40	 /* the text may come from another part of the statement's plan */
#define SIGN_TIME 0x80			 /* a date or time is in use, whose type a literal could be given */
#define SIGN_BORROWED_TYPE 0x100 /* a variable has a column's type, which may be one of those */

typedef struct Mentions
{
	List *functions; /* OIDs; for a name in a body, of every function that has it */
	List *settings;	 /* names; an empty one for a name that is computed */
	int signs;
	bool users_types; /* is a value converted to or from a type that is not built in? */
} Mentions;

extern Mentions mentions_in_tree(Node *tree);
extern Mentions mentions_in_body(HeapTuple function);

extern bool mentions_time_in_signature(Oid function);

/* Could the string, or an element of it if it is JSON or the like, be read as the clock? */
extern bool mentions_clock_word(const char *string);

#endif /* PUSHIDX_CATALOG_MENTIONS_H */
