/*
 * publication.h
 *	  Keeping a watch and a publication from making a table's UPDATE and DELETE fail.
 *
 * The server lets DDL make a table's publications and its replica identity disagree, and complains
 * only at the next write.  Where a watch has set the identity, that DDL is refused instead.
 */
#ifndef PUSHIDX_PUBLICATION_H
#define PUSHIDX_PUBLICATION_H

#include "nodes/pg_list.h"
#include "utils/relcache.h"

extern bool publication_allows_writes(Relation rel);

/*
 * The first waits for the transactions that have changed a publication, and the second for those
 * that have changed a covered table.  Each side calls its own before it looks at the other.
 */
extern void publication_lock_for_table(void);
extern void publication_lock_for_publication(void);

/* Raises an error if REPLICA IDENTITY FULL makes the writes to one of these tables fail. */
extern void publication_check(List *relids);

#endif /* PUSHIDX_PUBLICATION_H */
