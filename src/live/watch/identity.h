/*
 * identity.h
 *	  Giving watched tables REPLICA IDENTITY FULL, and putting back the identity that they had.
 *
 * Each table that a watch covers (see coverage.h) has a mark that saves its former identity, unless
 * that was the default.
 */
#ifndef PUSHIDX_WATCH_IDENTITY_H
#define PUSHIDX_WATCH_IDENTITY_H

#include "nodes/pg_list.h"

extern bool identity_claim(Oid relid, bool was_covered);
extern void identity_rename_index(Oid relid, const char *from, char *to);
extern void identity_release(Oid relid, List *dropped);

#endif /* PUSHIDX_WATCH_IDENTITY_H */
