/*
 * legacy.h
 *	  Accepting the dumps and the schema of version 0.1.0.
 */
#ifndef PUSHIDX_DDL_LEGACY_H
#define PUSHIDX_DDL_LEGACY_H

extern void legacy_init(void);

#endif /* PUSHIDX_DDL_LEGACY_H */
