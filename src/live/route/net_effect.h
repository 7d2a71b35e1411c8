/*
 * net_effect.h
 *	  Routing a transaction at its commit, by its net effect on each key.
 *
 * No other session could select a version of a row that existed only inside a transaction, and a
 * policy may be meant to hide it.  So a key that was changed several times is routed as one change,
 * from the version before the transaction to the version after it, and no filter runs on the
 * versions in between.  Only a feed that no policy applies to is sent each change.
 */
#ifndef PUSHIDX_ROUTE_NET_EFFECT_H
#define PUSHIDX_ROUTE_NET_EFFECT_H

#include "live/channel/event.h"

extern void net_effect_route(CommitPosition commit);

#endif /* PUSHIDX_ROUTE_NET_EFFECT_H */
