/*
 * script.h
 *	  Calling the install script's functions, and the settings that a rule's text needs.
 */
#ifndef PUSHIDX_RULE_SCRIPT_H
#define PUSHIDX_RULE_SCRIPT_H

#include "base/sqlcall.h"

/*
 * Call one of the install script's functions.  Zero stands for a NULL result.  A STABLE one sees
 * the catalogs as they are now, at any isolation level; a VOLATILE one may not, and must not read
 * them.
 */
extern Datum script_call(const char *function, const ResultRow *arguments);

/* The settings that a rule's text is written and run under, until AtEOXact_GUC(level). */
extern int script_pin_settings(void);
extern void script_set(const char *name, const char *value);

#endif /* PUSHIDX_RULE_SCRIPT_H */
