/*
 * plan.h
 *	  x
 */
#ifndef PUSHIDX_AM_PLAN_H
#define PUSHIDX_AM_PLAN_H

extern void plan_init(void);

#endif /* PUSHIDX_AM_PLAN_H */
