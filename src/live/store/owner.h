/*
 * owner.h
 *	  Keeping a role from being dropped while it owns a durable channel.
 *
 * DROP ROLE can be run from any database, and consults only pg_shdepend.  So we keep a row in
 * pg_shdepend for each channel, which says that the channel's owner has privileges on the table
 * pushidx.durable_channels.  A rule's channel needs no row, since its owner owns the rule's table.
 */
#ifndef PUSHIDX_STORE_OWNER_H
#define PUSHIDX_STORE_OWNER_H

#include "nodes/pg_list.h"

extern void owner_add_channel(const char *name, Oid owner);
extern void owner_remove_channel(const char *name, Oid owner);
extern void owner_record_all(void);
extern void owner_before_drop_owned(List *roles);

#endif /* PUSHIDX_STORE_OWNER_H */
