/*
 * terms.h
 *	  The terms on which a role sees a table: its policies, and noticing when they change.
 */
#ifndef PUSHIDX_TERMS_H
#define PUSHIDX_TERMS_H

#include "utils/rel.h"

/* What row-level security adds to the current user's SELECT; NULL if it does not apply. */
extern Node *terms_policy(Relation rel);

/* These two lock no user's table, and work under a historic snapshot. */
extern uint64 terms_relation_digest(Oid relid);
extern uint64 terms_role_digest(Oid role);

#endif /* PUSHIDX_TERMS_H */
