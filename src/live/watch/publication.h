/*
 * publication.h
 *	  Keeping a watch and a publication from making a table's UPDATE and DELETE fail.
 *
 * The server lets DDL make a table's publications and its replica identity disagree, and complains
 * only at the next write.  Where a watch has set the identity, that DDL is refused instead.
 */
#ifndef PUSHIDX_WATCH_PUBLICATION_H
#define PUSHIDX_WATCH_PUBLICATION_H

#include "nodes/pg_list.h"
#include "utils/relcache.h"

extern bool publication_allows_writes(Relation rel);

/* Raises an error if REPLICA IDENTITY FULL makes the writes to this table fail. */
extern void publication_check(Relation rel);

/*
 * Check the covered tables among these and their partitions, now and again before the commit.  The
 * first function is for a change of the tables, and the second for one of their publications.  The
 * third is for a change of a publication that may have any table.
 */
extern void publication_follow_tables(List *relids);
extern void publication_follow_members(List *relids);
extern void publication_follow_all(void);

/* Call the first before a commit or PREPARE TRANSACTION, and the second when either is over. */
extern void publication_check_again(void);
extern void publication_forget(void);

#endif /* PUSHIDX_WATCH_PUBLICATION_H */
