/*
 * update.h
 *	  Keeping durable subscriptions from being reset by ALTER EXTENSION pushidx UPDATE.
 *
 * A durable subscription with a policy or a subquery has stored a digest that may cover all
 * functions of the database.  Under 0.1.0 that included pushidx's own functions, and today it does
 * not.  So the update script records what those functions added to the digest, before it changes
 * them.  A stored digest that differs by just that amount is still good.
 */
#ifndef PUSHIDX_DURABLE_UPDATE_H
#define PUSHIDX_DURABLE_UPDATE_H

#include "live/resolve/resolve.h"

extern bool update_explains(const Resolving *resolving, Relation rel, uint64 digest);
extern void update_note_old_dump(void);
extern bool update_came_from_old_dump(void);

#endif /* PUSHIDX_DURABLE_UPDATE_H */
