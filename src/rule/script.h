/*
 * script.h
 *	  Calling the install script's functions, and the settings that a rule's text needs.
 */
#ifndef PUSHIDX_RULE_SCRIPT_H
#define PUSHIDX_RULE_SCRIPT_H

#include "base/sqlcall.h"

extern Datum script_call(const char *function, const ResultRow *arguments);
extern int script_pin_settings(void);
extern void script_set(const char *name, const char *value);

#endif /* PUSHIDX_RULE_SCRIPT_H */
