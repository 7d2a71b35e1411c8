/*
 * xact_callbacks.h
 *	  Passing the end of each transaction and subtransaction on to the modules of live queries.
 */
#ifndef PUSHIDX_API_XACT_CALLBACKS_H
#define PUSHIDX_API_XACT_CALLBACKS_H

extern void xact_callbacks_init(void);

#endif /* PUSHIDX_API_XACT_CALLBACKS_H */
