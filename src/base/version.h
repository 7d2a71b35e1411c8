/*
 * version.h
 *	  Whether this database's SQL objects are of the version that the library expects.
 *
 * The versions differ between the restart that loads a new library and ALTER EXTENSION pushidx
 * UPDATE.  Live queries pause meanwhile: no decoder starts, and the slot keeps the WAL that durable
 * channels will need.  Vector search goes on.  These functions must be called in a transaction.
 */
#ifndef PUSHIDX_BASE_VERSION_H
#define PUSHIDX_BASE_VERSION_H

extern bool version_is_outdated(void);
extern void version_require_current(void);
extern void version_warn_outdated(void);

#endif /* PUSHIDX_BASE_VERSION_H */
