/*
 * label.h
 *	  Labels: guards' texts without their parameters, which subscriptions of one form can share.
 */
#ifndef PUSHIDX_GUARD_LABEL_H
#define PUSHIDX_GUARD_LABEL_H

#include "nodes/pg_list.h"

extern char *label_abridge(const char *text, const List *params);
extern char *label_restore(const char *label, const List *params);
extern char *label_conceal(const char *text);

#endif /* PUSHIDX_GUARD_LABEL_H */
