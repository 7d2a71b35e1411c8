/*
 * names.h
 *	  The premises of a filter's text: what each name in it was taken to mean.
 */
#ifndef PUSHIDX_CATALOG_NAMES_H
#define PUSHIDX_CATALOG_NAMES_H

#include "nodes/bitmapset.h"
#include "nodes/pg_list.h"

/* What analysis loses of how a filter was written. */
typedef struct NameNotes
{
	int length;			 /* of the text */
	Node **tokens;		 /* by location: the raw call, operator, column, literal or parameter */
	Bitmapset *typed;	 /* the locations of the literals and parameters that have a cast */
	List *common_tables; /* the names that a WITH defines */
	List *former;
	List *premises;
} NameNotes;

/*
 * These go before and after analysis.  The second returns the premises.  Given those of an earlier
 * reading, the first puts in the new names of what has been renamed since.
 */
extern NameNotes names_read_raw_tree(Node *raw, const char *filter, List *former);
extern List *names_list_premises(NameNotes *notes, Node *tree);

/* Add those on text search, for a tree whose parameters have been supplied. */
extern List *names_add_search_premises(List *premises, Node *tree);

#endif /* PUSHIDX_CATALOG_NAMES_H */
