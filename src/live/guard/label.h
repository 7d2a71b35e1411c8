/*
 * label.h
 *	  A guard's text without its parameters', so that subscriptions of one form can share it.
 */
#ifndef PUSHIDX_GUARD_LABEL_H
#define PUSHIDX_GUARD_LABEL_H

#include "nodes/pg_list.h"

/* The parameters are C strings or NULLs.  With the same ones, the second undoes the first. */
extern char *label_abridge(const char *text, const List *params);
extern char *label_restore(const char *label, const List *params);

#endif /* PUSHIDX_GUARD_LABEL_H */
