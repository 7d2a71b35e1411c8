/*
 * xact_callbacks.h
 *	  Passing a transaction's commit or abort on to the modules of live queries.
 */
#ifndef PUSHIDX_API_XACT_CALLBACKS_H
#define PUSHIDX_API_XACT_CALLBACKS_H

extern void xact_callbacks_init(void);

#endif /* PUSHIDX_API_XACT_CALLBACKS_H */
