/*
 * ddl.h
 *	  The hooks that notice DDL which affects watches, stored subscriptions and rules.
 */
#ifndef PUSHIDX_DDL_DDL_H
#define PUSHIDX_DDL_DDL_H

extern void ddl_init(void);

#endif /* PUSHIDX_DDL_DDL_H */
