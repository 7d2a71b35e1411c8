/*
 * plan.h
 *	  Giving the planner paths that it cannot find for itself.
 */
#ifndef PUSHIDX_PLAN_PLAN_H
#define PUSHIDX_PLAN_PLAN_H

extern void plan_init(void);

#endif /* PUSHIDX_PLAN_PLAN_H */
