/*
 * harmless.h
 *	  Deciding which code may run in a session that is not its subscriber's.
 *
 * Code is "harmless" if it cannot look at the session that runs it.  Every function in a filter is
 * labelled IMMUTABLE, but only the server's and pushidx's own are known to deserve the label.  Any
 * other could read the session's settings or cursors and show them to its author, so it is left to
 * a sandbox worker; see sandbox/remote.h.
 */
#ifndef PUSHIDX_FILTER_HARMLESS_H
#define PUSHIDX_FILTER_HARMLESS_H

#include "live/filter/template.h"

extern bool harmless_expressions(List *expressions, Trust trust);
extern bool harmless_filter(const Template *template);
extern bool harmless_load(const Template *template, const TableInfo *table);

#endif /* PUSHIDX_FILTER_HARMLESS_H */
