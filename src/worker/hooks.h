/*
 * hooks.h
 *	  Taking part in the utility commands that concern the background workers.
 */
#ifndef PUSHIDX_WORKER_HOOKS_H
#define PUSHIDX_WORKER_HOOKS_H

extern void hooks_init(void);

#endif /* PUSHIDX_WORKER_HOOKS_H */
