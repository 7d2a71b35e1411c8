/*
 * owner.h
 *	  Keeping a role from being dropped while it owns a durable channel.
 *
 * DROP ROLE can be run from any database, and heeds only pg_shdepend.  So that has a row for each
 * channel, which says that its owner has privileges on pushidx.durable_channels.  Rules' channels
 * need none, since their owners have tables.
 */
#ifndef PUSHIDX_STORE_OWNER_H
#define PUSHIDX_STORE_OWNER_H

#include "nodes/pg_list.h"

/* A channel of this name and owner has been stored, or deleted. */
extern void owner_add_channel(const char *name, Oid owner);
extern void owner_remove_channel(const char *name, Oid owner);

/* Add the rows that are missing, as they are after a restore or an upgrade. */
extern void owner_record_all(void);

/* DROP OWNED is about to run for these RoleSpecs.  Raises an error if one owns a channel. */
extern void owner_before_drop_owned(List *roles);

#endif /* PUSHIDX_STORE_OWNER_H */
