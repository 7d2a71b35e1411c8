/*
 * names.h
 *	  Collecting the premises of a filter's text: what each name in it was taken to mean.
 *
 * premise.h says what a premise is.  The parser calls names_read_raw_tree() before parse analysis,
 * and names_list_premises() after it.  Both run as the subscriber, under their search path.
 */
#ifndef PUSHIDX_CATALOG_NAMES_H
#define PUSHIDX_CATALOG_NAMES_H

#include "nodes/bitmapset.h"
#include "nodes/pg_list.h"

/* What parse analysis would lose of how a filter was written, and the premises found so far. */
typedef struct NameNotes
{
	int length;			 /* of the filter's text */
	Node **tokens;		 /* by location: the raw call, operator, column, literal or parameter */
	Bitmapset *typed;	 /* the locations of the literals and parameters that have a cast */
	List *common_tables; /* the names that a WITH defines */
	bool lists_columns;	 /* may it use columns other than by their names? */
	List *former;		 /* the premises from an earlier parse of the same text, or NIL */
	List *premises;		 /* the result */
} NameNotes;

extern NameNotes names_read_raw_tree(Node *raw, const char *filter, List *former);
extern List *names_list_premises(NameNotes *notes, Node *tree);
extern List *names_add_search_premises(List *premises, Node *tree);

#endif /* PUSHIDX_CATALOG_NAMES_H */
