/*
 * update.h
 *	  Keeping durable subscriptions through ALTER EXTENSION pushidx UPDATE.
 *
 * One with a policy or subquery has stored a digest that may cover all functions.  Under 0.1.0 that
 * included pushidx's own, so the update's script records what those added before it replaces them.
 */
#ifndef PUSHIDX_DURABLE_UPDATE_H
#define PUSHIDX_DURABLE_UPDATE_H

#include "live/resolve/resolve.h"

/* Would a prepared enrolment have had this digest before the update? */
extern bool update_explains(const Resolving *resolving, Relation rel, uint64 digest);

#endif /* PUSHIDX_DURABLE_UPDATE_H */
