/*
 * refuse.h
 *	  Refusing a query whose result could change with nothing to tell of it.
 *
 * Each function raises an error that names the cause, or else returns.
 */
#ifndef PUSHIDX_QUERY_REFUSE_H
#define PUSHIDX_QUERY_REFUSE_H

#include "nodes/parsenodes.h"

#include "live/filter/reads.h"

extern RawStmt *refuse_unless_select(List *statements);
extern void refuse_unrepeatable_query(Query *query);
extern void refuse_unrepeatable_calls(const Calls *calls);
extern void refuse_unrepeatable_run(const Recording *recording);
extern void refuse_unwatched(List *reads);

#endif /* PUSHIDX_QUERY_REFUSE_H */
