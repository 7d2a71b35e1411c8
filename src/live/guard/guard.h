/*
 * guard.h
 *	  Choosing the guard that a subscription is indexed under.
 *
 * The README in this directory explains guards, and live/index/guard_spec.h has their structs.
 */
#ifndef PUSHIDX_GUARD_GUARD_H
#define PUSHIDX_GUARD_GUARD_H

#include "live/filter/template.h"
#include "live/index/guard_spec.h"

extern Guard *guard_choose(Node *tree, const Template *template, const TableInfo *table,
						   bool use_quotas);

#endif /* PUSHIDX_GUARD_GUARD_H */
