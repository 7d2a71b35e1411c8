/*
 * net_effect.h
 *	  Routing a transaction at its commit, by its net effect on each key.
 *
 * A version of a row that existed only inside a transaction could not be selected by anyone else,
 * and a policy may be meant to hide it.  So a key that was changed several times is routed as one
 * change, from the version before the transaction to the version after it, and no filter runs on
 * those in between.  Only a feed that no policy applies to is sent each change.
 */
#ifndef PUSHIDX_ROUTE_NET_EFFECT_H
#define PUSHIDX_ROUTE_NET_EFFECT_H

#include "live/channel/event.h"

/*
 * Route the journal, and clear it.  This needs a transaction and the catalog as of the commit, for
 * which the routed tables have been reviewed.  It allocates freely in the current context.
 */
extern void net_effect_route(CommitPosition commit);

#endif /* PUSHIDX_ROUTE_NET_EFFECT_H */
