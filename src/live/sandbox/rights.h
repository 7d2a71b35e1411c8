/*
 * rights.h
 *	  Keeping one subscriber's rights from passing to another through a function's cached plans.
 */
#ifndef PUSHIDX_SANDBOX_RIGHTS_H
#define PUSHIDX_SANDBOX_RIGHTS_H

extern void rights_init(void);
extern bool rights_are_too_costly(Oid role);
extern void rights_assume(Oid role);

#endif /* PUSHIDX_SANDBOX_RIGHTS_H */
