/*
 * publication.h
 *	  Keeping a watch and a publication from together making a table's UPDATE and DELETE fail.
 *
 * The server lets DDL make a table's publications and its replica identity disagree, and complains
 * only at the next write.  If a watch has set the identity, pushidx refuses that DDL instead.
 *
 * The publication_follow_* functions check the tables that a statement may have affected, and
 * remember them.  publication_check_again() repeats the check before the commit.
 */
#ifndef PUSHIDX_WATCH_PUBLICATION_H
#define PUSHIDX_WATCH_PUBLICATION_H

#include "nodes/pg_list.h"
#include "utils/relcache.h"

extern bool publication_allows_writes(Relation rel);
extern void publication_check(Relation rel);
extern void publication_follow_tables(List *relids);
extern void publication_follow_members(List *relids);
extern void publication_follow_all(void);
extern void publication_check_again(void);
extern void publication_forget(void);

#endif /* PUSHIDX_WATCH_PUBLICATION_H */
