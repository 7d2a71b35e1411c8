/*
 * legacy.h
 *	  Taking over what version 0.1.0 has stored in its dumps and its schema.
 */
#ifndef PUSHIDX_DDL_LEGACY_H
#define PUSHIDX_DDL_LEGACY_H

/* Install the hooks that adapt the statements of its dumps. */
extern void legacy_init(void);

#endif /* PUSHIDX_DDL_LEGACY_H */
