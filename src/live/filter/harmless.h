/*
 * harmless.h
 *	  What may run in a session that is not its subscriber's.
 *
 * Only immutable functions get into a filter, but only the server's and pushidx's own are known to
 * deserve that label.  Any other could look at the session, and is left to a sandbox worker.
 */
#ifndef PUSHIDX_FILTER_HARMLESS_H
#define PUSHIDX_FILTER_HARMLESS_H

#include "live/filter/template.h"

/* Evaluating expressions of this trust, or a template's policy and filter. */
extern bool harmless_expressions(List *expressions, Trust trust);
extern bool harmless_filter(const Template *template);

/* That, and also planning a query on the columns that it uses, and printing them. */
extern bool harmless_load(const Template *template, const TableInfo *table);

#endif /* PUSHIDX_FILTER_HARMLESS_H */
