/*
 * claims_assume.h
 *	  Putting a subscriber's claims in force, and telling whether this process can.
 *
 * claims.h says what claims are.
 */
#ifndef PUSHIDX_FILTER_CLAIMS_ASSUME_H
#define PUSHIDX_FILTER_CLAIMS_ASSUME_H

#include "nodes/pg_list.h"

extern List *claims_add_premises(List *premises, List *claims, List *settings, bool formats);
extern int claims_assume_parsing(List *claims);
extern int claims_assume_in_session(List *claims);
extern bool claims_hold_in_session(List *claims, List *names);

/* For workers only. */
extern bool claims_suit_process(List *claims);
extern bool claims_suit_reads(List *claims, List *names);
extern bool claims_adopt_system_user(void);
extern int claims_assume(List *claims, Oid role);
extern int claims_assume_role(Oid role);
extern void claims_resign(int level);
extern void claims_forget(void);

#endif /* PUSHIDX_FILTER_CLAIMS_ASSUME_H */
