/*
 * past.h
 *	  Resolving a filter as of the commits that it is behind by.
 *
 * This runs in a lane's worker, as the subscriber and with the subscriber's claims.  The catalog
 * and the filter's terms are those of the cut, so the caller must know that they have not changed.
 */
#ifndef PUSHIDX_CATCHUP_PAST_H
#define PUSHIDX_CATCHUP_PAST_H

#include "live/load/load_plan.h"
#include "live/query/refresh.h"
#include "live/resolve/resolve.h"

/* A feed has got a new predicate with the transaction that begins at a position of the history. */
typedef struct PredicateChange
{
	int64 position;
	const LoadItem *item;
} PredicateChange;

typedef struct Past Past;

extern Past *past_begin(Refresh *refresh, const Resolving *model, const TableInfo *table,
						const LoadItem *after);
extern const LoadItem *past_recall(Past *past);
extern List *past_list_changes(Past *past, int64 from, int64 *known_until);

#endif /* PUSHIDX_CATCHUP_PAST_H */
