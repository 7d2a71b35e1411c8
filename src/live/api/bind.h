/*
 * bind.h
 *	  bind() and unbind(), and their stored values.
 */
#ifndef PUSHIDX_API_BIND_H
#define PUSHIDX_API_BIND_H

#include "live/subscription/registry.h"

/*
 * Index a stored value for a subscription that is being revived.  With a delta of zero it is
 * bound already; otherwise the caller files a step for the binding that is returned.
 */
extern dsa_pointer bind_stored_value(const SubscriptionRequest *request, const TableInfo *table,
									 char *text, int delta);

#endif /* PUSHIDX_API_BIND_H */
