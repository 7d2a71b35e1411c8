/*
 * ddl.h
 *	  Following the DDL that concerns watches, stored subscriptions and rules.
 */
#ifndef PUSHIDX_DDL_DDL_H
#define PUSHIDX_DDL_DDL_H

/* Installs the hooks, which need no shared memory. */
extern void ddl_init(void);

#endif /* PUSHIDX_DDL_DDL_H */
