/*
 * handler.h
 *	  Starting up the access method when the library is loaded.
 */
#ifndef PUSHIDX_AM_HANDLER_H
#define PUSHIDX_AM_HANDLER_H

extern void am_init(void);

#endif /* PUSHIDX_AM_HANDLER_H */
