/*
 * version.h
 *	  Whether this database's SQL objects are the ones that the library expects.
 *
 * Between the restart that loads a new library and ALTER EXTENSION pushidx UPDATE they are not.
 * Live queries pause meanwhile: no worker starts, and the slot keeps the WAL that durable channels
 * will need.  Vector indexes do not depend on those objects.  These functions need a transaction.
 */
#ifndef PUSHIDX_BASE_VERSION_H
#define PUSHIDX_BASE_VERSION_H

/* False if the extension is not installed. */
extern bool version_is_outdated(void);
extern void version_require_current(void);

/* For the server's log, at the start: nothing else tells of a database that nobody uses. */
extern void version_warn_outdated(void);

#endif /* PUSHIDX_BASE_VERSION_H */
