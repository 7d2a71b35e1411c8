/*
 * bind_value.h
 *	  Turning a value of a subscription's bind_on column into the form that its Binding holds.
 */
#ifndef PUSHIDX_RESOLVE_BIND_VALUE_H
#define PUSHIDX_RESOLVE_BIND_VALUE_H

#include "live/subscription/registry.h"

extern StringInfo bind_value_pack(int64 id, const Template *template, Form_pg_attribute column,
								  Datum value, uint64 share);
extern dsa_pointer bind_value_recover(const SubscriptionRequest *request, const TableInfo *table,
									  char *text, int delta);

#endif /* PUSHIDX_RESOLVE_BIND_VALUE_H */
