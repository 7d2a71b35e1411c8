/*
 * plan.h
 *	  Giving the planner paths that it cannot find for itself.
 */
#ifndef PUSHIDX_AM_PLAN_H
#define PUSHIDX_AM_PLAN_H

extern void plan_init(void);

#endif /* PUSHIDX_AM_PLAN_H */
